#include "base/deferred_failure.h"

#include <mutex>

namespace runtime {
namespace {

std::mutex mutex;
bool is_deferring = false;
std::optional<Error> first_failure;

}  // namespace

void start_deferring_failures() {
  const std::scoped_lock lock(mutex);
  is_deferring = true;
}

bool attempt_or_defer(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (...) {
    const std::scoped_lock lock(mutex);
    if (!is_deferring) throw;
    if (!first_failure) first_failure.emplace(current_error());
    return false;
  }
}

std::optional<Error> deferred_failure() {
  const std::scoped_lock lock(mutex);
  return first_failure;
}

}  // namespace runtime

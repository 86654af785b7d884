#include "base/long_work.h"

#include <mutex>
#include <utility>

namespace runtime {
namespace {

std::string exchange_long_work(std::string description) {
  static std::mutex mutex;
  static std::string latest;
  const std::scoped_lock lock(mutex);
  return std::exchange(latest, std::move(description));
}

}  // namespace

void note_long_work(std::string description) {
  exchange_long_work(std::move(description));
}

std::string take_long_work() {
  return exchange_long_work("");
}

}  // namespace runtime

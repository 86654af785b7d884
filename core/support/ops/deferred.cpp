#include "ops/deferred.h"

#include <c10/core/GradMode.h>

#include <utility>

namespace runtime {
namespace {

thread_local DeferredWork* collecting = nullptr;

}  // namespace

std::shared_ptr<void> DeferredWork::collect(bool may_run_early) {
  may_run_early_ = may_run_early;
  return {this, [outer = std::exchange(collecting, this)](void* /*work*/) { collecting = outer; }};
}

void DeferredWork::run() {
  const c10::NoGradGuard no_autograd;
  for (; !queue_.empty(); queue_.pop_front()) queue_.front()();
}

void run_or_defer(std::function<void()> work) {
  if (collecting == nullptr) return work();
  collecting->queue_.push_back(std::move(work));
}

void run_deferred() {
  if (collecting != nullptr && collecting->may_run_early_) collecting->run();
}

}  // namespace runtime

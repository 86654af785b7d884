#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace runtime {

void in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::map<int64_t, std::exception_ptr> errors;
  const auto take_work = [&] {
    for (int64_t number = 0; (number = next++) < count;) {
      try {
        work(number);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        errors[number] = std::current_exception();
      }
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(take_work);
  take_work();
  helpers.clear();
  if (!errors.empty()) std::rethrow_exception(errors.begin()->second);
}

}  // namespace runtime

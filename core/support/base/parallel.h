#pragma once

#include <cstdint>
#include <functional>

namespace runtime {

// Calls `work` with each number below `count`, on up to `threads` threads that include the
// caller's. After a failure no more work starts, and the error of the lowest number is thrown.
void in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

}  // namespace runtime

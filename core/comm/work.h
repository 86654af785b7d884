#pragma once

#include <functional>
#include <utility>

// A collective or a copy in flight. On a GPU, waiting holds back the current stream and not the
// thread.
struct rt_work {
  std::function<void()> finish;

  void wait() {
    if (finish) std::exchange(finish, nullptr)();
  }
};

namespace runtime {

using Work = rt_work;

}  // namespace runtime

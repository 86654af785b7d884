#pragma once

#include <functional>
#include <utility>

namespace runtime {

// A collective or a copy in flight. On a GPU, waiting blocks the current stream and not the thread.
struct Work {
  std::function<void()> finish;

  void wait() {
    if (finish) std::exchange(finish, nullptr)();
  }
};

}  // namespace runtime

// A window of steps under LibTorch's profiler, with our spans among its operators.
#pragma once

#include <memory>
#include <string_view>

#include "base/file.h"

namespace runtime {

class Profile {
 public:
  // Writes a Chrome trace to `file`, or marks NVTX ranges instead.
  Profile(int64_t first_step, int64_t steps, bool uses_nvtx, fs::path file);

  // Steps count from 1. A run that is resumed inside the window records the rest of it.
  void before_step(int64_t step);
  void after_step(int64_t step, bool is_last);

 private:
  int64_t first_, last_;
  bool uses_nvtx_, has_begun_ = false, is_recording_ = false;
  fs::path file_;
};

}  // namespace runtime

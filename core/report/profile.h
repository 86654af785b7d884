// A window of steps under LibTorch's profiler, with spans of our own among its operators.
#pragma once

#include <memory>
#include <string_view>

#include "base/file.h"

namespace at {
struct RecordFunction;
}

namespace runtime {

class Section;

class Profile {
 public:
  // Checks the settings.
  Profile(const Section& settings, const fs::path& run_folder, int rank, int ranks);

  // Steps count from 1. A run that is resumed inside the window records the rest of it.
  void before_step(int64_t step);
  void after_step(int64_t step, bool is_last);

 private:
  int64_t first_ = 0, last_ = -1;
  bool uses_nvtx_, has_begun_ = false;
  fs::path file_;
};

// Names the stretch of the training thread's time for which it lasts. The words are joined only
// within the window.
class Span {
 public:
  explicit Span(std::string_view first, std::string_view second = "", std::string_view third = "");
  ~Span();

 private:
  std::unique_ptr<at::RecordFunction> record_;
};

}  // namespace runtime

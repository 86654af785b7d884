#pragma once

#include <memory>
#include <string_view>

namespace at {
struct RecordFunction;
}

namespace runtime {

// Spans record nothing until the profiler turns them on.
void set_spans_enabled(bool enabled);

// A named range in the profile, like torch.profiler.record_function. The words are joined only
// while spans are on.
class Span {
 public:
  explicit Span(std::string_view first, std::string_view second = "", std::string_view third = "");
  ~Span();

 private:
  std::unique_ptr<at::RecordFunction> record_;
};

}  // namespace runtime

#include "device/span.h"

#include <ATen/record_function.h>
#include <fmt/format.h>

#include <algorithm>

namespace runtime {
namespace {

bool are_spans_enabled = false;

}  // namespace

void set_spans_enabled(bool enabled) {
  are_spans_enabled = enabled;
}

Span::Span(std::string_view first, std::string_view second, std::string_view third) {
  if (!are_spans_enabled) return;
  std::string name(first);
  for (const std::string_view word : {second, third}) {
    if (!word.empty()) name += fmt::format(" {}", word);
  }
  // The profiler writes names into its JSON as they are.
  std::ranges::replace_if(
      name, [](char c) { return c == '"' || c == '\\' || (c >= 0 && c < ' '); }, '_');
  record_ = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (record_->isActive()) record_->before(name);
}

Span::~Span() = default;

}  // namespace runtime

#include "ops/difference.h"

#include <cmath>

#include "base/error.h"

namespace runtime {

double worst_difference(const Tensors& got, const Tensors& expected) {
  constexpr double kSmallestSize = 0.05;  // some true results are zero
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (got.at(i).sizes() != expected[i].sizes()) return INFINITY;
    if (expected[i].numel() == 0) continue;
    const at::Tensor exact = expected[i].cpu().to(at::kDouble);
    const auto difference = got[i].cpu().to(at::kDouble).sub(exact).abs().max().item<double>();
    if (!std::isfinite(difference)) return INFINITY;
    worst = std::max(worst, difference / (exact.abs().max().item<double>() + kSmallestSize));
  }
  return worst;
}

// The 16-bit limits are 4 ULP.
double allowed_kernel_error(c10::ScalarType type) {
  return type == at::kFloat ? 2e-5 : type == at::kHalf ? 0x1p-8 : 0x1p-5;
}

void expect_close(const std::string& kernel, double error, double limit, const char* setting) {
  if (error <= limit) return;
  fail(
      "self-test: {} differs from its reference implementation by {:.1e}, expected at most "
      "{:.1e}; set {} to train without it",
      kernel, error, limit, setting);
}

}  // namespace runtime

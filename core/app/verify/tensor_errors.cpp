#include "verify/tensor_errors.h"

#include <fmt/format.h>

#include <cmath>

#include "ops/fused_update.h"

namespace runtime {

void TensorErrors::add(const std::string& name, const at::Tensor& got, const at::Tensor& expected) {
  const auto norm = [](const at::Tensor& tensor) {
    return std::sqrt(sums_of_squares({tensor.view(-1)}).item<double>());
  };
  all_.push_back({name, norm(expected), norm(got.sub(expected))});
  largest_size_ = std::max(largest_size_, all_.back().size);
}

double TensorErrors::relative_error(const Norms& norms) const {
  // Some true gradients are zero, so a tensor counts as at least a thousandth of the largest.
  const double error =
      norms.difference == 0 ? 0 : norms.difference / std::max(norms.size, largest_size_ / 1000);
  return std::isnan(error) ? INFINITY : error;
}

double TensorErrors::worst() const {
  double worst = 0;
  for (const Norms& norms : all_) worst = std::max(worst, relative_error(norms));
  return worst;
}

std::string TensorErrors::first() const {
  for (const Norms& norms : all_) {
    if (relative_error(norms) > kLimit)
      return fmt::format("{} differs by {:.1e}", norms.name, relative_error(norms));
  }
  return "";
}

}  // namespace runtime

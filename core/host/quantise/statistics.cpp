#include "quantise/statistics.h"

#include <ATen/ops/stack.h>

#include <nlohmann/json.hpp>

#include "device/span.h"

namespace runtime {
namespace {

enum Column : uint8_t { kCount, kUnderflows, kErrors, kSquares, kLargest, kLowScale, kHighScale };

constexpr std::array kOperandNames{"input", "weight", "gradient"};

}  // namespace

void Statistics::add(const Site& site, const at::Tensor& matrix, const Quantised& quantised) {
  const at::Tensor exact = matrix.to(at::kFloat);
  const at::Tensor restored = restore(quantised).narrow(1, 0, quantised.columns);
  at::Tensor scales =
      quantised.block_scales.defined() ? quantised.block_scales : exact.new_ones({});
  const at::Tensor is_empty = scales.le(FLT_MIN);  // such as the padding
  if (quantised.tensor_scale.defined()) scales = scales.mul(quantised.tensor_scale);
  Tensors numbers{exact.new_full({}, exact.numel(), exact.options().dtype(at::kDouble)),
                  restored.eq(0).logical_and_(exact.ne(0)).sum(),
                  restored.sub(exact).square_().sum(),
                  exact.square().sum(),
                  largest_magnitude(exact),
                  scales.masked_fill(is_empty, INFINITY).min(),
                  scales.masked_fill(is_empty, 0).max()};
  for (at::Tensor& number : numbers) number = number.to(at::kDouble);
  parts_[site].push_back(at::stack(numbers));
}

void Statistics::write(const fs::path& file, int64_t step) const {
  const Span waiting("planned wait for", "the statistics of the casts");
  OutputFile output(file, /*append=*/true);
  for (const auto& [site, parts] : parts_) {
    const Tensors columns = at::stack(parts, 1).cpu().unbind();
    const auto sum = [&](Column column) { return columns[column].sum().item<double>(); };
    const nlohmann::ordered_json line{{"step", step},
                                      {"layer", site.layer},
                                      {"weight", site.weight},
                                      {"matrix", kOperandNames[site.operand]},
                                      {"largest", columns[kLargest].max().item<double>()},
                                      {"underflow", sum(kUnderflows) / sum(kCount)},
                                      {"scale_min", columns[kLowScale].min().item<double>()},
                                      {"scale_max", columns[kHighScale].max().item<double>()},
                                      {"mse", sum(kErrors) / sum(kCount)},
                                      {"relative_error", std::sqrt(sum(kErrors) / sum(kSquares))}};
    output.write(line.dump() + '\n');
  }
  output.flush();
}

}  // namespace runtime

#include "doctor/large_checks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include "ops/difference.h"
#include "ops/differentiable.h"
#include "ops/fused_update.h"
#include "ops/layers.h"

namespace runtime {
namespace {

// The samples have kLength rows, and only the last lies past 2^31 elements.
constexpr int64_t kWidth = 1024, kLength = 256, kHeadSize = 64;
constexpr int64_t kRows = (int64_t{1} << 31) / kWidth + kLength;

using Layer = at::Tensor (*)(const at::Tensor&);

at::Tensor normalised(const at::Tensor& x) {
  return norm(x, {}, {}, {}, {})[0];
}

at::Tensor activated(const at::Tensor& x) {
  return activation(RT_GELU, x, {});
}

at::Tensor rotated(const at::Tensor& x) {
  const at::Tensor angles =
      at::arange(kLength * kHeadSize / 2, device().options(at::kFloat)).view({kLength, -1});
  const at::Tensor positions =
      at::arange(x.size(0), device().options(at::kLong)).remainder(kLength);
  return rotate(x, {angles.cos(), angles.sin(), positions});
}

at::Tensor dropped(const at::Tensor& x) {
  const int64_t first = kRows - x.size(0);
  const Rows rows({{0, first, x.size(0)}}, {0, kRows});
  const SamplePaths paths{{0, -1}};
  return dropout(x, {rows, RandomKey(1), paths}, 0.5);
}

at::Tensor gated(const at::Tensor& x) {
  return add_gated(x, x.new_ones({1, kWidth}), x, SampleRows({{0, 0, x.size(0)}}));
}

at::Tensor attended(const at::Tensor& x) {
  AttentionOptions options{kHeadSize, 1.0 / kHeadSize, /*causal=*/true};
  for (int64_t row = 0; row < x.size(0); row += kLength)
    options.segments.push_back({row, kLength, 0, row, kLength});
  return attention(x, x, x, options);
}

at::Tensor last_sample(const at::Tensor& rows) {
  return rows.narrow(0, rows.size(0) - kLength, kLength).detach().clone();
}

// The input is also the output's gradient, which saves memory.
Tensors both_passes_of(Layer layer, const at::Tensor& values) {
  const at::Tensor input = values.detach().requires_grad_(), output = layer(input);
  run_backward({output}, {values});
  return {last_sample(output), last_sample(input.grad())};
}

Tensors updated(const at::Tensor& gradient) {
  const at::Tensor weight = gradient.add(1), moment = gradient.mul(2);
  apply_updates({{{false, 0, 0.1F, 0.9F, 0.3F, 0.8F, 0.2F},
                  weight.view(-1),
                  gradient.view(-1),
                  moment.view(-1)}},
                at::ones({}, device().options(at::kFloat)));
  return {last_sample(weight), last_sample(moment)};
}

}  // namespace

void check_large_tensors(const std::function<void(const std::string& name, double error)>& report) {
  const at::Tensor all = at::randn({kRows, kWidth}, device().options(device().compute_type));
  const at::Tensor last = last_sample(all);
  report("update", worst_difference(updated(all), updated(last)));
  for (const auto& [name, layer] : {std::pair<const char*, Layer>{"norm", normalised},
                                    {"activation", activated},
                                    {"rotation", rotated},
                                    {"dropout", dropped},
                                    {"gate", gated},
                                    {"attention", attended}}) {
    report(name, worst_difference(both_passes_of(layer, all), both_passes_of(layer, last)));
  }
}

}  // namespace runtime

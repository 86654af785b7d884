#include "engine/linear.h"

#include "ops/fusing.h"
#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"

namespace runtime {

Weight weight_of(const rt_tensor* handle) {
  at::Tensor value = optional(handle);
  if (handle == nullptr || handle->parameter == nullptr) return {value};
  return {value, handle->parameter->gradient, &handle->parameter->gradient_is_unwritten};
}

Projection projection_of(const rt_tensor* weight, const rt_tensor* bias) {
  required(weight, "the weight");
  return {weight_of(weight), weight_of(bias)};
}

std::vector<Projection> projections_of(const rt_linear& layer) {
  std::vector<Projection> projections;
  for (const rt_tensor* weight : span_of(layer.weights, layer.count)) {
    const size_t index = projections.size();
    projections.push_back(
        projection_of(weight, layer.biases != nullptr ? layer.biases[index] : nullptr));
  }
  return projections;
}

std::optional<LinearFormat> format_of(const Pass& pass, const rt_linear& layer) {
  Quantiser* quantiser = pass.context().quantiser;
  // Per-sample inputs have too few rows to gain from FP8 or FP4.
  if (quantiser == nullptr || pass.sample_count() == 0 || layer.stream == nullptr)
    return std::nullopt;
  std::vector<const Parameter*> weights;
  for (const rt_tensor* weight : span_of(layer.weights, layer.count))
    weights.push_back(weight->parameter);
  const PassInputs& inputs = pass.inputs();
  return quantiser->format(pass.unit(), weights, inputs.key.child(inputs.batch.positions.front()));
}

void run_linear(Pass& pass, const rt_linear& layer, rt_tensor** out) {
  expect_shape(required(layer.input, "the input"), {-1, -1}, "linear: the input");
  pass.stream(layer.stream);  // Fails within experts.
  if (pass.context().parallelism.intercept(pass, layer, out)) return;
  const std::vector<Projection> projections = projections_of(layer);
  const auto format = format_of(pass, layer);
  const at::Tensor& input = layer.input->value;
  for (const at::Tensor& output :
       format ? quantised_linear(input, projections, *format)
              : linear(input, projections, (layer.flags & RT_LINEAR_JOINS_OUTPUTS) != 0))
    *out++ = wrap(output);
}

}  // namespace runtime

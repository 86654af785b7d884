// Implements the extension with which a strategy runs a linear layer's matmuls itself.
#include <c10/core/GradMode.h>

#include "bindings/function.h"
#include "bindings/tables.h"
#include "engine/linear.h"
#include "ops/fusing.h"
#include "ops/matmul.h"

namespace runtime {
namespace {

rt_linear_info describe_linear(const Pass& pass, const rt_linear& layer) {
  const bool has_backward = c10::GradMode::is_enabled();
  bool has_only_parameters = true, weights_train = false;
  for (const auto& [weight, bias] : projections_of(layer)) {
    has_only_parameters &=
        weight.is_blank != nullptr && (!bias.value.defined() || bias.is_blank != nullptr);
    weights_train |= needs_gradient(weight.value);
  }
  const bool can_replace = has_only_parameters && device().fused_kernels &&
                           pass.context().parallelism.is_last_linear() && !format_of(pass, layer);
  const bool input_trains = needs_gradient(required(layer.input, "the input"));
  return {.can_replace = can_replace ? 1 : 0,
          .input_trains = has_backward && input_trains ? 1 : 0,
          .weights_train = has_backward && weights_train ? 1 : 0};
}

void replace_linear(const Pass& pass, const rt_linear& layer, const PluginFunction& function,
                    rt_tensor** out) {
  const rt_linear_info info = describe_linear(pass, layer);
  if (info.can_replace == 0) fail("the layer cannot be replaced; call linear instead");
  if (function.declared().input_count != 1 || function.declared().output_count != layer.count)
    fail("expected a function of one input, with an output for each weight");
  const at::Tensor& input = layer.input->value;
  const Tensors inputs = linear_inputs(input, projections_of(layer));
  const auto forward = [&] {
    // The plugin keeps the input. Saving it too lets autograd check that nothing changes it.
    return ForwardResult{compute_or_replay([&] { return function.forward({input}); }),
                         {info.weights_train != 0 ? input : at::Tensor()}};
  };
  const auto backward = [function, count = inputs.size()](const Tensors& /*saved*/,
                                                          const Tensors& gradients) {
    Tensors results = function.backward(gradients);
    results.resize(count);
    return results;
  };
  for (const at::Tensor& output : function.record(inputs, forward, backward)) *out++ = wrap(output);
}

// Returns one tensor for each weight, after checking that it is [rows, the weight's rows].
Tensors by_weight(const std::vector<Projection>& projections, rt_tensor* const* handles,
                  int64_t rows, const char* what) {
  Tensors tensors;
  for (const rt_tensor* handle : span_of(handles, std::ssize(projections))) {
    const at::Tensor& weight = projections[tensors.size()].weight.value;
    expect_shape(tensors.emplace_back(required(handle, what)), {rows, weight.size(0)}, what);
    if (tensors.back().dtype() != weight.dtype()) fail("{} must have its weight's type", what);
  }
  return tensors;
}

void multiply_forward(const rt_linear& layer, rt_tensor* const* handles) {
  const c10::NoGradGuard no_autograd;
  const std::vector<Projection> projections = projections_of(layer);
  const at::Tensor input = linear_inputs(required(layer.input, "the input"), projections)[0];
  const Tensors outputs = by_weight(projections, handles, input.size(0), "an output");
  for (size_t i = 0; i < outputs.size(); ++i)
    matmul_into(outputs[i], input, projections[i].weight.value.t(), projections[i].bias.value);
}

void multiply_backward(const rt_linear& layer, rt_tensor* const* handles,
                       const at::Tensor& result) {
  const c10::NoGradGuard no_autograd;
  const std::vector<Projection> projections = projections_of(layer);
  linear_inputs(result, projections);
  Tensors weights;
  for (const Projection& projection : projections) weights.push_back(projection.weight.value);
  input_gradient_into(result, by_weight(projections, handles, result.size(0), "a gradient"),
                      weights);
}

void add_parameter_gradients(const rt_linear& layer, rt_tensor* const* handles) {
  const c10::NoGradGuard no_autograd;
  const std::vector<Projection> projections = projections_of(layer);
  const at::Tensor input = optional(layer.input);
  if (input.defined()) linear_inputs(input, projections);
  const Tensors gradients =
      by_weight(projections, handles, input.defined() ? input.size(0) : -1, "a gradient");
  for (size_t i = 0; i < gradients.size(); ++i) {
    ProjectionGradients target(projections[i]);
    target.add_or_defer(input, gradients[i]);
    if (target.weight().defined() || target.bias().defined())
      fail("parameter_gradients: got a weight or a bias that is no parameter");
  }
}

}  // namespace

rt_matmuls_extension matmuls_extension() {
  return {
      sizeof(rt_matmuls_extension),
      [](rt_pass* pass, const rt_linear* layer, rt_linear_info* out) {
        return guard([&] { fill(out, describe_linear(*static_cast<Pass*>(pass), widen(layer))); });
      },
      [](rt_pass* pass, const rt_linear* layer, const rt_function* function, rt_tensor** outputs) {
        return guard([&] {
          const PluginFunction owned(function);
          replace_linear(*static_cast<Pass*>(pass), widen(layer), owned, outputs);
        });
      },
      [](const rt_linear* layer, rt_tensor* const* outputs) {
        return guard([&] { multiply_forward(widen(layer), outputs); });
      },
      [](const rt_linear* layer, rt_tensor* const* gradients, rt_tensor* result) {
        return guard([&] { multiply_backward(widen(layer), gradients, result->value); });
      },
      [](const rt_linear* layer, rt_tensor* const* gradients) {
        return guard([&] { add_parameter_gradients(widen(layer), gradients); });
      }};
}

}  // namespace runtime

#include "engine/lora_layers.h"

#include <ATen/ops/cat.h>

#include "engine/linear.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

// Under tensor parallelism, the input may have only this rank's columns, and several ranks' rows.
at::Tensor lora_dropout(const Pass& pass, const rt_linear& layer, const Parameter& down,
                        double probability) {
  const at::Tensor& input = layer.input->value;
  if (!pass.inputs().training || probability == 0) return input;
  const Stream& stream = pass.stream(layer.stream);
  const RandomRows rows =
      pass.random_rows(stream, stream.rows_of(input, "linear: the input"), down.name);
  const int64_t width = down.declaration.shape[1];
  if (input.size(1) == width) return dropout(input, rows, probability);
  const at::Tensor uniforms = random_numbers(rows, RT_UNIFORM, width);
  Tensors own;
  for (const auto& [start, size] : down.split.ranges)
    own.push_back(uniforms.narrow(1, start, size));
  return input.masked_fill(at::cat(own, 1).lt(probability), 0).mul(1 / (1 - probability));
}

}  // namespace

void LoraLayers::add_to(Pass& pass, const rt_linear& layer, rt_tensor** outputs) {
  const auto project = [&](const at::Tensor& x, const Parameter& parameter) {
    const OwnedTensor input(wrap(x), release),
        weight(new rt_tensor{parameter.value, &parameter}, release);
    rt_tensor *weights = weight.get(), *output = nullptr;
    run_linear(pass, {sizeof(rt_linear), layer.stream, input.get(), &weights, nullptr, 1}, &output);
    return take(output);
  };
  const Model& model = pass.context().layout.model();
  for (int32_t i = 0; i < layer.count; ++i) {
    required(layer.weights[i], "the weight");
    const Adapter* adapter = use_adapter_of(model, layer.weights[i]->parameter);
    if (adapter == nullptr) continue;
    const Parameter& down = pass.parameter(adapter->down);
    const at::Tensor narrow = project(lora_dropout(pass, layer, down, adapter->dropout), down);
    const at::Tensor change = project(narrow, pass.parameter(adapter->up));
    outputs[i] = wrap(take(outputs[i]).add(change, adapter->scale));
  }
}

const Adapter* LoraLayers::use_adapter_of(const Model& model, const Parameter* weight) {
  const Adapter* adapter = weight != nullptr ? model.adapter_of(weight->index) : nullptr;
  if (adapter != nullptr) adapted_.insert(weight->index);
  return adapter;
}

void LoraLayers::check_all_ran(const Model& model, int32_t unit) const {
  const rt_unit& declared = model.blueprint().units[unit];
  for (const int32_t index : parameters_of(declared)) {
    if (model.adapter_of(index) == nullptr || adapted_.contains(index)) continue;
    refuse(
        "lora.targets: it matches {}, which is not the weight of a linear layer in {}; narrow the "
        "patterns. An embedding or an output head can train in full with lora.also_train",
        model.blueprint().parameters[index].name, declared.name);
  }
}

}  // namespace runtime

#include "engine/experts.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <c10/util/ScopeExit.h>

#include "ops/fusing.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

constexpr int64_t kMostExperts = 1 << 20;

// On a GPU, a choice outside the experts fails an assertion of the kernel that counts them.
void check_choices(const rt_experts& layer) {
  const at::Tensor& choices = layer.choices->value;
  if (!choices.is_cpu()) return;
  const at::Tensor flat = dense(choices);
  std::vector<int64_t> counts(layer.expert_count);
  for (const int64_t choice : std::span(flat.const_data_ptr<int64_t>(), flat.numel())) {
    if (choice == -1 && layer.counts != nullptr) continue;
    if (choice < 0 || choice >= layer.expert_count)
      fail("experts: got the choice {}, expected 0 to {}", choice, layer.expert_count - 1);
    ++counts[choice];
  }
  if (layer.counts != nullptr && !std::equal(counts.begin(), counts.end(), layer.counts))
    fail("experts: got the counts {}, but the choices have {}",
         std::span(layer.counts, layer.expert_count), counts);
}

void check_layer(const Pass& pass, const rt_experts& layer) {
  const int64_t rows = pass.stream(layer.stream).rows().count();
  const at::Tensor &input = required(layer.input, "the input"),
                   &choices = required(layer.choices, "the choices");
  if (layer.counts != nullptr && !pass.context().parallelism.is_intercepting())
    fail("experts: got counts, which only a strategy may give");
  expect_shape(input, {layer.counts != nullptr ? -1 : rows, -1}, "experts: the input");
  expect_shape(choices, {input.size(0), -1}, "experts: the choices");
  expect_shape(required(layer.weights, "the weights"), choices.sizes(), "experts: the weights");
  if (choices.scalar_type() != at::kLong || choices.size(1) < 1 || layer.expert_count < 1 ||
      layer.expert_count > kMostExperts || layer.compute == nullptr)
    fail(
        "experts: expected 1 to {} experts, one or more int64 choices for each row, and the "
        "function `compute`",
        kMostExperts);
  check_choices(layer);
}

const Parameter& expert_parameter(const rt_tensor* handle, const char* what) {
  required(handle, what);
  if (handle->parameter == nullptr || !has_experts(handle->parameter->declaration))
    fail("grouped_linear: {} must be a parameter with the segment \"experts\"", what);
  return *handle->parameter;
}

Tensors project(const at::Tensor& input, const Parameter& weight, const ExpertGroups& groups,
                int64_t output_count) {
  return grouped_linear(input, {weight.value, weight.gradient, &weight.gradient_is_unwritten},
                        groups, output_count);
}

// Repeats each expert's bias for its rows. The backward pass then sums in fp32.
at::Tensor biases_by_row(const at::Tensor& bias, const ExpertGroups& groups) {
  const at::Tensor rows = at::arange(groups.rows(), device().options(at::kInt));
  const at::Tensor experts =
      at::searchsorted(groups.ends(), rows, /*out_int32=*/false, /*right=*/true);
  return bias.to(at::kFloat).index_select(0, experts).to(bias.dtype());
}

}  // namespace

void run_experts(Pass& pass, const rt_experts& layer, rt_tensor** out) {
  check_layer(pass, layer);
  if (pass.context().parallelism.intercept(pass, layer, out)) return;
  const at::Tensor& choices = layer.choices->value;
  const ExpertGroups groups =
      layer.counts != nullptr
          ? ExpertGroups(std::vector(layer.counts, layer.counts + layer.expert_count))
          : ExpertGroups(choices, layer.expert_count);
  const at::Tensor places = places_of(choices, layer.expert_count);
  const at::Tensor outputs =
      compute_experts(pass, layer, dispatch(layer.input->value, places, groups.rows()), groups);
  *out = wrap(combine(outputs, places, layer.weights->value.to(at::kFloat)));
}

at::Tensor compute_experts(Pass& pass, const rt_experts& layer, const at::Tensor& sorted,
                           const ExpertGroups& groups) {
  pass.expert_groups = &groups;
  const auto leave = c10::make_scope_exit([&] { pass.expert_groups = nullptr; });
  const OwnedTensor rows(wrap(sorted), release);
  rt_tensor* result = nullptr;
  pass.context().layout.model().instance().plugin().call("the experts", nullptr, [&] {
    return layer.compute(layer.context, &pass, rows.get(), &result);
  });
  required(result, "the experts' output");
  at::Tensor outputs = take(result);
  expect_shape(outputs, {sorted.size(0), -1}, "the experts' output");
  return outputs;
}

Tensors run_grouped_linear(Pass& pass, const rt_grouped_linear& layer) {
  if (pass.expert_groups == nullptr) fail("grouped_linear can only run within experts");
  const ExpertGroups& groups = *pass.expert_groups;
  const at::Tensor& input = required(layer.input, "the input");
  const Parameter& weight = expert_parameter(layer.weight, "the weight");
  Tensors outputs = project(input, weight, groups, layer.output_count);
  const auto add = [&](const Tensors& terms, double scale) {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i].add(terms[i], scale);
  };
  if (layer.bias != nullptr) {
    const at::Tensor& bias = expert_parameter(layer.bias, "the bias").value;
    expect_shape(bias, weight.value.sizes().slice(0, 2), "grouped_linear: the bias");
    add(biases_by_row(bias, groups).tensor_split(layer.output_count, 1), 1);
  }
  if (const Adapter* adapter = pass.lora().use_adapter_of(pass.context().layout.model(), &weight)) {
    const at::Tensor narrow = project(input, pass.parameter(adapter->down), groups, 1)[0];
    add(project(narrow, pass.parameter(adapter->up), groups, layer.output_count), adapter->scale);
  }
  return outputs;
}

}  // namespace runtime

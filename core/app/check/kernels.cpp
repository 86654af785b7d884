// Tests the backward pass of a model's custom functions against finite differences. A function runs
// only once, so each evaluation is a separate step in which its inputs are replaced.
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <cmath>

#include "bindings/probes.h"
#include "check/trial.h"
#include "ops/differentiable.h"

namespace runtime {
namespace {

constexpr int64_t kMaxCalls = 32, kDirections = 4;
// The step is relative to each element, so that none crosses a kink or a pole at zero.
constexpr double kStep = 2e-3, kLimit = 1e-2;

at::Tensor random_signs(const at::Tensor& like, RandomKey key) {
  const at::Tensor normals = at::empty(like.sizes(), at::kFloat);
  key.normal(0, normals.numel(), normals.data_ptr<float>());
  return to_device(normals.sign()).to(like.dtype());
}

// Returns the sum of the outputs, with fixed random signs.
at::Tensor projection(const Tensors& outputs) {
  at::Tensor sum = to_device(host_tensor(std::vector{0.0}));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_floating_point())
      sum = sum.add(
          outputs[i].mul(random_signs(outputs[i], RandomKey(i).child("outputs"))).sum(at::kDouble));
  }
  return sum;
}

// Takes a step in which `probe` replaces call `number`. Returns the number of calls.
int64_t step_probing(Trial& trial, int64_t number, const decltype(Probes::around_function)& probe) {
  int64_t calls = 0;
  probes.around_function = [&](const Tensors& inputs, const Probes::Apply& apply) {
    if (calls++ != number) return apply(inputs);
    Tensors outputs = probe(inputs, apply);
    for (at::Tensor& output : outputs) output = output.detach();
    return outputs;
  };
  trial.step();
  probes.around_function = nullptr;
  return calls;
}

void check_call(Trial& trial, int64_t number) {
  Tensors leaves;
  std::string unit;
  step_probing(trial, number, [&](const Tensors& inputs, const Probes::Apply& apply) {
    unit = PluginCall::current().value_or(CallSite{}).subject;
    for (const at::Tensor& input : inputs)
      leaves.push_back(
          input.defined() ? input.detach().clone().requires_grad_(input.requires_grad()) : input);
    Tensors outputs = apply(leaves);
    if (const at::Tensor sum = projection(outputs); sum.requires_grad())
      run_backward({sum}, {sum.new_ones({1})});
    return outputs;
  });

  for (size_t index = 0; index < leaves.size(); ++index) {
    if (!leaves[index].defined() || !leaves[index].requires_grad()) continue;
    const at::Tensor x = leaves[index].detach(), size = x.any().item<bool>() ? x : x.add(1);
    const at::Tensor gradient = leaves[index].grad().defined() ? leaves[index].grad() : x.mul(0);
    const auto value_at = [&](const at::Tensor& moved) {
      double value = 0;
      step_probing(trial, number, [&](Tensors inputs, const Probes::Apply& apply) {
        inputs[index] = moved;
        Tensors outputs = apply(inputs);
        value = projection(outputs).item<double>();
        return outputs;
      });
      return value;
    };
    double squared_errors = 0, squared_slopes = 0;
    for (int64_t i = 0; i < kDirections; ++i) {
      const at::Tensor direction = size.mul(random_signs(x, RandomKey(i).child("direction")));
      const double slope =
          (value_at(x.add(direction, kStep)) - value_at(x.sub(direction, kStep))) / (2 * kStep);
      squared_errors +=
          std::pow(slope - gradient.mul(direction).sum(at::kDouble).item<double>(), 2);
      squared_slopes += slope * slope;
    }
    const double error = squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_slopes);
    if (error <= kLimit) continue;
    fail(
        "in unit {}, a function's gradient for its input {} is off by {:.1e} from finite "
        "differences, expected at most {:.0e}",
        unit, index, error, kLimit);
  }
}

}  // namespace

std::string check_kernels(const Subject& subject, const World& world) {
  Trial trial(subject.config, world);
  const int64_t calls = step_probing(trial, -1, {}), checked = std::min(calls, kMaxCalls);
  // Check the first and last calls. A fixed stride could align with the blocks and miss a function.
  for (int64_t i = 0; i < checked; ++i)
    check_call(trial, i < checked / 2 ? i : calls - checked + i);
  return calls == 0 ? "it has none"
                    : fmt::format("{} of {} calls match finite differences", checked, calls);
}

}  // namespace runtime

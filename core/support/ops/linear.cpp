#include <ATen/ops/addmm.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include "device/dry.h"
#include "ops/deferred.h"
#include "ops/fusing.h"

namespace runtime {

ProjectionGradients::Target::Target(const Weight& weight)
    : is_blank(weight.is_blank),
      wanted(needs_gradient(weight.value)),
      is_buffer(weight.gradient.defined()),
      sum(weight.gradient) {}

int ProjectionGradients::Target::take_beta() const {
  return is_blank != nullptr && std::exchange(*is_blank, false) ? 0 : 1;
}

void ProjectionGradients::Target::add(const at::Tensor& gradient) {
  sum = !sum.defined()     ? gradient.to(at::kFloat)
        : take_beta() == 0 ? sum.copy_(gradient)
                           : sum.add_(gradient);
}

void ProjectionGradients::Target::add_rows(const at::Tensor& rows) {
  if (wanted) add(rows.sum(0, /*keepdim=*/false, at::kFloat));
}

at::Tensor ProjectionGradients::Target::result() const {
  return is_buffer ? at::Tensor() : sum;
}

ProjectionGradients::ProjectionGradients(const Projection& projection)
    : weight_(projection.weight), bias_(projection.bias) {}

void ProjectionGradients::add(const at::Tensor& input, const at::Tensor& output_gradient) {
  if (!input.defined()) return bias_.add_rows(output_gradient);
  const bool is_on_gpu = device().is_dry() ? device().is_gpu : input.is_cuda();
  if (weight_.wanted && weight_.sum.defined() && weight_.sum.dtype() == input.dtype()) {
    weight_.sum.addmm_(output_gradient.t(), input, weight_.take_beta());
  } else if (weight_.wanted && weight_.sum.defined() && weight_.sum.scalar_type() == at::kFloat &&
             is_on_gpu && input.size(0) > 0) {
    if (device().is_dry()) {  // LibTorch has no shape rule for this overload.
      dry::add_flops(2.0 * static_cast<double>(weight_.sum.numel() * input.size(0)));
      return bias_.add_rows(output_gradient);
    }
    // cuBLAS adds its fp32 accumulators straight into the buffer.
    at::addmm_out(weight_.sum, weight_.sum, output_gradient.t(), input, at::kFloat,
                  weight_.take_beta());
  } else if (weight_.wanted) {
    weight_.add(output_gradient.t().mm(input));
  }
  bias_.add_rows(output_gradient);
}

void ProjectionGradients::add_matmul(const std::function<at::Tensor()>& weight_gradient,
                                     const at::Tensor& output_gradient) {
  if (weight_.wanted) weight_.add(weight_gradient());
  bias_.add_rows(output_gradient);
}

void ProjectionGradients::now_or_deferred(std::function<void(ProjectionGradients&)> adding) {
  if (!weight_.wanted || !weight_.is_buffer || (bias_.wanted && !bias_.is_buffer))
    return adding(*this);
  run_or_defer([copy = *this, adding = std::move(adding)]() mutable { adding(copy); });
}

at::Tensor embedding(const at::Tensor& ids, const Weight& table, int64_t padding_index) {
  expect_shape(table.value, {-1, -1}, "embedding: the table");
  if (!needs_gradient(table.value)) return at::embedding(table.value, ids);
  if (!device().fused_kernels || !table.gradient.defined())  // in fp32 for the backward pass's sums
    return at::embedding(table.value.to(at::kFloat), ids, padding_index).to(table.value.dtype());
  // Adds to the rows that were looked up, where autograd would build a whole table of zeros.
  return differentiable(
      {table.value}, [&] { return ForwardResult{{at::embedding(table.value, ids)}, {ids}}; },
      [buffer = table.gradient, is_blank = table.is_blank, padding_index](
          const Tensors& saved, const Tensors& gradients) {
        if (is_blank != nullptr && std::exchange(*is_blank, false)) buffer.zero_();
        const at::Tensor padding = saved[0].eq(padding_index).unsqueeze(1);
        buffer.index_add_(0, saved[0], gradients[0].to(buffer.dtype()).masked_fill(padding, 0));
        return Tensors(1);
      })[0];
}

Tensors linear_inputs(const at::Tensor& input, const std::vector<Projection>& projections) {
  expect_shape(input, {-1, -1}, "linear: the input");
  Tensors inputs{input};
  for (const auto& [weight, bias] : projections) {
    expect_shape(weight.value, {-1, input.size(1)}, "linear: a weight");
    expect_shape(bias.value, {weight.value.size(0)}, "linear: a bias");
    inputs.insert(inputs.end(), {weight.value, bias.value});
  }
  return inputs;
}

Tensors linear(const at::Tensor& input, const std::vector<Projection>& projections) {
  const Tensors inputs = linear_inputs(input, projections);
  std::vector<ProjectionGradients> targets(projections.begin(), projections.end());
  const auto project = [&] {
    Tensors outputs;
    for (const auto& [weight, bias] : projections) {
      outputs.push_back(at::linear(input, weight.value, bias.value));
    }
    return outputs;
  };
  if (!device().fused_kernels) return project();

  const auto forward = [&] {
    const auto trains = [](const Projection& p) { return needs_gradient(p.weight.value); };
    Tensors saved{std::ranges::any_of(projections, trains) ? input : at::Tensor()};
    for (const Projection& projection : projections) saved.push_back(projection.weight.value);
    return ForwardResult{compute_or_replay(project), saved};
  };
  const auto backward = [targets, input_trains = input.requires_grad()](
                            const Tensors& saved, const Tensors& gradients) mutable {
    Tensors results(1);
    for (size_t i = 0; i < targets.size(); ++i) {
      const at::Tensor &gradient = gradients[i], &weight = saved[1 + i];
      if (input_trains) {
        results[0] = i == 0 ? gradient.mm(weight) : results[0].addmm_(gradient, weight);
      }
      targets[i].now_or_deferred(
          [input = saved[0], gradient](ProjectionGradients& target) { target.add(input, gradient); });
      results.insert(results.end(), {targets[i].weight(), targets[i].bias()});
    }
    return results;
  };
  return differentiable(inputs, forward, backward);
}

}  // namespace runtime

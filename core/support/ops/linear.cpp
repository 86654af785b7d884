#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include "ops/deferred.h"
#include "ops/fusing.h"
#include "ops/linear_notes.h"
#include "ops/matmul.h"

namespace runtime {

void add_weight_gradient_to(const at::Tensor& sum, bool is_blank, const at::Tensor& input,
                            const at::Tensor& output_gradient) {
  const bool is_on_gpu = device().is_dry() ? device().is_gpu : input.is_cuda();
  if (sum.dtype() == input.dtype() ||
      (sum.scalar_type() == at::kFloat && is_on_gpu && input.size(0) > 0))
    return matmul_into(sum, output_gradient.t(), input, {}, !is_blank);
  const at::Tensor term = matmul(output_gradient.t(), input, {});
  is_blank ? sum.copy_(term) : sum.add_(term);
}

ProjectionGradients::Target::Target(const Weight& weight)
    : is_blank(weight.is_blank),
      wanted(needs_gradient(weight.value)),
      is_buffer(weight.gradient.defined()),
      sum(weight.gradient) {}

bool ProjectionGradients::Target::take_contents() const {
  return is_blank == nullptr || !std::exchange(*is_blank, false);
}

void ProjectionGradients::Target::add(const at::Tensor& gradient) {
  sum = !sum.defined()    ? gradient.to(at::kFloat)
        : take_contents() ? sum.add_(gradient)
                          : sum.copy_(gradient);
}

void ProjectionGradients::Target::add_matmul(const at::Tensor& input,
                                             const at::Tensor& output_gradient) {
  if (!sum.defined()) return add(matmul(output_gradient.t(), input, {}));
  add_weight_gradient_to(sum, !take_contents(), input, output_gradient);
}

void ProjectionGradients::Target::add_rows(const at::Tensor& rows) {
  if (wanted) add(column_sums(rows));
}

void ProjectionGradients::Target::now_or_deferred(std::function<void(Target&)> adding) {
  if (!wanted) return;
  if (!is_buffer) return adding(*this);
  run_or_defer([copy = *this, adding = std::move(adding)]() mutable { adding(copy); });
}

at::Tensor ProjectionGradients::Target::result() const {
  return is_buffer ? at::Tensor() : sum;
}

ProjectionGradients::ProjectionGradients(const Projection& projection)
    : weight_(projection.weight), bias_(projection.bias) {}

void ProjectionGradients::add(const at::Tensor& input, const at::Tensor& output_gradient) {
  if (weight_.wanted && input.defined()) weight_.add_matmul(input, output_gradient);
  bias_.add_rows(output_gradient);
}

void ProjectionGradients::add_or_defer(const at::Tensor& input, const at::Tensor& output_gradient) {
  bias_.add_rows(output_gradient);
  if (input.defined())
    weight_.now_or_deferred([=](Target& weight) { weight.add_matmul(input, output_gradient); });
}

void ProjectionGradients::add_or_defer(std::function<at::Tensor()> weight_gradient,
                                       const at::Tensor& output_gradient) {
  bias_.add_rows(output_gradient);
  weight_.now_or_deferred(
      [compute = std::move(weight_gradient)](Target& weight) { weight.add(compute()); });
}

void ProjectionGradients::add_joined(std::vector<ProjectionGradients>& targets,
                                     const at::Tensor& input, const Tensors& output_gradients) {
  if (targets.size() == 1) return targets[0].add_or_defer(input, output_gradients[0]);
  std::vector<Target> weights;
  Tensors buffers;
  for (const ProjectionGradients& target : targets)
    buffers.push_back(weights.emplace_back(target.weight_).sum);
  const at::Tensor joined = joined_in_place(output_gradients, 1);
  const at::Tensor buffer = joined.defined() ? joined_in_place(buffers, 0) : at::Tensor();
  const bool is_one = buffer.defined() && std::ranges::all_of(weights, &Target::wanted);
  for (size_t i = 0; i < targets.size(); ++i)
    targets[i].add_or_defer(is_one ? at::Tensor() : input, output_gradients[i]);
  if (!is_one) return;
  run_or_defer([=] {
    const auto is_blank = [](const Target& t) { return t.is_blank != nullptr && *t.is_blank; };
    bool all_are_blank = std::ranges::all_of(weights, is_blank);
    for (const Target& weight : weights) {
      if (!weight.take_contents() && !all_are_blank) weight.sum.zero_();
    }
    Target({{}, buffer, &all_are_blank}).add_matmul(input, joined);
  });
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

namespace {

// Returns the outputs from one matmul, or nothing unless the weights follow each other in memory.
Tensors project_joined(const at::Tensor& input, const std::vector<Projection>& projections) {
  Tensors weights, biases;
  std::vector<int64_t> widths;
  for (const auto& [weight, bias] : projections) {
    widths.push_back(weights.emplace_back(weight.value).size(0));
    if (bias.value.defined()) biases.push_back(bias.value);
  }
  const at::Tensor weight = joined_in_place(weights, 0);
  if (!weight.defined() || (!biases.empty() && biases.size() != weights.size())) return {};
  at::Tensor bias = biases.empty() ? at::Tensor() : joined_in_place(biases, 0);
  if (!bias.defined() && !biases.empty()) bias = at::cat(biases);
  return split_columns(matmul(input, weight.t(), bias), widths);
}

Tensors project(const at::Tensor& input, const std::vector<Projection>& projections, bool joins) {
  Tensors outputs = joins ? project_joined(input, projections) : Tensors();
  const bool is_joined = !outputs.empty();
  for (size_t i = 0; i < projections.size(); ++i) {
    const auto& [weight, bias] = projections[i];
    if (!is_joined) outputs.push_back(matmul(input, weight.value.t(), bias.value));
    if (device().uses_cuda_kernels()) set_note(outputs[i], {needs_gradient(bias.value), is_joined});
  }
  return outputs;
}

}  // namespace

void input_gradient_into(const at::Tensor& result, const Tensors& output_gradients,
                         const Tensors& weights) {
  const at::Tensor gradient =
      weights.size() > 1 ? joined_in_place(output_gradients, 1) : at::Tensor();
  if (const at::Tensor weight = gradient.defined() ? joined_in_place(weights, 0) : at::Tensor();
      weight.defined())
    return matmul_into(result, gradient, weight, {});
  for (size_t i = 0; i < weights.size(); ++i)
    matmul_into(result, output_gradients[i], weights[i], {}, /*accumulates=*/i > 0);
}

Tensors linear(const at::Tensor& input, const std::vector<Projection>& projections, bool joins) {
  const Tensors inputs = linear_inputs(input, projections);
  if (!device().fused_kernels || projections.empty()) {
    Tensors outputs;
    for (const auto& [weight, bias] : projections)
      outputs.push_back(at::linear(input, weight.value, bias.value));
    return outputs;
  }
  // Only the CUDA kernels take ranges of columns, and on the CPU one matmul is no faster.
  joins = joins && projections.size() > 1 && device().uses_cuda_kernels();
  const auto forward = [&] {
    const auto trains = [](const Projection& p) { return needs_gradient(p.weight.value); };
    Tensors saved{std::ranges::any_of(projections, trains) ? input : at::Tensor()};
    for (const Projection& projection : projections) saved.push_back(projection.weight.value);
    return ForwardResult{compute_or_replay([&] { return project(input, projections, joins); }),
                         saved};
  };
  const auto backward =
      [targets = std::vector<ProjectionGradients>(projections.begin(), projections.end()),
       input_trains = input.requires_grad()](const Tensors& saved,
                                             const Tensors& gradients) mutable {
        Tensors results(1);
        if (input_trains) {
          results[0] = at::empty({gradients[0].size(0), saved[1].size(1)}, gradients[0].options());
          input_gradient_into(results[0], gradients, {saved.begin() + 1, saved.end()});
        }
        ProjectionGradients::add_joined(targets, saved[0], gradients);
        for (const ProjectionGradients& target : targets)
          results.insert(results.end(), {target.weight(), target.bias()});
        return results;
      };
  return differentiable(inputs, forward, backward);
}

}  // namespace runtime

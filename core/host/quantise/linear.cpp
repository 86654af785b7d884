#include "quantise/linear.h"

#include <c10/core/GradMode.h>

#include "ops/fusing.h"
#include "quantise/matmul.h"

namespace runtime {
namespace {

struct Directions {
  bool plain, transposed;
};

// With one scale for the tensor, `scale` is that of an earlier cast of the same matrix, if any.
BothWays cast_operand(const LinearFormat& format, size_t projection, Operand operand,
                      const at::Tensor& matrix, Directions wanted, at::Tensor scale = {}) {
  std::optional<DelayedScale> delayed;
  if (format.recipe.scaling == Scaling::kTensor && !scale.defined()) {
    if (format.delayed) delayed = format.delayed(projection, operand);
    scale = (delayed ? delayed->expected.addcmul(
                           largest_magnitude_unless(delayed->expected, matrix), delayed->own_factor)
                     : largest_magnitude(matrix))
                .div(cuda::largest_of(format.recipe.element_of(operand)));
  }
  const auto cast = [&](bool is_wanted, bool transposed) -> std::optional<Cast> {
    if (!is_wanted) return std::nullopt;
    Cast chosen = format.recipe.cast(operand, transposed, format.key.child(projection));
    chosen.scale = scale;
    return chosen;
  };
  BothWays casts = quantise(matrix, cast(wanted.plain, false), cast(wanted.transposed, true),
                            delayed.has_value());
  if (delayed) {
    if (delayed->recorded.defined()) delayed->recorded.clamp_min_(casts.largest);
    scale.add_(casts.largest, 0);  // An amax that is not finite makes the scale NaN.
  }
  return casts;
}

void observe(const LinearFormat& format, size_t projection, Operand operand,
             const at::Tensor& matrix, const Quantised& plain) {
  if (format.observe) format.observe(projection, operand, matrix, plain);
}

// Casts a weight for both passes at once if the casts may be kept, and else for this pass alone.
BothWays cast_weight(const LinearFormat& format, size_t projection, const at::Tensor& weight,
                     Directions wanted, const at::Tensor& scale = {}) {
  std::optional<BothWays>* kept = format.kept_casts ? format.kept_casts(projection) : nullptr;
  if (kept == nullptr) return cast_operand(format, projection, kWeight, weight, wanted, scale);
  if (!*kept) *kept = cast_operand(format, projection, kWeight, weight, {true, true});
  return **kept;
}

}  // namespace

Tensors quantised_linear(const at::Tensor& input, const std::vector<Projection>& projections,
                         const LinearFormat& format) {
  if (input.numel() == 0) return linear(input, projections);
  const Tensors inputs = linear_inputs(input, projections);
  const c10::ScalarType type = input.scalar_type();
  const bool emulated = format.recipe.emulated;
  const bool weights_train =
      c10::GradMode::is_enabled() && std::ranges::any_of(projections, [](const Projection& p) {
        return needs_gradient(p.weight.value);
      });
  struct Kept {
    Quantised input;  // transposed
    Tensors weight_scales;
  };
  const auto kept = std::make_shared<Kept>(Quantised{}, Tensors(projections.size()));

  const auto project = [&] {
    const BothWays x = cast_operand(format, 0, kInput, input, {true, weights_train});
    observe(format, 0, kInput, input, x.plain);
    kept->input = x.transposed;
    Tensors outputs;
    for (const auto& [weight, bias] : projections) {
      const size_t i = outputs.size();
      const Quantised columns = cast_weight(format, i, weight.value, {true, false}).plain;
      kept->weight_scales[i] = columns.tensor_scale;
      observe(format, i, kWeight, weight.value, columns);
      outputs.push_back(quantised_matmul(x.plain, columns, bias.value, type, emulated));
    }
    return outputs;
  };
  const auto forward = [&] {
    ForwardResult result{compute_or_replay(project)};
    if (weights_train && !kept->input.codes.defined())
      kept->input = cast_operand(format, 0, kInput, input, {false, true}).transposed;
    for (const Projection& projection : projections)
      result.saved.push_back(projection.weight.value);
    return result;
  };
  const auto backward = [=, input_trains = input.requires_grad(),
                         targets = std::vector<ProjectionGradients>(projections.begin(),
                                                                    projections.end())](
                            const Tensors& weights, const Tensors& gradients) mutable {
    Tensors results(1);
    for (size_t i = 0; i < targets.size(); ++i) {
      const Directions wanted{input_trains, weights[i].requires_grad()};
      const BothWays gradient = wanted.plain || wanted.transposed
                                    ? cast_operand(format, i, kGradient, gradients[i], wanted)
                                    : BothWays{};
      if (input_trains) {
        observe(format, i, kGradient, gradients[i], gradient.plain);
        const at::Tensor part = quantised_matmul(
            gradient.plain,
            cast_weight(format, i, weights[i], {false, true}, kept->weight_scales[i]).transposed,
            {}, type, emulated);
        results[0] = i == 0 ? part : results[0].add_(part);
      }
      targets[i].add_or_defer(
          [kept, emulated, transposed = gradient.transposed] {
            return quantised_matmul(transposed, kept->input, {}, at::kFloat, emulated);
          },
          gradients[i]);
      results.insert(results.end(), {targets[i].weight(), targets[i].bias()});
    }
    return results;
  };
  return differentiable(inputs, forward, backward);
}

}  // namespace runtime

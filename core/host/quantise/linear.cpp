#include "quantise/linear.h"

#include <c10/core/GradMode.h>

#include "ops/fusing.h"
#include "quantise/matmul.h"

namespace runtime {
namespace {

// Quantises one matrix for matmuls along either of its axes.
class Operands {
 public:
  Operands(const LinearFormat& format, size_t projection, Operand operand, const at::Tensor& matrix)
      : format_(format), projection_(projection), operand_(operand), matrix_(dense(matrix)) {
    if (format.recipe.scaling != Scaling::kTensor) return;
    const at::Tensor own = largest_magnitude(matrix_);
    scale_ = (format.largest ? format.largest(projection, operand, own) : own)
                 .div(cuda::largest_of(format.recipe.element_of(operand)));
  }

  Quantised plain() const {
    Quantised result = cast(/*transposed=*/false);
    if (format_.observe) format_.observe(projection_, operand_, matrix_, result);
    return result;
  }
  Quantised transposed() const { return cast(/*transposed=*/true); }

 private:
  Quantised cast(bool transposed) const {
    Cast cast = format_.recipe.cast(operand_, transposed, format_.key.child(projection_));
    cast.scale = scale_;
    return quantise(matrix_, cast);
  }

  LinearFormat format_;
  size_t projection_;
  Operand operand_;
  at::Tensor matrix_, scale_;
};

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
  // Only the codes of the input are kept. Weights are cast again, since a strategy may free them.
  const auto kept = std::make_shared<Quantised>();

  const auto forward = [&] {
    const Operands x(format, 0, kInput, input);
    if (weights_train) *kept = x.transposed();
    ForwardResult result{compute_or_replay([&] {
      const Quantised rows = x.plain();
      Tensors outputs;
      for (const auto& [weight, bias] : projections) {
        const Quantised columns = Operands(format, outputs.size(), kWeight, weight.value).plain();
        outputs.push_back(quantised_matmul(rows, columns, bias.value, type, emulated));
      }
      return outputs;
    })};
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
      const Operands gradient(format, i, kGradient, gradients[i]);
      if (input_trains) {
        const at::Tensor part = quantised_matmul(
            gradient.plain(), Operands(format, i, kWeight, weights[i]).transposed(), {}, type,
            emulated);
        results[0] = i == 0 ? part : results[0].add_(part);
      }
      targets[i].now_or_deferred([=, upstream = gradients[i]](ProjectionGradients& target) {
        target.add_matmul(
            [&] { return quantised_matmul(gradient.transposed(), *kept, {}, at::kFloat, emulated); },
            upstream);
      });
      results.insert(results.end(), {targets[i].weight(), targets[i].bias()});
    }
    return results;
  };
  return differentiable(inputs, forward, backward);
}

}  // namespace runtime

#include "sampling/token_sampler.h"

#include <runtime/ops.hpp>

#include <cmath>

namespace sampling {

using rt::op;
using rt::Option;
using rt::Tensor;

std::vector<Option> TokenSampler::append_to(std::vector<Option> options, const char* temperature,
                                            const char* top_k) {
  options.insert(
      options.end(),
      {Option::real("temperature", "The sampling temperature; 0 is greedy decoding")
           .defaults_to(temperature)
           .at_least(0),
       Option::integer("top_k", "Sample from the k most likely tokens; 0 for all")
           .defaults_to(top_k)
           .at_least(0),
       Option::real("top_p", "Sample from the most likely tokens whose probabilities sum to p")
           .defaults_to("1.0")
           .above(0)
           .at_most(1)});
  return options;
}

TokenSampler::TokenSampler(const rt::Options& options)
    : temperature_(options.get<double>("temperature")),
      top_p_(options.get<double>("top_p")),
      top_k_(options.get<int64_t>("top_k")) {}

Tensor TokenSampler::operator()(const Tensor& logits, const Tensor& uniforms) const {
  const auto sorted =
      op<"sort.stable">().tensors(2, logits / std::max(temperature_, 1e-5), true, 1, true);
  Tensor scores = sorted[0];
  if (top_k_ > 0 && top_k_ < scores.size(1)) {  // keeps ties with the k-th score
    const Tensor is_truncated = op<"lt.Tensor">()(scores, rt::narrow(scores, 1, top_k_ - 1, 1));
    scores = op<"masked_fill.Scalar">()(scores, is_truncated, -INFINITY);
  }
  Tensor probabilities = op<"softmax.int">()(scores, 1);
  if (top_p_ < 1) {  // keeps the token that crosses p
    const Tensor before = op<"cumsum">()(probabilities, 1) - probabilities;
    probabilities = probabilities * op<"le.Scalar">()(before, top_p_);
  }
  const Tensor sums = op<"cumsum">()(probabilities, 1);
  const Tensor targets = uniforms * rt::narrow(sums, 1, sums.size(1) - 1, 1);
  const Tensor places = rt::sum(op<"lt.Tensor">()(sums, targets), 1);
  return rt::reshape(op<"gather">()(sorted[1], 1, rt::reshape(places, {-1, 1})), {-1});
}

}  // namespace sampling

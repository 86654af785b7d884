#pragma once

#include <runtime/option.hpp>
#include <runtime/tensor.hpp>

namespace sampling {

// Draws tokens by temperature, top-k and top-p, in that order.
class TokenSampler {
 public:
  // After `options`. The defaults are TOML text.
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options, const char* temperature,
                                           const char* top_k);
  explicit TokenSampler(const rt::Options& options);

  // One token for each row of logits: where its uniform falls among the summed probabilities.
  rt::Tensor operator()(const rt::Tensor& logits, const rt::Tensor& uniforms) const;

 private:
  double temperature_, top_p_;
  int64_t top_k_;
};

}  // namespace sampling

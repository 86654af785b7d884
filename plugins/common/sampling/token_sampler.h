#pragma once

#include <runtime/option.hpp>
#include <runtime/tensor.hpp>

namespace sampling {

// Samples tokens with temperature, top-k and top-p, applied in that order.
class TokenSampler {
 public:
  // Appends the sampler's options to `options`. The defaults are TOML text.
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options, const char* temperature,
                                           const char* top_k);
  explicit TokenSampler(const rt::Options& options);

  // Samples one token per row of logits, by inverting the CDF at that row's uniform random number.
  rt::Tensor operator()(const rt::Tensor& logits, const rt::Tensor& uniforms) const;

 private:
  double temperature_, top_p_;
  int64_t top_k_;
};

}  // namespace sampling

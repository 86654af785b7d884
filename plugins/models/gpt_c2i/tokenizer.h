#pragma once

#include <runtime/tensor.hpp>

#include <memory>

#include "config.h"

namespace gpt_c2i {

// Converts between fp32 pixels [images, 3, side, side] in [-1, 1] and codes [images, block size].
class Tokenizer {
 public:
  // Opens the tokenizer that `model.tokenizer` names.
  static std::unique_ptr<Tokenizer> open(const Config& config);
  virtual ~Tokenizer() = default;

  virtual int64_t downsample_size() const = 0;
  virtual rt::Tensor encode(const rt::Tensor& pixels) const = 0;
  virtual rt::Tensor decode(const rt::Tensor& codes) const = 0;
};

}  // namespace gpt_c2i

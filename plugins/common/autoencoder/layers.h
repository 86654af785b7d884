// The layers of the convolutional autoencoders derived from VQGAN (Esser et al., 2021), with its
// tensor names. Activations are [images, channels, height, width].
#pragma once

#include <runtime/tensor.hpp>

#include <string>

namespace autoencoder {

using rt::Tensor;

class Layers {
 public:
  using Weights = std::function<Tensor(const std::string& name)>;

  explicit Layers(Weights weights, int64_t groups = 32)
      : weights_(std::move(weights)), groups_(groups) {}

  Tensor convolve(const Tensor& x, const std::string& name) const;  // keeps height and width
  Tensor normalize_and_convolve(const Tensor& x, const std::string& norm,
                                const std::string& name) const;
  Tensor residual(const Tensor& x, const std::string& name) const;
  Tensor attend(const Tensor& x, const std::string& name) const;
  Tensor downsample(const Tensor& x, const std::string& name) const;
  Tensor upsample(const Tensor& x, const std::string& name) const;

 private:
  Tensor normalize(const Tensor& x, const std::string& name) const;

  Weights weights_;
  int64_t groups_;
};

}  // namespace autoencoder

#include "autoencoder/layers.h"

#include <runtime/ops.hpp>

#include <cmath>

namespace autoencoder {

using rt::op;
using rt::Shape;

Tensor Layers::convolve(const Tensor& x, const std::string& name) const {
  const Tensor weight = weights_(name + ".weight");
  const int64_t margin = weight.size(-1) / 2;
  return op<"conv2d">()(x, weight, weights_(name + ".bias"), Shape{1, 1}, Shape{margin, margin});
}

Tensor Layers::normalize(const Tensor& x, const std::string& name) const {
  return op<"group_norm">()(x, groups_, weights_(name + ".weight"), weights_(name + ".bias"), 1e-6);
}

Tensor Layers::normalize_and_convolve(const Tensor& x, const std::string& norm,
                                      const std::string& name) const {
  return convolve(op<"silu">()(normalize(x, norm)), name);
}

Tensor Layers::residual(const Tensor& x, const std::string& name) const {
  Tensor y = normalize_and_convolve(x, name + ".norm1", name + ".conv1");
  y = normalize_and_convolve(y, name + ".norm2", name + ".conv2");
  return y + (y.size(1) == x.size(1) ? x : convolve(x, name + ".nin_shortcut"));
}

Tensor Layers::attend(const Tensor& x, const std::string& name) const {
  const Tensor normed = normalize(x, name + ".norm");
  const auto project = [&](const char* part) {  // [images, channels, height * width]
    return rt::reshape(convolve(normed, name + part), {x.size(0), x.size(1), -1});
  };
  const auto transposed = [](const Tensor& t) { return rt::permute(t, {0, 2, 1}); };
  const Tensor scores =
      op<"bmm">()(transposed(project(".q")) / std::sqrt(x.size(1)), project(".k"));
  const Tensor y = op<"bmm">()(project(".v"), transposed(op<"softmax.int">()(scores, 2)));
  return x + convolve(rt::reshape(y, x.shape()), name + ".proj_out");
}

Tensor Layers::downsample(const Tensor& x, const std::string& name) const {
  return op<"conv2d">()(rt::pad(rt::pad(x, 3, 0, 1), 2, 0, 1), weights_(name + ".conv.weight"),
                        weights_(name + ".conv.bias"), Shape{2, 2});
}

Tensor Layers::upsample(const Tensor& x, const std::string& name) const {
  return convolve(op<"upsample_nearest2d">()(x, Shape{2 * x.size(2), 2 * x.size(3)}),
                  name + ".conv");
}

}  // namespace autoencoder

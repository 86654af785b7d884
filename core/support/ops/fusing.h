// Helpers that the layers share.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/error.h"
#include "ops/differentiable.h"
#include "ops/layers.h"

namespace runtime {

// Returns whether a SIMD kernel can take these tensors. Undefined ones do not count.
inline bool fusable(const Tensors& tensors) {
  return device().fused_kernels && std::ranges::all_of(tensors, [](const at::Tensor& tensor) {
           return !tensor.defined() ||
                  (device().cpu_computes(tensor) && tensor.scalar_type() == at::kFloat);
         });
}

inline at::Tensor dense(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous() : tensor;
}

inline at::Tensor empty_as(const at::Tensor& tensor) {
  return tensor.defined() ? at::empty(tensor.sizes(), tensor.options()) : tensor;
}

// Returns null for an undefined tensor.
inline float* floats(const at::Tensor& tensor, int64_t offset = 0) {
  return tensor.defined() ? tensor.data_ptr<float>() + offset : nullptr;
}

inline bool needs_gradient(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad();
}

// Runs body(begin, end) on subranges of [0, count), on as many threads as the work is worth.
template <typename Body>
void in_parallel(int64_t count, int64_t elements_each, const Body& body) {
  constexpr int64_t kElementsPerThread = 1 << 14;
  if (device().is_dry()) return;
  at::parallel_for(0, count, kElementsPerThread / std::max<int64_t>(elements_each, 1) + 1, body);
}

// A size of -1 matches any size. An undefined tensor passes.
inline void expect_shape(const at::Tensor& tensor, at::IntArrayRef shape, const char* what) {
  const auto fits = [](int64_t size, int64_t wanted) { return wanted == -1 || size == wanted; };
  if (tensor.defined() && !std::ranges::equal(tensor.sizes(), shape, fits)) {
    fail("{} has the shape {}, expected {}", what, tensor.sizes().vec(), shape.vec());
  }
}

// Checks the shapes, and returns the input, then each weight and its bias.
Tensors linear_inputs(const at::Tensor& input, const std::vector<Projection>& projections);

void input_gradient_into(const at::Tensor& result, const Tensors& output_gradients,
                         const Tensors& weights);

// Adds output_gradient' input to `sum`, or overwrites it if it `is_blank`.
void add_weight_gradient_to(const at::Tensor& sum, bool is_blank, const at::Tensor& input,
                            const at::Tensor& output_gradient);

// The gradients of y = x W' + b with respect to W and b, over one or more ranges of rows.
class ProjectionGradients {
 public:
  explicit ProjectionGradients(const Projection& projection);

  // Without an input, these add only to the bias's gradient.
  void add(const at::Tensor& input, const at::Tensor& output_gradient);
  // These two may be deferred if autograd needs none of their results. The second runs the caller's
  // matmul for the weight's gradient, only if that is needed.
  void add_or_defer(const at::Tensor& input, const at::Tensor& output_gradient);
  void add_or_defer(std::function<at::Tensor()> weight_gradient, const at::Tensor& output_gradient);
  // Does the same as `add_or_defer` for each, with one matmul if the outputs' gradients are ranges
  // of one matrix's columns, and the weights' gradient buffers follow each other.
  static void add_joined(std::vector<ProjectionGradients>& targets, const at::Tensor& input,
                         const Tensors& output_gradients);
  // These return the gradients for autograd. One is undefined if it is not needed, or was added
  // straight into the buffer.
  at::Tensor weight() const { return weight_.result(); }
  at::Tensor bias() const { return bias_.result(); }

 private:
  struct Target {
    explicit Target(const Weight& weight);
    void add(const at::Tensor& gradient);
    void add_matmul(const at::Tensor& input, const at::Tensor& output_gradient);
    void add_rows(const at::Tensor& rows);
    void now_or_deferred(std::function<void(Target&)> adding);
    at::Tensor result() const;
    // Returns false if the buffer is uninitialised, which the caller must then overwrite.
    bool take_contents() const;

    bool* is_blank;
    bool wanted;
    bool is_buffer;
    at::Tensor sum;
  };

  Target weight_, bias_;
};

}  // namespace runtime

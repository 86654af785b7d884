// The host's layers. Each runs its fused kernel where there is one (on a GPU, and for fp32 on the
// CPU) and its reference implementation elsewhere. That is the same layer in plain ATen operators,
// against which the kernel is tested.
#pragma once

#include <runtime/abi.h>

#include <vector>

#include "base/random.h"
#include "device/device.h"
#include "kernels/kernels.h"
#include "ops/stream.h"

namespace runtime {

// A tensor that a layer computes with. If `gradient` is defined, the layer's backward pass may add
// straight into it and give autograd nothing.
struct Weight {
  at::Tensor value;
  at::Tensor gradient;
  bool* is_blank = nullptr;  // see Parameter::gradient_is_unwritten
};

struct Projection {
  Weight weight;
  Weight bias;
};

at::Tensor embedding(const at::Tensor& ids, const Weight& table, int64_t padding_index);

// With `joins`, the outputs may be ranges of one matrix's columns; see RT_LINEAR_JOINS_OUTPUTS.
Tensors linear(const at::Tensor& input, const std::vector<Projection>& projections,
               bool joins = false);

struct NormOptions {
  bool centred = true;
  double eps = 1e-5;
};
// Returns {normalised, input + residual}. All but `input` may be undefined.
Tensors norm(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
             const at::Tensor& bias, NormOptions options);

// Does the same with a weight and a bias for each sample, both [samples, width].
Tensors norm_by_sample(const at::Tensor& input, const at::Tensor& residual,
                       const at::Tensor& weights, const at::Tensor& biases, const SampleRows& rows,
                       NormOptions options);

// Returns input + gate * branch, with a gate for each sample.
at::Tensor add_gated(const at::Tensor& input, const at::Tensor& gates, const at::Tensor& branch,
                     const SampleRows& rows);

at::Tensor activation(int32_t kind, const at::Tensor& input, const at::Tensor& multiplier);

// Identifies the samples of a stream, whichever rank and micro-batch they are in.
struct SamplePaths {
  std::vector<int64_t> numbers;    // [samples, 2]; see cuda::key_of_sample
  mutable at::Tensor on_device{};  // made on first use
};

// Element i of a row is element position * width + i of its sample's sequence.
struct RandomRows {
  const Rows& rows;
  RandomKey site;
  const SamplePaths& paths;

  RandomKey key_of(int64_t sample) const;
};
// Returns random numbers as fp32 [rows, width]; see rt_random.
at::Tensor random_numbers(const RandomRows& rows, int32_t distribution, int64_t width);
at::Tensor dropout(const at::Tensor& input, const RandomRows& rows, double probability);
// Returns the uniform numbers of one sample's attention dropout, as fp32 [heads, queries, keys].
// Each is element query * 2^32 + key of the sequence of `sample`.child(head).
at::Tensor attention_uniforms(RandomKey sample, rt_range heads, rt_range queries, rt_range keys);

struct Rotary {
  at::Tensor cos, sin;    // fp32 [table rows, head_size / 2]
  at::Tensor table_rows;  // [rows]
  bool adjacent = false;
};
at::Tensor rotate(const at::Tensor& input, const Rotary& rotary);
// Takes and returns the query, the key and the value, which all have the same rows. It rotates the
// first two, in place if they are joined outputs of a linear layer.
Tensors rotate_together(const Tensors& inputs, const Rotary& rotary);

struct AttentionOptions {
  int64_t head_size = 0;
  double scale = 1;
  bool causal = false;
  int64_t window = 0;
  at::Tensor bias;
  // The segments cover the query rows in order, and those of one sample are adjacent.
  std::vector<kernels::AttentionSegment> segments;
  // If set, the segments' offsets are uploaded once for all layers on that stream.
  const Stream* stream = nullptr;

  double softcap = 0, dropout = 0;
  // Dropout needs the key of each segment's sample, and the model's number of the first query head.
  std::vector<RandomKey> dropout_keys{};
  int64_t first_head = 0;
};
void check_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options);
// The arguments must have passed check_attention.
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options);

// Returns the two terms of a cross-entropy as fp32 [rows, 2]: the log-sum-exp of the head's logits,
// and the label's logit. The head covers the ids from `first_id` on. A label outside them gives a
// logit of 0, and a row with no label gives zeros. `labels` is in main memory, so finding those
// rows needs no synchronisation. A `softcap` other than 0 applies to the logits.
at::Tensor cross_entropy_parts(const at::Tensor& input, const Projection& head,
                               const at::Tensor& labels, int64_t first_id, double softcap = 0);

// A cross-entropy whose logits are computed once, in the backward pass.
struct LateCrossEntropy {
  at::Tensor root;    // zeros in place of each row's loss, which take its gradient
  at::Tensor losses;  // fp32 [rows]; the backward pass fills it
};
// `row_weights` scales the losses, and may be undefined.
LateCrossEntropy late_cross_entropy(const at::Tensor& input, const Projection& head,
                                    const at::Tensor& labels, const at::Tensor& row_weights,
                                    double softcap = 0);

}  // namespace runtime

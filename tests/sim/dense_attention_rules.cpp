// cuDNN's attention through LibTorch, on samples of equal length: [samples, heads, length, size].
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>

#include <cmath>

#include "attention_rules.h"

namespace runtime::sim {
namespace {

// The tensors are fp32, with a key head for each query head.
struct DenseProblem {
  explicit DenseProblem(const Call& call) : type(attention_type(call)) {
    query = heads(call, "query");
    key = heads(call, "key");
    value = heads(call, "value");
    call.require(key.sizes() == value.sizes() && key.size(0) == query.size(0) &&
                     key.size(3) == query.size(3) && query.size(1) % key.size(1) == 0 &&
                     key.size(2) > 1,
                 "got queries {} and keys {}, expected key heads that divide the query heads, and "
                 "more than one key",
                 query.sizes().vec(), key.sizes().vec());
    call.require(!call.tensor("attn_bias").defined() && call["dropout_p"].toDouble() == 0,
                 "the simulator has neither a bias nor dropout");
    group = query.size(1) / key.size(1);
    key = key.repeat_interleave(group, 1);
    value = value.repeat_interleave(group, 1);
    scale = call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(3)));
    if (is_broken("cuDNN's attention")) scale *= 1.2;
    scores = query.matmul(key.transpose(2, 3)).mul_(scale);
    // The first query is level with the first key.
    if (call["is_causal"].toBool())
      scores.masked_fill_(at::ones({query.size(2), key.size(2)}, at::kBool).triu(1), -INFINITY);
  }

  at::Tensor heads(const Call& call, const char* name) const {
    const at::Tensor given = call.tensor(name);
    call.require(given.dim() == 4 && given.scalar_type() == type && given.size(3) % 8 == 0 &&
                     given.size(3) <= 128,
                 "got `{}` of {}{}, expected {}[samples, heads, length, a multiple of 8 up to 128]",
                 name, c10::toString(given.scalar_type()), given.sizes().vec(),
                 c10::toString(type));
    bool is_aligned =
        given.stride(3) == 1 && reinterpret_cast<uintptr_t>(given.const_data_ptr()) % 16 == 0;
    for (int dim = 0; dim < 3; ++dim)
      is_aligned &= given.size(dim) == 1 || given.stride(dim) % 8 == 0;
    call.require(is_aligned, "got `{}` with the strides {}, expected heads aligned to 16 bytes",
                 name, given.strides().vec());
    return given.to(at::kFloat);
  }

  at::Tensor rounded(const at::Tensor& tensor) const { return tensor.to(type).to(at::kFloat); }

  c10::ScalarType type;
  at::Tensor query, key, value, scores;
  int64_t group;
  double scale;
};

// Each result has its dimensions in memory in the order of the input that it belongs to.
at::Tensor laid_out_as(const at::Tensor& input, const at::Tensor& values) {
  return at::empty_like(input).copy_(values);
}

Tensors dense_forward(Call& call) {
  const DenseProblem p(call);
  call.require(call["compute_log_sumexp"].toBool(), "the backward pass needs the log-sum-exp");
  const at::Tensor log_sums = p.scores.logsumexp(3, /*keepdim=*/true);
  const at::Tensor output = p.rounded(p.scores.sub(log_sums).exp_()).matmul(p.value);
  // The lengths, which are numbers, are left out here.
  return {laid_out_as(call.tensor("query"), output),
          log_sums,
          {},
          {},
          {},
          {},
          at::empty({}, at::kLong),
          at::empty({}, at::kLong),
          {}};
}

Tensors dense_backward(Call& call) {
  const DenseProblem p(call);
  const at::Tensor upstream = p.heads(call, "grad_out"), log_sums = call.tensor("logsumexp");
  call.require(log_sums.scalar_type() == at::kFloat && log_sums.dim() == 4 &&
                   call["max_q"].toInt() == p.query.size(2) &&
                   call["max_k"].toInt() == p.key.size(2) && !call.tensor("cum_seq_q").defined(),
               "expected the forward pass's log-sum-exp and lengths, and no offsets");
  const at::Tensor weights = p.scores.sub(log_sums).exp_();
  const at::Tensor levels = upstream.mul(p.heads(call, "out")).sum(3, /*keepdim=*/true);
  const at::Tensor of_scores =
      p.rounded(upstream.matmul(p.value.transpose(2, 3)).sub_(levels).mul_(weights)).mul_(p.scale);
  const auto by_key_head = [&](const at::Tensor& left, const at::Tensor& right) {
    return laid_out_as(call.tensor("key"),
                       left.transpose(2, 3).matmul(right).unflatten(1, {-1, p.group}).sum(2));
  };
  return {laid_out_as(call.tensor("query"), of_scores.matmul(p.key)),
          by_key_head(of_scores, p.query), by_key_head(p.rounded(weights), upstream)};
}

const OperatorRule kDenseForward({"_scaled_dot_product_cudnn_attention"}, dense_forward);
const OperatorRule kDenseBackward({"_scaled_dot_product_cudnn_attention_backward"}, dense_backward);

}  // namespace
}  // namespace runtime::sim

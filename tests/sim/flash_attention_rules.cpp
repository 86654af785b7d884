// FlashAttention-2 on packed rows, [rows, heads, size], with the offsets of their segments.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "attention_rules.h"

namespace runtime::sim {
namespace {

constexpr int64_t kLargestHead = 256, kHeadMultiple = 8, kMostSegments = 65535;

struct Rows {
  int64_t first, count;

  // Of [rows, heads, size], as [heads, count, size].
  at::Tensor of(const at::Tensor& packed) const {
    return packed.narrow(0, first, count).transpose(0, 1);
  }
};

// The kernel loads 16 bytes at a time.
void check_heads(const Call& call, const char* name, c10::ScalarType type) {
  const at::Tensor heads = call.tensor(name);
  call.require(heads.dim() == 3 && heads.scalar_type() == type,
               "got `{}` of {}{}, expected {}[rows, heads, size]", name,
               c10::toString(heads.scalar_type()), heads.sizes().vec(), c10::toString(type));
  call.require(heads.size(2) % kHeadMultiple == 0 && heads.size(2) <= kLargestHead,
               "got heads of {}, expected a multiple of 8 up to 256", heads.size(2));
  const auto is_aligned = [&](int dim) {
    return heads.size(dim) <= 1 || heads.stride(dim) % 8 == 0;
  };
  call.require(
      heads.stride(2) == 1 && is_aligned(0) && is_aligned(1) &&
          reinterpret_cast<uintptr_t>(heads.const_data_ptr()) % 16 == 0,
      "got `{}` with the strides {} and offset {}, expected dense heads aligned to 16 bytes", name,
      heads.strides().vec(), heads.storage_offset());
}

// The real kernel trusts these numbers, and leaves rows unwritten or reads past the end.
std::vector<Rows> segments_of(const Call& call, const char* name, const char* longest_name,
                              int64_t rows) {
  const at::Tensor offsets = call.tensor(name);
  call.require(offsets.defined(), "`{}` is missing, but the simulator has only packed rows", name);
  call.require(offsets.scalar_type() == at::kInt && offsets.dim() == 1 && offsets.is_contiguous() &&
                   offsets.numel() >= 2 && offsets.numel() - 1 <= kMostSegments,
               "got `{}` of {}{}, expected dense int32 offsets of 1 to 65535 segments", name,
               c10::toString(offsets.scalar_type()), offsets.sizes().vec());
  const std::span starts(offsets.const_data_ptr<int32_t>(), offsets.numel());
  call.require(starts.front() == 0 && starts.back() == rows && std::ranges::is_sorted(starts),
               "got `{}` = {}, expected it to rise from 0 to the {} rows", name, starts, rows);
  std::vector<Rows> segments;
  for (size_t i = 1; i < starts.size(); ++i) {
    segments.push_back({starts[i - 1], starts[i] - starts[i - 1]});
    call.require(segments.back().count <= call[longest_name].toInt(),
                 "got `{}` = {}, but a segment has {} rows", longest_name,
                 call[longest_name].toInt(), segments.back().count);
  }
  return segments;
}

// The arguments that both passes have. The tensors are fp32, with a key head for each query head.
struct Problem {
  explicit Problem(const Call& call) : type(attention_type(call)) {
    for (const char* name : {"query", "key", "value"}) check_heads(call, name, type);
    query = call.tensor("query").to(at::kFloat);
    key = call.tensor("key").to(at::kFloat);
    value = call.tensor("value").to(at::kFloat);
    call.require(
        key.sizes() == value.sizes() && key.size(2) == query.size(2) && key.size(1) > 0 &&
            query.size(1) % key.size(1) == 0,
        "got queries {}, keys {} and values {}, expected one head size, and key heads that "
        "divide the query heads",
        query.sizes().vec(), key.sizes().vec(), value.sizes().vec());
    queries = segments_of(call, "cum_seq_q", "max_q", query.size(0));
    keys = segments_of(call, "cum_seq_k", "max_k", key.size(0));
    call.require(queries.size() == keys.size() && query.size(0) > 0,
                 "got {} segments of {} queries and {} segments of keys, expected as many of each, "
                 "and a query",
                 queries.size(), query.size(0), keys.size());
    for (const char* name : {"seqused_k", "alibi_slopes", "block_table"})
      call.require(call[name].isNone(), "the simulator does not have `{}`", name);
    call.require(call["dropout_p"].toDouble() == 0, "the simulator does not have dropout");

    group = query.size(1) / key.size(1);
    key = key.repeat_interleave(group, 1);
    value = value.repeat_interleave(group, 1);
    scale = call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(2)));
    if (is_broken("flash attention")) scale *= 1.2;
    left = call["window_size_left"].toOptional<int64_t>().value_or(-1);
    right = call["is_causal"].toBool()
                ? 0
                : call["window_size_right"].toOptional<int64_t>().value_or(-1);
  }

  // [heads, queries, keys]. A segment's last query is level with its last key.
  at::Tensor scores(size_t segment) const {
    const Rows asking = queries[segment], asked = keys[segment];
    at::Tensor all = asking.of(query).bmm(asked.of(key).transpose(1, 2)).mul_(scale);
    if (left < 0 && right < 0) return all;
    const at::Tensor ahead =
        at::arange(asked.count)
            .sub(at::arange(asked.count - asking.count, asked.count).unsqueeze(1));
    if (right >= 0) all.masked_fill_(ahead.gt(right), -INFINITY);
    if (left >= 0) all.masked_fill_(ahead.lt(-left), -INFINITY);
    return all;
  }

  // The kernel's second matmuls take 16-bit operands.
  at::Tensor rounded(const at::Tensor& tensor) const { return tensor.to(type).to(at::kFloat); }

  c10::ScalarType type;
  at::Tensor query, key, value;
  std::vector<Rows> queries, keys;
  int64_t group, left, right;
  double scale;
};

// A query that sees no key gives zeros, and its log-sum-exp is +infinity.
Tensors forward(Call& call) {
  const Problem p(call);
  call.require(!call["return_debug_mask"].toBool(), "the debug mask needs dropout");
  const at::Tensor output = at::zeros(p.query.sizes());
  const at::Tensor log_sums = at::full({p.query.size(1), p.query.size(0)}, INFINITY, at::kFloat);
  for (size_t i = 0; i < p.queries.size(); ++i) {
    if (p.queries[i].count == 0 || p.keys[i].count == 0) continue;
    const at::Tensor scores = p.scores(i);
    at::Tensor top = scores.amax(2, /*keepdim=*/true);
    const at::Tensor is_blind = top.isneginf();
    const at::Tensor weights = scores.sub_(top.masked_fill_(is_blind, 0)).exp_();
    const at::Tensor sums = weights.sum(2, /*keepdim=*/true).masked_fill_(is_blind, INFINITY);
    p.queries[i].of(output).copy_(p.rounded(weights).bmm(p.keys[i].of(p.value)).div_(sums));
    log_sums.narrow(1, p.queries[i].first, p.queries[i].count)
        .copy_(sums.log().add_(top).squeeze(2));
  }
  return {output.to(p.type), log_sums, at::zeros({2}, at::kLong).view(at::kUInt64),
          at::zeros({}, at::kLong).view(at::kUInt64), at::empty({0}, p.type)};
}

// As the real one, this takes the softmax from `logsumexp`, and its row sums from `out`.
Tensors backward(Call& call) {
  const Problem p(call);
  const at::Tensor log_sums = call.tensor("logsumexp");
  for (const char* name : {"grad_out", "out"}) {
    const at::Tensor given = call.tensor(name);
    call.require(given.scalar_type() == p.type && given.sizes() == p.query.sizes(),
                 "got `{}` of {}{}, expected the query's {}{}", name,
                 c10::toString(given.scalar_type()), given.sizes().vec(), c10::toString(p.type),
                 p.query.sizes().vec());
  }
  const std::vector<int64_t> by_head{p.query.size(1), p.query.size(0)};
  call.require(log_sums.scalar_type() == at::kFloat && log_sums.sizes() == by_head &&
                   log_sums.is_contiguous(),
               "got `logsumexp` of {}{}, expected the forward pass's dense Float{}",
               c10::toString(log_sums.scalar_type()), log_sums.sizes().vec(), by_head);
  const at::Tensor upstream = call.tensor("grad_out").to(at::kFloat);
  const at::Tensor levels = upstream.mul(call.tensor("out")).sum(2, /*keepdim=*/true);
  const at::Tensor of_query = at::zeros(p.query.sizes());
  const at::Tensor of_key = at::zeros(p.key.sizes()), of_value = at::zeros(p.key.sizes());
  for (size_t i = 0; i < p.queries.size(); ++i) {
    const Rows asking = p.queries[i], asked = p.keys[i];
    const at::Tensor weights =
        p.scores(i).sub_(log_sums.narrow(1, asking.first, asking.count).unsqueeze(2)).exp_();
    const at::Tensor of_weights = asking.of(upstream).bmm(asked.of(p.value).transpose(1, 2));
    const at::Tensor of_scores = p.rounded(of_weights.sub_(asking.of(levels)).mul_(weights));
    asked.of(of_value).copy_(p.rounded(weights).transpose(1, 2).bmm(asking.of(upstream)));
    asking.of(of_query).copy_(of_scores.bmm(asked.of(p.key)).mul_(p.scale));
    asked.of(of_key).copy_(of_scores.transpose(1, 2).bmm(asking.of(p.query)).mul_(p.scale));
  }
  const auto by_key_head = [&](const at::Tensor& repeated) {
    return p.rounded(repeated).unflatten(1, {-1, p.group}).sum(2).to(p.type);
  };
  return {of_query.to(p.type), by_key_head(of_key), by_key_head(of_value)};
}

const OperatorRule kForward({"_flash_attention_forward"}, forward);
const OperatorRule kBackward({"_flash_attention_backward"}, backward);

}  // namespace
}  // namespace runtime::sim

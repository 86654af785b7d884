#include "ops/blockwise_attention.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "device/dry.h"
#include "ops/fusing.h"

namespace runtime {
namespace {

// Some consecutive queries of one segment, and all the keys that any of them sees.
struct QueryChunk {
  size_t segment;
  int64_t query_row, key_row;
  rt_range queries, keys;  // positions
};

std::vector<QueryChunk> query_chunks(const AttentionOptions& options, int64_t heads) {
  // Short chunks skip more of the hidden keys, but a GPU needs large ones for its speed.
  const int64_t most_scores = device().is_gpu ? 1 << 26 : 1 << 22;
  const int64_t most_queries = device().is_gpu ? 1024 : 128;
  std::vector<QueryChunk> chunks;
  for (size_t i = 0; i < options.segments.size(); ++i) {
    const auto& [row, count, position, key_row, key_count] = options.segments[i];
    if (key_count == 0) continue;
    const int64_t most_keys =
        options.window > 0 ? std::min(key_count, options.window + most_queries) : key_count;
    const int64_t step = std::clamp<int64_t>(most_scores / heads / most_keys, 1, most_queries);
    for (int64_t done = 0; done < count; done += step) {
      const int64_t first = position + done, size = std::min(step, count - done);
      const int64_t begin =
          options.window > 0 ? std::max<int64_t>(first - options.window + 1, 0) : 0;
      const int64_t end = options.causal ? first + size : key_count;
      chunks.push_back({i, row + done, key_row + begin, {first, size}, {begin, end - begin}});
    }
  }
  return chunks;
}

// Multiplies batches of matrices into at least fp32. Only a GPU is faster with 16-bit operands.
at::Tensor wide_bmm(const at::Tensor& left, const at::Tensor& right) {
  const c10::ScalarType type = right.scalar_type(), wide = at::toOpMathType(type);
  if (type == wide || device().cpu_computes(right)) return at::bmm(left.to(wide), right.to(wide));
  const at::Tensor narrow = left.to(type);
  if (!device().is_dry()) return at::bmm(narrow, right, wide);
  // LibTorch has no shape rule for that overload.
  dry::add_flops(2.0 * static_cast<double>(left.numel() * right.size(2)));
  return at::empty({left.size(0), left.size(1), right.size(2)}, left.options().dtype(wide));
}

// Computes one chunk. The query heads that share a key head take the place of further rows, so
// scores are [key heads, group * queries, keys], which is also [heads, queries, keys].
class ChunkAttention {
 public:
  // `inputs` is {query, key, value, bias}.
  ChunkAttention(const QueryChunk& chunk, const Tensors& inputs, const AttentionOptions& options)
      : chunk_(chunk),
        options_(options),
        key_heads_(inputs[1].size(1) / options.head_size),
        query_(queries_of(inputs[0]).flatten(1, 2)),
        key_(keys_of(inputs[1])),
        value_(keys_of(inputs[2])),
        bias_(inputs[3]) {}

  void forward(const at::Tensor& output) const {
    const at::Tensor weights = weights_of(capped_scores());
    if (options_.dropout != 0) weights.mul_(dropout_factors(weights));
    store_queries(output, wide_bmm(weights, value_));
  }

  // Writes the chunk's rows of the query's gradient, and adds to the other three.
  void backward(const at::Tensor& output_gradient, const Tensors& gradients) const {
    const at::Tensor upstream = queries_of(output_gradient).flatten(1, 2);
    at::Tensor scores = capped_scores(), slopes;
    if (options_.softcap != 0) slopes = scores.div(options_.softcap).square_().neg_().add_(1);
    at::Tensor weights = weights_of(std::exchange(scores, {}));
    at::Tensor gradient = wide_bmm(upstream, value_.transpose(1, 2)), kept = weights;
    if (options_.dropout != 0) {
      kept = dropout_factors(weights);
      gradient.mul_(kept);
      kept.mul_(weights);
    }
    keys_of(gradients[2]).add_(wide_bmm(std::exchange(kept, {}).transpose(1, 2), upstream));

    gradient = at::_softmax_backward_data(gradient, weights, 2, weights.scalar_type());
    weights.reset();
    if (gradients[3].defined()) part_of_bias(gradients[3]).add_(by_head(gradient));
    if (slopes.defined()) gradient.mul_(std::exchange(slopes, {}));
    store_queries(gradients[0], wide_bmm(gradient, key_).mul_(options_.scale));
    keys_of(gradients[1]).add_(wide_bmm(gradient.transpose(1, 2), query_), options_.scale);
  }

 private:
  // Views the chunk's rows as [key heads, group, queries, head size].
  at::Tensor queries_of(const at::Tensor& rows) const {
    return rows.narrow(0, chunk_.query_row, chunk_.queries.size)
        .unflatten(1, {key_heads_, -1, options_.head_size})
        .permute({1, 2, 0, 3});
  }
  void store_queries(const at::Tensor& rows, const at::Tensor& values) const {
    queries_of(rows).copy_(values.unflatten(1, {-1, chunk_.queries.size}));
  }
  // Views the visible rows as [key heads, keys, head size].
  at::Tensor keys_of(const at::Tensor& rows) const {
    return rows.narrow(0, chunk_.key_row, chunk_.keys.size)
        .unflatten(1, {key_heads_, options_.head_size})
        .transpose(0, 1);
  }
  at::Tensor by_head(const at::Tensor& scores) const {
    return scores.view({-1, chunk_.queries.size, chunk_.keys.size});
  }
  at::Tensor part_of_bias(const at::Tensor& bias) const {
    return bias.narrow(1, chunk_.queries.start, chunk_.queries.size)
        .narrow(2, chunk_.keys.start, chunk_.keys.size);
  }

  at::Tensor capped_scores() const {
    const at::Tensor scores = wide_bmm(query_, key_.transpose(1, 2));
    const double cap = options_.softcap;
    return cap != 0 ? scores.mul_(options_.scale / cap).tanh_().mul_(cap)
                    : scores.mul_(options_.scale);
  }

  // Overwrites the scores.
  at::Tensor weights_of(const at::Tensor& scores) const {
    if (bias_.defined()) by_head(scores).add_(part_of_bias(bias_));
    if (options_.causal && chunk_.queries.size > 1) {
      const int64_t diagonal = chunk_.queries.start - chunk_.keys.start;
      at::Tensor seen =
          at::ones({chunk_.queries.size, chunk_.keys.size}, scores.options().dtype(at::kBool))
              .tril(diagonal);
      if (options_.window > 0) seen = seen.triu(diagonal - options_.window + 1);
      by_head(scores).masked_fill_(seen.logical_not(), -INFINITY);
    }
    // A bias may hide every key from a query, whose output is then zero, as in LibTorch.
    return bias_.defined() ? at::_safe_softmax(scores, 2) : scores.softmax(2);
  }

  // Returns 0 for each dropped weight, and the gain for the others.
  at::Tensor dropout_factors(const at::Tensor& weights) const {
    const rt_range heads{options_.first_head, by_head(weights).size(0)};
    return attention_uniforms(options_.dropout_keys.at(chunk_.segment), heads, chunk_.queries,
                              chunk_.keys)
        .ge_(options_.dropout)
        .to(weights.scalar_type())
        .mul_(1 / (1 - options_.dropout))
        .view(weights.sizes());
  }

  const QueryChunk& chunk_;
  const AttentionOptions& options_;
  int64_t key_heads_;
  at::Tensor query_, key_, value_, bias_;
};

}  // namespace

at::Tensor blockwise_attention(const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const AttentionOptions& given) {
  const Tensors inputs{query, key, value, given.bias};
  AttentionOptions options = given;
  options.bias.reset();  // The backward pass takes it from the saved tensors.
  const std::vector<QueryChunk> chunks = query_chunks(options, query.size(1) / options.head_size);
  const auto forward = [&] {
    const Tensors outputs = compute_or_replay([&] {
      const at::Tensor output = empty_as(query).zero_();
      for (const QueryChunk& chunk : chunks) ChunkAttention(chunk, inputs, options).forward(output);
      return Tensors{output};
    });
    return ForwardResult{outputs, inputs};
  };
  const auto backward = [chunks, options, trains_bias = needs_gradient(given.bias)](
                            const Tensors& saved, const Tensors& upstream) {
    const auto sum_for = [](const at::Tensor& input) {
      return at::zeros(input.sizes(), input.options().dtype(at::toOpMathType(input.scalar_type())));
    };
    // Autograd rounds each sum to its input's dtype.
    const Tensors gradients{empty_as(saved[0]).zero_(), sum_for(saved[1]), sum_for(saved[2]),
                            trains_bias ? sum_for(saved[3]) : at::Tensor()};
    const at::Tensor output_gradient = dense(upstream[0]);
    for (const QueryChunk& chunk : chunks)
      ChunkAttention(chunk, saved, options).backward(output_gradient, gradients);
    return gradients;
  };
  return differentiable(inputs, forward, backward)[0];
}

}  // namespace runtime

#include "layers/flash_attention.h"

#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "device/cuda.h"
#include "layers/fusing.h"

namespace runtime {
namespace {

constexpr int64_t kLargestHead = 256, kHeadMultiple = 8;
constexpr size_t kMostSegments = 65535;  // they are the second dimension of its grid

// The kernel gives each segment keys of its own, and lines a causal segment's last query up with
// its last key.
struct Packing {
  Packing(const AttentionOptions& options, int64_t key_count) {
    std::vector<int64_t> query_ends{0}, key_ends{0};
    bool keys_are_in_place = true;
    for (const kernels::AttentionSegment& segment : options.segments) {
      const int64_t keys = seen_keys(options, segment);
      keys_are_in_place = keys_are_in_place && segment.key_row == key_ends.back();
      query_ends.push_back(query_ends.back() + segment.query_count);
      key_ends.push_back(key_ends.back() + keys);
      longest_query = std::max(longest_query, segment.query_count);
      longest_key = std::max(longest_key, keys);
    }
    query_starts = to_device(host_tensor(query_ends).to(at::kInt));
    key_starts =
        query_ends == key_ends ? query_starts : to_device(host_tensor(key_ends).to(at::kInt));
    if (keys_are_in_place && key_ends.back() == key_count) return;
    std::vector<int64_t> rows;
    for (const kernels::AttentionSegment& segment : options.segments) {
      for (int64_t i = 0; i < seen_keys(options, segment); ++i) rows.push_back(segment.key_row + i);
    }
    key_rows = to_device(host_tensor(rows));
  }

  static int64_t seen_keys(const AttentionOptions& options,
                           const kernels::AttentionSegment& segment) {
    return options.causal ? segment.query_position + segment.query_count : segment.key_count;
  }

  at::Tensor query_starts, key_starts;  // int32 [segments + 1]
  at::Tensor key_rows;                  // undefined if the keys serve as they are
  int64_t longest_query = 0, longest_key = 0;
};

// [rows, heads * size] to [rows, heads, padded size]. Zeros change no score.
at::Tensor by_padded_head(const at::Tensor& rows, int64_t head_size) {
  const at::Tensor heads = dense(rows).unflatten(1, {-1, head_size});
  const int64_t padding = -head_size & (kHeadMultiple - 1);
  return padding == 0 ? heads : at::constant_pad_nd(heads, {0, padding});
}

at::Tensor without_padding(const at::Tensor& heads, int64_t head_size) {
  return (heads.size(2) == head_size ? heads : heads.narrow(2, 0, head_size)).flatten(1);
}

// Both passes make these copies afresh: were they kept, a strategy could not free gathered keys.
Tensors kernel_inputs(const Tensors& rows, const Packing& packing, int64_t head_size) {
  Tensors inputs{by_padded_head(rows[0], head_size)};
  for (const at::Tensor& keys : {rows[1], rows[2]}) {
    inputs.push_back(by_padded_head(
        packing.key_rows.defined() ? keys.index_select(0, packing.key_rows) : keys, head_size));
  }
  return inputs;
}

}  // namespace

bool fits_flash_attention(const at::Tensor& query, const AttentionOptions& options) {
  return device().fused_kernels && query.is_cuda() && cuda::has_bfloat16() &&
         (query.scalar_type() == at::kBFloat16 || query.scalar_type() == at::kHalf) &&
         options.head_size <= kLargestHead && !options.bias.defined() && query.size(0) > 0 &&
         options.segments.size() <= kMostSegments;
}

at::Tensor flash_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options) {
  const Packing packing(options, key.size(0));
  const int64_t head_size = options.head_size;
  const bool causal = options.causal;
  const double scale = options.scale;
  const auto left = options.window > 0 ? std::optional(options.window - 1) : std::nullopt;
  const auto right = options.window > 0 ? std::optional<int64_t>(0) : std::nullopt;

  const auto forward = [&] {
    Tensors saved{query, key, value};
    const Tensors results = costly([&] {
      const Tensors inputs = kernel_inputs(saved, packing, head_size);
      const auto [output, log_sums, random_state, unused, mask] = at::_flash_attention_forward(
          inputs[0], inputs[1], inputs[2], packing.query_starts, packing.key_starts,
          packing.longest_query, packing.longest_key, /*dropout_p=*/0, causal,
          /*return_debug_mask=*/false, scale, left, right);
      return Tensors{output, log_sums, random_state, unused};
    });
    saved.insert(saved.end(), results.begin(), results.end());
    return ForwardResult{{results[0]}, saved};
  };
  const auto backward = [=](const Tensors& saved, const Tensors& gradients) {
    const Tensors inputs = kernel_inputs(saved, packing, head_size);
    const auto [of_query, of_key, of_value] = at::_flash_attention_backward(
        dense(gradients[0]), inputs[0], inputs[1], inputs[2], saved[3], saved[4],
        packing.query_starts, packing.key_starts, packing.longest_query, packing.longest_key,
        /*dropout_p=*/0, causal, saved[5], saved[6], scale, left, right);
    Tensors results{without_padding(of_query, head_size)};
    for (const at::Tensor& heads : {of_key, of_value}) {
      const at::Tensor rows = without_padding(heads, head_size);
      results.push_back(packing.key_rows.defined()
                            ? empty_as(saved[1]).zero_().index_add_(0, packing.key_rows, rows)
                            : rows);
    }
    return results;
  };
  return without_padding(differentiable({query, key, value}, forward, backward)[0], head_size);
}

}  // namespace runtime

#include "ops/flash_attention.h"

#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include <bit>
#include <set>

#include "device/cuda.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

constexpr int64_t kMaxHeadSize = 256, kHeadMultiple = 8;
constexpr size_t kMaxSegments = 65535;  // they are the second dimension of its grid

// cuDNN compiles kernels for each shape, which is not worth it for little work.
constexpr int64_t kMinRowsForCudnn = 2048, kMinHeadSizeForCudnn = 64;
constexpr int64_t kMaxHeadSizeForCudnn = 128;  // the backward pass's limit on Blackwell
// Data whose lengths vary would otherwise compile kernels in every step.
constexpr size_t kMaxEqualShapes = 16;

int64_t seen_keys(const AttentionOptions& options, const kernels::AttentionSegment& segment) {
  return options.causal ? segment.query_position + segment.query_count : segment.key_count;
}

// The kernels give each segment separate keys, and line a causal segment's last query up with its
// last key.
struct Packing {
  Packing(const AttentionOptions& options, int64_t key_count, const AttentionKernel& kernel) {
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
    if (kernel.equal_length > 0) return;
    if (is_cudnn(kernel)) {
      upload_for_cudnn(query_ends, key_ends, kernel);
    } else {
      query_starts = to_device(host_tensor(query_ends).to(at::kInt));
      key_starts =
          query_ends == key_ends ? query_starts : to_device(host_tensor(key_ends).to(at::kInt));
    }
    if (keys_are_in_place && key_ends.back() == key_count) return;
    std::vector<int64_t> rows;
    for (const kernels::AttentionSegment& segment : options.segments) {
      for (int64_t i = 0; i < seen_keys(options, segment); ++i) rows.push_back(segment.key_row + i);
    }
    key_rows = to_device(host_tensor(rows));
  }

  // One copy carries all five arrays, each on a boundary of 16 bytes.
  void upload_for_cudnn(const std::vector<int64_t>& query_ends,
                        const std::vector<int64_t>& key_ends, const AttentionKernel& kernel) {
    const int64_t count = kernel.segments, pitch = count + 2;
    at::Tensor table = at::empty({4, pitch}, at::kLong);
    auto* offsets = table.data_ptr<int64_t>();
    auto* counts = table[3].view(at::kInt).data_ptr<int32_t>();
    const auto start = [](const std::vector<int64_t>& ends, int64_t segment) {
      return ends[std::min(segment, std::ssize(ends) - 1)];
    };
    for (int64_t i = 0; i < pitch; ++i) {
      offsets[i] = start(query_ends, i) * kernel.heads * kernel.head_size;
      offsets[pitch + i] = start(key_ends, i) * kernel.kv_heads * kernel.head_size;
      offsets[2 * pitch + i] = start(query_ends, i) * kernel.heads;
      if (i >= count) continue;
      counts[i] = static_cast<int32_t>(start(query_ends, i + 1) - start(query_ends, i));
      counts[count + i] = static_cast<int32_t>(start(key_ends, i + 1) - start(key_ends, i));
    }
    table = to_device(table);
    const at::Tensor both = table[3].view(at::kInt);
    for_cudnn = {table[0], table[1], table[2], both.narrow(0, 0, count),
                 both.narrow(0, count, count)};
  }

  at::Tensor query_starts, key_starts;  // int32 [segments + 1]
  cudnn::AttentionTensors for_cudnn;    // replaces those two for cuDNN
  at::Tensor key_rows;                  // undefined if the keys need no gather
  int64_t longest_query = 0, longest_key = 0;
};

Packing packing_of(const AttentionOptions& options, int64_t key_count, AttentionKernel kernel) {
  if (options.stream == nullptr) return {options, key_count, kernel};
  // Layers that differ only in these share their offsets.
  kernel.scale = 0;
  kernel.window = 0;
  using Key = std::tuple<std::vector<kernels::AttentionSegment>, int64_t, AttentionKernel>;
  using Packings = std::vector<std::pair<Key, Packing>>;
  static const char kName = 0;
  Packings& packings = options.stream->attached(&kName, [] { return Packings(); });
  const Key key{options.segments, key_count, kernel};
  const auto found = std::ranges::find_if(packings, [&](const auto& p) { return p.first == key; });
  if (found != packings.end()) return found->second;
  return packings.emplace_back(key, Packing(options, key_count, kernel)).second;
}

// Reshapes [rows, heads * size] to [rows, heads, padded size]. The zeros change no score.
at::Tensor by_padded_head(at::Tensor rows, const AttentionKernel& kernel) {
  const int64_t head_size = kernel.head_size;
  // LibTorch's operators take a range of a wider matrix's columns, if it is aligned.
  rows = with_dense_rows(rows);
  if (kernel.rows > 0 || !allow_wide_access(head_size, {rows})) rows = dense(rows);
  const at::Tensor heads = rows.unflatten(1, {-1, head_size});
  const int64_t padding = -head_size & (kHeadMultiple - 1);
  return padding == 0 ? heads : at::constant_pad_nd(heads, {0, padding});
}

at::Tensor without_padding(const at::Tensor& heads, int64_t head_size) {
  return (heads.size(2) == head_size ? heads : heads.narrow(2, 0, head_size)).flatten(1);
}

// Both passes redo these copies. If they were saved, a strategy could not free all-gathered keys.
Tensors kernel_inputs(const Tensors& rows, const Packing& packing, const AttentionKernel& kernel) {
  Tensors inputs{by_padded_head(rows[0], kernel)};
  for (const at::Tensor& keys : {rows[1], rows[2]}) {
    inputs.push_back(by_padded_head(
        packing.key_rows.defined() ? keys.index_select(0, packing.key_rows) : keys, kernel));
  }
  return inputs;
}

std::array<std::optional<int64_t>, 2> window_sides(const AttentionKernel& kernel) {
  if (kernel.window == 0) return {};
  return {kernel.window - 1, 0};
}

// These two view [rows, heads, size] as [samples, heads, length, size], and back.
at::Tensor by_sample(const at::Tensor& heads, const AttentionKernel& kernel) {
  return heads.unflatten(0, {-1, kernel.equal_length}).transpose(1, 2);
}
at::Tensor by_row(const at::Tensor& samples) {
  return samples.transpose(1, 2).flatten(0, 1).variable_data();
}

// All kernels return the output first, and then what their backward pass needs.
Tensors kernel_forward(const Tensors& inputs, const Packing& packing,
                       const AttentionKernel& kernel) {
  if (kernel.equal_length > 0) {
    const auto results = at::_scaled_dot_product_cudnn_attention(
        by_sample(inputs[0], kernel), by_sample(inputs[1], kernel), by_sample(inputs[2], kernel),
        /*attn_bias=*/std::nullopt, /*compute_log_sumexp=*/true, /*dropout_p=*/0, kernel.causal,
        /*return_debug_mask=*/false, kernel.scale);
    // The last two are the seed and the offset for dropout.
    return {by_row(std::get<0>(results)), std::get<1>(results), std::get<6>(results),
            std::get<7>(results)};
  }
  if (is_cudnn(kernel)) {
    cudnn::AttentionTensors tensors = packing.for_cudnn;
    std::tie(tensors.query, tensors.key, tensors.value) = std::tie(inputs[0], inputs[1], inputs[2]);
    tensors.output = empty_as(inputs[0]);
    tensors.log_sums = at::empty({inputs[0].size(0), kernel.heads}, device().options(at::kFloat));
    cudnn::attend(kernel, tensors);
    return {tensors.output, tensors.log_sums};
  }
  const auto [left, right] = window_sides(kernel);
  const auto [output, log_sums, random_state, unused, mask] = at::_flash_attention_forward(
      inputs[0], inputs[1], inputs[2], packing.query_starts, packing.key_starts,
      packing.longest_query, packing.longest_key, /*dropout_p=*/0, kernel.causal,
      /*return_debug_mask=*/false, kernel.scale, left, right);
  return {output, log_sums, random_state, unused};
}

Tensors kernel_backward(const Tensors& inputs, std::span<const at::Tensor> results,
                        const at::Tensor& upstream, const Packing& packing,
                        const AttentionKernel& kernel) {
  if (kernel.equal_length > 0) {
    const auto [of_query, of_key, of_value] = at::_scaled_dot_product_cudnn_attention_backward(
        by_sample(upstream, kernel), by_sample(inputs[0], kernel), by_sample(inputs[1], kernel),
        by_sample(inputs[2], kernel), by_sample(results[0], kernel), results[1], results[2],
        results[3], /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, kernel.equal_length,
        kernel.equal_length, /*dropout_p=*/0, kernel.causal, kernel.scale);
    return {by_row(of_query), by_row(of_key), by_row(of_value)};
  }
  if (is_cudnn(kernel)) {
    cudnn::AttentionTensors tensors = packing.for_cudnn;
    std::tie(tensors.query, tensors.key, tensors.value) = std::tie(inputs[0], inputs[1], inputs[2]);
    std::tie(tensors.output, tensors.log_sums) = std::tie(results[0], results[1]);
    tensors.output_gradient = upstream;
    Tensors gradients{tensors.query_gradient = empty_as(inputs[0]),
                      tensors.key_gradient = empty_as(inputs[1]),
                      tensors.value_gradient = empty_as(inputs[2])};
    cudnn::attend(kernel, tensors);
    return gradients;
  }
  const auto [left, right] = window_sides(kernel);
  const auto [query_gradient, key_gradient, value_gradient] = at::_flash_attention_backward(
      upstream, inputs[0], inputs[1], inputs[2], results[0], results[1], packing.query_starts,
      packing.key_starts, packing.longest_query, packing.longest_key, /*dropout_p=*/0,
      kernel.causal, results[2], results[3], kernel.scale, left, right);
  return {query_gradient, key_gradient, value_gradient};
}

// Rounds up to a power of two, so that few shapes are compiled. Large bounds grow in steps, to
// waste less memory.
int64_t rounded_bound(int64_t count, int64_t least) {
  constexpr int64_t kStep = 1 << 15;
  if (count > kStep) return (count + kStep - 1) / kStep * kStep;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(count, least))));
}

// Returns the length that all samples have, if each of their rows has a query; and else 0.
int64_t equal_length_of(const AttentionOptions& options, int64_t key_count) {
  const int64_t length = options.segments.front().query_count;
  int64_t row = 0;
  for (const kernels::AttentionSegment& segment : options.segments) {
    if (segment != kernels::AttentionSegment{row, length, 0, row, length}) return 0;
    row += length;
  }
  return row == key_count ? length : 0;
}

// A shape gets the same answer each time, as recomputation needs.
bool is_among_first_shapes(const AttentionKernel& kernel, int64_t rows) {
  static std::set<std::pair<AttentionKernel, int64_t>> shapes;
  if (shapes.size() < kMaxEqualShapes) shapes.emplace(kernel, rows);
  return shapes.contains({kernel, rows});
}

thread_local int cudnn_bans = 0;

}  // namespace

WithoutCudnn::WithoutCudnn() {
  ++cudnn_bans;
}

WithoutCudnn::~WithoutCudnn() {
  --cudnn_bans;
}

bool fits_flash_attention(const at::Tensor& query, const AttentionOptions& options) {
  return device().fused_kernels && query.is_cuda() && cuda::has_bfloat16() &&
         (query.scalar_type() == at::kBFloat16 || query.scalar_type() == at::kHalf) &&
         options.head_size <= kMaxHeadSize && !options.bias.defined() && query.size(0) > 0 &&
         options.segments.size() <= kMaxSegments;
}

AttentionKernel choose_attention_kernel(const at::Tensor& query, const at::Tensor& key,
                                        const AttentionOptions& options) {
  const AttentionKernel flash{query.scalar_type(),
                              query.size(1) / options.head_size,
                              key.size(1) / options.head_size,
                              options.head_size,
                              options.scale,
                              options.causal,
                              options.window};
  if (!device().cudnn_for_equal_lengths || cudnn_bans > 0) return flash;
  const int generation = cuda::compute_capability() / 10;
  // Unless the head size is a multiple of 16, cuDNN's workspace would be that of padded segments.
  if ((generation != 9 && generation != 10) || query.size(0) < kMinRowsForCudnn ||
      options.head_size < kMinHeadSizeForCudnn || options.head_size > kMaxHeadSizeForCudnn ||
      options.head_size % 16 != 0)
    return flash;
  AttentionKernel kernel = flash;
  kernel.equal_length = options.window == 0 ? equal_length_of(options, key.size(0)) : 0;
  if (kernel.equal_length > 1 && is_among_first_shapes(kernel, query.size(0))) return kernel;
  if (!device().cudnn_for_packed_rows) return flash;
  kernel.equal_length = 0;
  int64_t keys = 0;
  for (const kernels::AttentionSegment& segment : options.segments) {
    if (segment.query_count == 0) return flash;
    keys += seen_keys(options, segment);
  }
  kernel.segments = rounded_bound(std::ssize(options.segments), 32);
  kernel.rows = rounded_bound(std::max(query.size(0), keys), kMinRowsForCudnn);
  return kernel;
}

at::Tensor flash_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options, const AttentionKernel& kernel) {
  const Packing packing = packing_of(options, key.size(0), kernel);
  const int64_t head_size = options.head_size;

  const auto forward = [&] {
    Tensors saved{query, key, value};
    const Tensors results = compute_or_replay(
        [&] { return kernel_forward(kernel_inputs(saved, packing, kernel), packing, kernel); });
    saved.insert(saved.end(), results.begin(), results.end());
    return ForwardResult{{results[0]}, saved};
  };
  const auto backward = [=](const Tensors& saved, const Tensors& gradients) {
    Tensors results =
        kernel_backward(kernel_inputs(saved, packing, kernel), std::span(saved).subspan(3),
                        dense(gradients[0]), packing, kernel);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = without_padding(results[i], head_size);
      if (i > 0 && packing.key_rows.defined())
        results[i] = empty_as(saved[i]).zero_().index_add_(0, packing.key_rows, results[i]);
    }
    return results;
  };
  return without_padding(differentiable({query, key, value}, forward, backward)[0], head_size);
}

int64_t flash_attention_workspace_bytes(const at::Tensor& query, const AttentionOptions& options) {
  // FlashAttention-2 pads each segment by a block of rows. To be deterministic, it keeps as many
  // copies as it takes to give every multiprocessor a head.
  constexpr int64_t kBlockRows = 128, kMultiprocessors = 132;  // of an H100
  const int64_t heads = query.size(1) / options.head_size,
                segments = std::max<int64_t>(std::ssize(options.segments), 1);
  const int64_t copies = device().is_deterministic
                             ? (kMultiprocessors + segments * heads - 1) / (segments * heads)
                             : 1;
  const int64_t head_size = (options.head_size + 31) / 32 * 32;
  return copies * (query.size(0) + kBlockRows * segments) * heads * head_size * 4;
}

}  // namespace runtime

#include "layers/cudnn_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>

#include "device/cuda.h"
#include "layers/fusing.h"

namespace runtime {
namespace {

// From this version on, PyTorch itself prefers cuDNN on Hopper.
constexpr int64_t kFirstVersion = 91501;
constexpr int64_t kLargestHead = 128, kHeadMultiple = 8, kShortestSample = 129;

// [samples, heads, length, size] to [rows, heads * size]. cuDNN lays its results out like its
// inputs, so this copies nothing.
at::Tensor as_rows(const at::Tensor& by_head) {
  return by_head.transpose(1, 2).flatten(2).flatten(0, 1);
}

}  // namespace

bool fits_cudnn_attention(const at::Tensor& query, const at::Tensor& key,
                          const AttentionOptions& options) {
  const int64_t length = options.segments.front().query_count;
  const auto is_whole = [&](const kernels::AttentionSegment& segment) {
    return segment.query_count == length && segment.key_count == length &&
           segment.key_row == segment.query_row;
  };
  return options.segments.size() > 1 && std::ranges::all_of(options.segments, is_whole) &&
         length >= kShortestSample && query.sizes() == key.sizes() && options.window == 0 &&
         options.head_size <= kLargestHead && options.head_size % kHeadMultiple == 0 &&
         cuda::is_hopper() && at::Context::hasCuDNN() &&
         at::Context::versionCuDNN() >= kFirstVersion &&
         !at::globalContext().deterministicAlgorithms();
}

at::Tensor cudnn_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options) {
  const int64_t samples = std::ssize(options.segments), length = query.size(0) / samples;
  const auto by_head = [=, size = options.head_size](const at::Tensor& rows) {
    return dense(rows).view({samples, length, -1, size}).transpose(1, 2);
  };
  const auto forward = [&] {
    Tensors saved{dense(query), dense(key), dense(value)};
    const Tensors results = costly([&] {
      const auto all = at::_scaled_dot_product_cudnn_attention(
          by_head(saved[0]), by_head(saved[1]), by_head(saved[2]), /*attn_bias=*/std::nullopt,
          /*compute_log_sumexp=*/true, /*dropout_p=*/0, options.causal,
          /*return_debug_mask=*/false, options.scale);
      // The output, the log-sums, and the seed and offset of a dropout that is not there.
      return Tensors{as_rows(std::get<0>(all)), std::get<1>(all), std::get<6>(all),
                     std::get<7>(all)};
    });
    saved.insert(saved.end(), results.begin(), results.end());
    return ForwardResult{{results[0]}, saved};
  };
  const auto backward = [=, causal = options.causal, scale = options.scale](
                            const Tensors& saved, const Tensors& gradients) {
    const auto [of_query, of_key, of_value] = at::_scaled_dot_product_cudnn_attention_backward(
        by_head(gradients[0]), by_head(saved[0]), by_head(saved[1]), by_head(saved[2]),
        by_head(saved[3]), saved[4], saved[5], saved[6], /*attn_bias=*/{}, /*cum_seq_q=*/{},
        /*cum_seq_k=*/{}, length, length, /*dropout_p=*/0, causal, scale);
    return Tensors{as_rows(of_query), as_rows(of_key), as_rows(of_value)};
  };
  return differentiable({query, key, value}, forward, backward)[0];
}

}  // namespace runtime

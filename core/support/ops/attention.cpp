#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <atomic>
#include <map>
#include <numeric>
#include <set>

#include "device/dry.h"
#include "ops/attention_self_test.h"
#include "ops/blockwise_attention.h"
#include "ops/flash_attention.h"
#include "ops/fusing.h"

namespace runtime {
namespace {

using kernels::AttentionSegment;

// Reshapes [rows, heads * size] to [1, heads, rows, size].
at::Tensor by_head(const at::Tensor& rows, int64_t head_size) {
  return rows.unflatten(1, {-1, head_size}).transpose(0, 1).unsqueeze(0);
}

// Maps each segment's first row to its rows, arranged by head. One split produces them all, since
// the backward pass of each narrow() would fill a whole tensor.
std::map<int64_t, at::Tensor> split_segments(const at::Tensor& rows,
                                             const AttentionOptions& options,
                                             int64_t AttentionSegment::* first,
                                             int64_t AttentionSegment::* count) {
  std::set<int64_t> cuts{0, rows.size(0)};
  for (const AttentionSegment& segment : options.segments)
    cuts.insert({segment.*first, segment.*first + segment.*count});
  std::vector<int64_t> sizes(cuts.size());
  std::adjacent_difference(cuts.begin(), cuts.end(), sizes.begin());
  std::map<int64_t, at::Tensor> parts;
  auto cut = cuts.begin();
  for (const at::Tensor& part : rows.split_with_sizes(sizes)) {
    if (part.size(0) > 0) parts[*cut++] = by_head(part, options.head_size);
  }
  return parts;
}

// On meta tensors, LibTorch would save all the scores. This saves only what its real kernels save.
at::Tensor dry_segment(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                       const at::Tensor& mask) {
  const auto forward = [&] {
    const at::Tensor output = empty_as(query);
    return ForwardResult{
        {output}, {query, key, value, output, mask.defined() ? mask.to(query.dtype()) : mask}};
  };
  return differentiable(
      {query, key, value}, forward, [](const Tensors& saved, const Tensors& /*gradients*/) {
        return Tensors{empty_as(saved[0]), empty_as(saved[1]), empty_as(saved[2])};
      })[0];
}

at::Tensor reference_segment(const at::Tensor& query, at::Tensor key, at::Tensor value,
                             const AttentionOptions& options, const AttentionSegment& segment) {
  // In fp32 or with a mask, no fused GPU kernel takes grouped keys, and LibTorch would keep all the
  // scores.
  if (const int64_t group = query.size(1) / key.size(1);
      group > 1 && !device().cpu_computes(query)) {
    for (at::Tensor* heads : {&key, &value})
      *heads = heads->unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2).contiguous();
  }
  at::Tensor mask;
  if (options.bias.defined()) {
    mask = options.bias.narrow(1, segment.query_position, segment.query_count)
               .narrow(2, 0, segment.key_count)
               .to(query.dtype());
  }
  const bool plain_causal =
      options.causal && options.window == 0 && segment.query_position == 0 && !mask.defined();
  if (options.causal && !plain_causal) {
    at::Tensor seen =
        at::ones({segment.query_count, segment.key_count}, query.options().dtype(at::kBool))
            .tril(segment.query_position);
    if (options.window > 0) seen = seen.triu(segment.query_position - options.window + 1);
    mask = mask.defined() ? mask.masked_fill(seen.logical_not(), -INFINITY) : seen;
  }
  if (device().is_dry()) return dry_segment(query, key, value, mask);
  return at::scaled_dot_product_attention(
      query, key, value, mask.defined() ? std::optional(mask) : std::nullopt, 0, plain_causal,
      options.scale, /*enable_gqa=*/query.size(1) != key.size(1));
}

// `tensors` is {query, key, value, output, log_sums}.
kernels::AttentionProblem problem_of(const Tensors& tensors, const AttentionOptions& options) {
  return {tensors[0].size(1) / options.head_size,
          tensors[1].size(1) / options.head_size,
          options.head_size,
          static_cast<float>(options.scale),
          options.causal,
          options.window,
          floats(tensors[0]),
          floats(tensors[1]),
          floats(tensors[2]),
          floats(tensors[3]),
          floats(tensors[4])};
}

// There is one task per sample and key head, since those add to the same key gradients. Samples
// differ in length, so threads take tasks dynamically.
template <typename Body>
void for_each_head(const std::vector<AttentionSegment>& segments, int64_t kv_heads,
                   const Body& body) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < segments.size(); ++i) {
    if (i == 0 || segments[i].key_row != segments[i - 1].key_row) starts.push_back(i);
  }
  const int64_t tasks = std::ssize(starts) * kv_heads;
  starts.push_back(segments.size());
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, tasks, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t task = next++; task < tasks; task = next++) {
      for (size_t i = starts[task / kv_heads]; i < starts[task / kv_heads + 1]; ++i) {
        body(segments[i], task % kv_heads);
      }
    }
  });
}

Tensors attention_backward(const AttentionOptions& options, const Tensors& saved,
                           const Tensors& gradients) {
  const at::Tensor upstream = dense(gradients[0]);
  Tensors results{empty_as(saved[0]), empty_as(saved[1]).zero_(), empty_as(saved[2]).zero_()};
  if (device().is_dry() && device().is_gpu)
    at::empty({flash_attention_workspace_bytes(saved[0], options)}, device().options(at::kByte));
  if (device().is_dry()) return results;
  const kernels::AttentionProblem problem = problem_of(saved, options);
  const kernels::AttentionGradients targets{floats(upstream), floats(results[0]),
                                            floats(results[1]), floats(results[2])};
  for_each_head(options.segments, problem.kv_heads, [&](const auto& segment, int64_t head) {
    kernels::attention_backward(problem, segment, head, targets);
  });
  return results;
}

// Returns the query unchanged, and counts the FLOPs of both passes for a dry run.
at::Tensor counting_flops(const at::Tensor& query, const AttentionOptions& options) {
  double pairs = 0;
  for (const auto& [row, count, position, key_row, key_count] : options.segments) {
    int64_t keys = options.causal ? position + (count + 1) / 2 : key_count;
    if (options.window > 0) keys = std::min(keys, options.window);
    pairs += static_cast<double>(count * keys);
  }
  // The forward pass has two matmuls, and the backward pass five.
  const double matmul = 2 * pairs * static_cast<double>(query.size(1));
  compute_or_replay([&] {
    dry::add_flops(2 * matmul);
    return Tensors();
  });
  return differentiable(
      {query}, [&] { return ForwardResult{{query.detach()}}; },
      [matmul](const Tensors& /*saved*/, const Tensors& gradients) {
        dry::add_flops(5 * matmul);
        return gradients;
      })[0];
}

}  // namespace

at::Tensor reference_attention(const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const AttentionOptions& options) {
  // The output depends on all three inputs even with no rows, so that every rank has the same
  // backward pass.
  Tensors outputs{query.narrow(0, 0, 0).add(key.narrow(0, 0, 0).add(value.narrow(0, 0, 0)).sum())};
  const auto queries =
      split_segments(query, options, &AttentionSegment::query_row, &AttentionSegment::query_count);
  const auto keys =
      split_segments(key, options, &AttentionSegment::key_row, &AttentionSegment::key_count);
  const auto values =
      split_segments(value, options, &AttentionSegment::key_row, &AttentionSegment::key_count);
  for (const AttentionSegment& segment : options.segments) {
    if (segment.query_count == 0) continue;
    outputs.push_back(reference_segment(queries.at(segment.query_row), keys.at(segment.key_row),
                                        values.at(segment.key_row), options, segment)
                          .squeeze(0)
                          .transpose(0, 1)
                          .flatten(1));
  }
  return at::cat(outputs);
}

void check_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options) {
  expect_shape(query, {-1, -1}, "attention: the query");
  expect_shape(key, {-1, -1}, "attention: the key");
  expect_shape(value, key.sizes(), "attention: the value");
  if (options.head_size < 1 || key.size(1) == 0 || key.size(1) % options.head_size != 0 ||
      query.size(1) == 0 || query.size(1) % key.size(1) != 0) {
    fail(
        "attention: got widths {} (query) and {} (key) with head size {}, expected whole heads, "
        "and the same number of query heads for each key head",
        query.size(1), key.size(1), options.head_size);
  }
  if (options.window < 0 || (options.window > 0 && !options.causal)) {
    fail("attention: got a window of {}, expected 0, or a positive one with causal",
         options.window);
  }
}

at::Tensor attention(const at::Tensor& given_query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options) {
  if (needs_blockwise_attention(options))
    return blockwise_attention(given_query, key, value, options);
  const at::Tensor query = device().is_dry() ? counting_flops(given_query, options) : given_query;
  if (fits_flash_attention(query, options)) {
    const AttentionKernel kernel = choose_attention_kernel(query, key, options);
    self_test_once(kernel);
    return flash_attention(query, key, value, options, kernel);
  }
  // The flash kernel saves the same tensors as the CPU kernel, so a dry run uses the latter as its
  // model.
  const bool models_flash =
      device().is_dry() && device().uses_cuda_kernels() && query.element_size() == 2;
  if (!(fusable({query, key, value}) || models_flash) || options.bias.defined())
    return reference_attention(query, key, value, options);
  const auto forward = [&] {
    Tensors saved{dense(query), dense(key), dense(value)};
    const Tensors results = compute_or_replay([&] {
      const Tensors all{
          saved[0], saved[1], saved[2], empty_as(query),
          at::empty({query.size(0), query.size(1) / options.head_size}, query.options())};
      if (device().is_dry()) return Tensors{all[3], all[4]};
      const kernels::AttentionProblem problem = problem_of(all, options);
      for_each_head(options.segments, problem.kv_heads, [&](const auto& segment, int64_t head) {
        kernels::attention_forward(problem, segment, head);
      });
      return Tensors{all[3], all[4]};
    });
    saved.insert(saved.end(), results.begin(), results.end());
    return ForwardResult{{results[0]}, saved};
  };
  return differentiable({query, key, value}, forward,
                        std::bind_front(attention_backward, options))[0];
}

}  // namespace runtime

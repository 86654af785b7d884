// Stands in for core/support/device/cudnn.cpp. The real kernels trust their arguments, and read or
// write past the end where these rules are broken.
#include "device/cudnn.h"

#include <c10/core/GradMode.h>

#include "gpus.h"
#include "ops/attention_self_test.h"
#include "ops/differentiable.h"
#include "rules.h"
#include "steps.h"
#include "tensors.h"

namespace runtime::sim {
namespace {

constexpr std::string_view kName = "cuDNN's attention";

void require(bool holds, std::string_view expected) {
  if (!holds) violate(Rule::kRejectedArguments, "{}: expected {}", kName, expected);
}

// Notes the use of a tensor, and gives its bytes as a CPU tensor.
class Launch {
 public:
  at::Tensor view(const at::Tensor& tensor, c10::ScalarType type, bool writes = false) const {
    require(tensor.is_cuda() && tensor.scalar_type() == type && tensor.is_contiguous() &&
                reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0,
            fmt::format("a dense {} tensor on the GPU, aligned to 16 bytes, but got {}",
                        c10::toString(type), describe(tensor)));
    use_tensor(tensor, {kName, tick_, writes});
    counts().bytes[kName] += static_cast<int64_t>(tensor.nbytes());
    return host_view(tensor);
  }

 private:
  Tick tick_ = enqueue(current_stream());
};

std::vector<kernels::AttentionSegment> segments_of(const cudnn::AttentionShape& shape,
                                                   const cudnn::AttentionTensors& t,
                                                   const Launch& launch) {
  const auto offsets = [&](const at::Tensor& tensor) {
    require(tensor.numel() > shape.segments, "an offset for each segment, and one more");
    return launch.view(tensor, at::kLong).const_data_ptr<int64_t>();
  };
  const auto lengths = [&](const at::Tensor& tensor) {
    require(tensor.numel() >= shape.segments, "a count for each segment");
    return launch.view(tensor, at::kInt).const_data_ptr<int32_t>();
  };
  const int64_t *queries = offsets(t.query_offsets), *keys = offsets(t.key_offsets),
                *log_sums = offsets(t.log_sum_offsets);
  const int32_t *query_counts = lengths(t.query_counts), *key_counts = lengths(t.key_counts);
  std::vector<kernels::AttentionSegment> segments;
  int64_t query = 0, key = 0;
  for (int64_t i = 0; i <= shape.segments; ++i) {
    require(queries[i] == query * shape.heads * shape.head_size &&
                keys[i] == key * shape.kv_heads * shape.head_size &&
                log_sums[i] == query * shape.heads,
            "offsets, in elements, that put each segment right after the one before");
    if (i == shape.segments || (query_counts[i] == 0 && key_counts[i] == 0)) continue;
    const int64_t position = shape.causal ? key_counts[i] - query_counts[i] : 0;
    require(query_counts[i] > 0 && key_counts[i] > 0 && position >= 0, "a key for each query");
    segments.push_back({query, query_counts[i], position, key, key_counts[i]});
    query += query_counts[i];
    key += key_counts[i];
  }
  require(query == t.query.size(0) && key == t.key.size(0) && std::max(query, key) <= shape.rows,
          "segments that cover all rows, and no more rows than the shape's bound");
  return segments;
}

}  // namespace
}  // namespace runtime::sim

void runtime::cudnn::attend(const AttentionShape& shape, const AttentionTensors& tensors) {
  sim::require(sim::gpus().capability >= 90 && shape.head_size % 8 == 0 && shape.head_size <= 128,
               "compute capability 9.0, and heads of a multiple of 8 up to 128");
  const sim::Launch launch;
  const bool is_backward = tensors.output_gradient.defined();
  ++sim::counts().launches[sim::kName];
  const double scale = shape.scale * (sim::is_broken(sim::kName) ? 1.2 : 1);
  const AttentionOptions options{shape.head_size, scale, shape.causal,
                                 shape.window,    {},    sim::segments_of(shape, tensors, launch)};
  const auto exact = [&](const at::Tensor& heads) {
    return launch.view(heads, shape.type).flatten(1).to(at::kFloat);
  };
  const auto write = [&](const at::Tensor& heads, const at::Tensor& rows) {
    launch.view(heads, shape.type, /*writes=*/true).flatten(1).copy_(rows.detach());
  };
  const Tensors inputs{exact(tensors.query), exact(tensors.key), exact(tensors.value)};
  const at::AutoGradMode with_autograd(is_backward);
  for (const at::Tensor& input : inputs) input.requires_grad_(is_backward);
  const at::Tensor output = reference_attention(inputs[0], inputs[1], inputs[2], options);

  // Only the backward pass reads the log-sums, so here they just mark the forward pass's output.
  const at::Tensor log_sums = launch.view(tensors.log_sums, at::kFloat, /*writes=*/!is_backward);
  if (!is_backward) write(tensors.output, output);
  const at::Tensor mark = launch.view(tensors.output, shape.type).select(2, 0).to(at::kFloat);
  if (!is_backward) {
    log_sums.copy_(mark);
    return;
  }
  sim::require(log_sums.view(at::kInt).equal(mark.view(at::kInt)),
               "the output and the log-sums of one forward pass");
  run_backward({output}, {exact(tensors.output_gradient)});
  write(tensors.query_gradient, inputs[0].grad());
  write(tensors.key_gradient, inputs[1].grad());
  write(tensors.value_gradient, inputs[2].grad());
}

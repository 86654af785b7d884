#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>

#include "layers/fusing.h"

namespace runtime {
namespace {

// Logits exist for only so many elements at a time, and are computed again in the backward pass.
constexpr int64_t kLogitsPerChunk = 1 << 24;

struct Chunk {
  at::Tensor rows, labels;
};

std::vector<Chunk> labelled_chunks(const at::Tensor& labels, int64_t vocabulary) {
  const at::Tensor rows = labels.ne(RT_IGNORED_LABEL).nonzero().squeeze(1);
  if (rows.numel() == 0) return {};
  const at::Tensor kept = labels.index_select(0, rows);
  const int64_t lowest = kept.min().item<int64_t>(), highest = kept.max().item<int64_t>();
  if (lowest < 0 || highest >= vocabulary) {
    fail("linear_cross_entropy: got the label {}, expected 0 to {}, or {}",
         lowest < 0 ? lowest : highest, vocabulary - 1, RT_IGNORED_LABEL);
  }
  const int64_t size = std::max<int64_t>(1, kLogitsPerChunk / vocabulary);
  const Tensors row_parts = to_device(rows).split(size), label_parts = to_device(kept).split(size);
  std::vector<Chunk> chunks;
  chunks.reserve(row_parts.size());
  for (size_t i = 0; i < row_parts.size(); ++i) chunks.push_back({row_parts[i], label_parts[i]});
  return chunks;
}

at::Tensor log_sum_exp(const at::Tensor& logits) {
  if (!fusable({logits})) return logits.logsumexp(1);
  const int64_t width = logits.size(1);
  at::Tensor sums = at::empty({logits.size(0)}, logits.options());
  in_parallel(logits.size(0), width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      *floats(sums, row) = kernels::log_sum_exp(floats(logits, row * width), width);
    }
  });
  return sums;
}

// logits = softmax(logits) * factors, row by row.
void scaled_softmax(const at::Tensor& logits, const at::Tensor& sums, const at::Tensor& factors) {
  if (!fusable({logits})) {
    logits.sub_(sums.unsqueeze(1)).exp_().mul_(factors.unsqueeze(1));
    return;
  }
  const int64_t width = logits.size(1);
  in_parallel(logits.size(0), width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      kernels::scaled_softmax(floats(logits, row * width), width, *floats(sums, row),
                              *floats(factors, row));
    }
  });
}

}  // namespace

at::Tensor linear_cross_entropy(const at::Tensor& input, const Projection& head,
                                const at::Tensor& labels) {
  const at::Tensor &weight = head.weight.value, &bias = head.bias.value;
  expect_shape(input, {labels.size(0), -1}, "linear_cross_entropy: the input");
  expect_shape(weight, {-1, input.size(1)}, "linear_cross_entropy: the weight");
  if (!device().fused_kernels) {
    return at::cross_entropy_loss(at::linear(input, weight, bias).to(at::kFloat), to_device(labels),
                                  {}, at::Reduction::None, RT_IGNORED_LABEL);
  }

  const std::vector<Chunk> chunks = labelled_chunks(labels, weight.size(0));
  const auto forward = [&] {
    const at::Tensor losses = at::zeros({input.size(0)}, input.options().dtype(at::kFloat));
    const at::Tensor log_sums = empty_as(losses);
    for (const auto& [rows, wanted] : chunks) {
      const at::Tensor logits =
          at::linear(input.index_select(0, rows), weight, bias).to(at::kFloat);
      const at::Tensor sums = log_sum_exp(logits);
      log_sums.index_copy_(0, rows, sums);
      losses.index_copy_(0, rows, sums.sub(logits.gather(1, wanted.unsqueeze(1)).squeeze(1)));
    }
    return ForwardResult{{losses}, {input, weight, bias, log_sums}};
  };
  const auto backward = [chunks, target = ProjectionGradients(head)](
                            const Tensors& saved, const Tensors& gradients) mutable {
    const at::Tensor result = empty_as(saved[0]).zero_();
    for (const auto& [rows, wanted] : chunks) {
      const at::Tensor x = saved[0].index_select(0, rows);
      const at::Tensor factors = gradients[0].index_select(0, rows);
      at::Tensor slopes = at::linear(x, saved[1], saved[2]).to(at::kFloat);
      scaled_softmax(slopes, saved[3].index_select(0, rows), factors);
      slopes =
          slopes.scatter_add_(1, wanted.unsqueeze(1), factors.neg().unsqueeze(1)).to(x.dtype());
      result.index_copy_(0, rows, slopes.mm(saved[1]));
      target.add(x, slopes);
    }
    return Tensors{result, target.weight(), target.bias()};
  };
  return differentiable({input, weight, bias}, forward, backward)[0];
}

}  // namespace runtime

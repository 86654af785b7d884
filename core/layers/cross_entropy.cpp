
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "layers/fusing.h"

namespace runtime {
namespace {

// Logits exist for only so many elements at a time, and are computed again in the backward pass.
constexpr int64_t kLogitsPerChunk = 1 << 24;

struct Chunk {
  at::Tensor rows;
  at::Tensor columns, in_head;  // [rows, 1]: the label's logit, and whether it really is
};

Chunk chunk_of(const at::Tensor& rows, const at::Tensor& ids, int64_t vocabulary) {
  const at::Tensor columns = ids.clamp(0, vocabulary - 1);
  return {to_device(rows), to_device(columns.unsqueeze(1)),
          to_device(columns.eq(ids).unsqueeze(1))};
}

at::Tensor label_logits(const at::Tensor& logits, const Chunk& chunk) {
  return logits.gather(1, chunk.columns).mul(chunk.in_head).squeeze(1);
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

at::Tensor cross_entropy_parts(const at::Tensor& input, const Projection& head,
                               const at::Tensor& labels, int64_t first_id) {
  const at::Tensor &weight = head.weight.value, &bias = head.bias.value;
  expect_shape(input, {labels.size(0), -1}, "linear_cross_entropy: the input");
  expect_shape(weight, {-1, input.size(1)}, "linear_cross_entropy: the weight");
  expect_shape(bias, {weight.size(0)}, "linear_cross_entropy: the bias");
  const at::Tensor labelled = labels.ne(RT_IGNORED_LABEL), ids = labels.sub(first_id);
  const int64_t vocabulary = weight.size(0);
  if (!device().fused_kernels) {
    const at::Tensor logits = at::linear(input, weight, bias).to(at::kFloat);
    const Chunk all = chunk_of(labelled, ids, vocabulary);
    return at::stack({logits.logsumexp(1), label_logits(logits, all)}, 1)
        .mul(all.rows.unsqueeze(1));
  }

  std::vector<Chunk> chunks;
  for (const at::Tensor& rows :
       labelled.nonzero().squeeze(1).split(std::max<int64_t>(1, kLogitsPerChunk / vocabulary))) {
    chunks.push_back(chunk_of(rows, ids.index_select(0, rows), vocabulary));
  }
  const auto forward = [&] {
    const at::Tensor parts = at::zeros({input.size(0), 2}, input.options().dtype(at::kFloat));
    for (const Chunk& chunk : chunks) {
      const at::Tensor logits =
          at::linear(input.index_select(0, chunk.rows), weight, bias).to(at::kFloat);
      parts.index_copy_(0, chunk.rows,
                        at::stack({log_sum_exp(logits), label_logits(logits, chunk)}, 1));
    }
    return ForwardResult{{parts}, {input, weight, bias, parts}};
  };
  const auto backward = [chunks, target = ProjectionGradients(head)](
                            const Tensors& saved, const Tensors& gradients) mutable {
    const at::Tensor result = empty_as(saved[0]).zero_();
    for (const auto& [rows, columns, in_head] : chunks) {
      const at::Tensor x = saved[0].index_select(0, rows),
                       upstream = gradients[0].index_select(0, rows);
      at::Tensor slopes = at::linear(x, saved[1], saved[2]).to(at::kFloat);
      scaled_softmax(slopes, saved[3].select(1, 0).index_select(0, rows),
                     upstream.select(1, 0).contiguous());
      slopes = slopes.scatter_add_(1, columns, upstream.narrow(1, 1, 1).mul(in_head)).to(x.dtype());
      result.index_copy_(0, rows, slopes.mm(saved[1]));
      target.add(x, slopes);
    }
    return Tensors{result, target.weight(), target.bias()};
  };
  return differentiable({input, weight, bias}, forward, backward)[0];
}

}  // namespace runtime

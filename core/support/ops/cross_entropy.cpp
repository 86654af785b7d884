#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <ranges>

#include "kernels/cuda/softmax.h"
#include "ops/cuda_kernels.h"
#include "ops/matmul.h"

namespace runtime {
namespace {

// Logits are computed for this many rows at a time. A GPU needs many rows for its speed. Capped
// logits are in fp32 and have their slopes beside them, so their chunks are half as large.
int64_t rows_per_chunk(int64_t vocabulary, double softcap) {
  constexpr int64_t kTileRows = 128;
  const int64_t rows = (device().is_gpu ? 1 << 28 : 1 << 24) / (softcap != 0 ? 2 : 1) / vocabulary;
  return std::max<int64_t>(rows > kTileRows ? rows / kTileRows * kTileRows : rows, 1);
}

struct Chunk {
  at::Tensor rows;
  at::Tensor columns, in_head;  // [rows, 1]: the label's column, and whether this head has it
};

// One copy takes all three to the device.
Chunk chunk_of(const at::Tensor& rows, const at::Tensor& ids, int64_t vocabulary) {
  const at::Tensor columns = ids.clamp(0, vocabulary - 1);
  const at::Tensor all = to_device(at::stack({rows, columns, columns.eq(ids).to(at::kLong)}));
  return {all[0], all[1].unsqueeze(1), all[2].unsqueeze(1)};
}

// Cuts the rows that have a label into chunks.
std::vector<Chunk> chunks_of(const at::Tensor& labels, int64_t first_id, int64_t vocabulary,
                             double softcap) {
  const at::Tensor rows = labels.ne(RT_IGNORED_LABEL).nonzero().squeeze(1);
  const Chunk all = chunk_of(rows, labels.index_select(0, rows).sub(first_id), vocabulary);
  std::vector<Chunk> chunks;
  const int64_t step = rows_per_chunk(vocabulary, softcap);
  for (int64_t first = 0; first < std::max<int64_t>(rows.numel(), 1); first += step) {
    const auto part = [&](const at::Tensor& t) { return t.slice(0, first, first + step); };
    chunks.push_back({part(all.rows), part(all.columns), part(all.in_head)});
  }
  return chunks;
}

void check_shapes(const at::Tensor& input, const Projection& head, const at::Tensor& labels) {
  const at::Tensor& weight = head.weight.value;
  expect_shape(input, {labels.size(0), -1}, "linear_cross_entropy: the input");
  expect_shape(weight, {-1, input.size(1)}, "linear_cross_entropy: the weight");
  expect_shape(head.bias.value, {weight.size(0)}, "linear_cross_entropy: the bias");
}

// The cap is computed in fp32, since 16 bits would leave little of its slope near the limits.
at::Tensor logits_of(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double softcap) {
  const at::Tensor logits = matmul(x, weight.t(), bias);
  return softcap != 0 ? logits.to(at::kFloat).div_(softcap).tanh_().mul_(softcap) : logits;
}

at::Tensor label_logits(const at::Tensor& logits, const Chunk& chunk) {
  return logits.gather(1, chunk.columns).to(at::kFloat).mul(chunk.in_head).squeeze(1);
}

at::Tensor log_sum_exp(const at::Tensor& logits) {
  const int64_t rows = logits.size(0), width = logits.size(1);
  if (fusable_in_cuda({logits})) {
    const int64_t parts = (width + cuda::LogSumExp::kPart - 1) / cuda::LogSumExp::kPart;
    const at::Tensor sums = at::empty({rows, parts}, logits.options().dtype(at::kFloat));
    launch_on(cuda::LogSumExp{rows, width, parts, address(logits), floats(sums)}, width, {logits});
    return parts == 1 ? sums.squeeze(1) : sums.logsumexp(1);
  }
  const at::Tensor exact = logits.to(at::kFloat), sums = exact.new_empty({rows});
  in_parallel(rows, width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      *floats(sums, row) = kernels::log_sum_exp(floats(exact, row * width), width);
    }
  });
  return sums;
}

// Returns the gradient of the logits, and may overwrite them. `upstream` is [rows, 2], like the
// result of cross_entropy_parts.
at::Tensor logit_gradients_of(const at::Tensor& logits, const Chunk& chunk,
                              const at::Tensor& log_sums, const at::Tensor& upstream) {
  const int64_t rows = logits.size(0), width = logits.size(1);
  const at::Tensor label_gradient = upstream.narrow(1, 1, 1).mul_(chunk.in_head);
  if (fusable_in_cuda({logits})) {
    launch_on(cuda::LogitGradients{rows, width, floats(log_sums), floats(upstream),
                                   chunk.columns.const_data_ptr<int64_t>(), address(logits)},
              width, {logits});
    return logits;
  }
  const at::Tensor logit_gradients = logits.to(at::kFloat);
  in_parallel(rows, width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      kernels::scaled_softmax(floats(logit_gradients, row * width), width, *floats(log_sums, row),
                              *floats(upstream, 2 * row));
    }
  });
  return logit_gradients.scatter_add_(1, chunk.columns, label_gradient).to(logits.dtype());
}

// Does the same for the result of logits_of, and returns the gradient before the cap, in `type`.
at::Tensor uncapped_gradients_of(const at::Tensor& logits, const Chunk& chunk,
                                 const at::Tensor& log_sums, const at::Tensor& upstream,
                                 double softcap, c10::ScalarType type) {
  if (softcap == 0) return logit_gradients_of(logits, chunk, log_sums, upstream);
  const at::Tensor slopes = logits.div(softcap).square_().neg_().add_(1);
  return logit_gradients_of(logits, chunk, log_sums, upstream).mul_(slopes).to(type);
}

}  // namespace

at::Tensor cross_entropy_parts(const at::Tensor& input, const Projection& head,
                               const at::Tensor& labels, int64_t first_id, double softcap) {
  const at::Tensor &weight = head.weight.value, &bias = head.bias.value;
  check_shapes(input, head, labels);
  const int64_t vocabulary = weight.size(0);
  if (!device().fused_kernels || input.scalar_type() == at::kDouble) {
    at::Tensor logits = at::linear(input, weight, bias).to(at::kFloat);
    if (softcap != 0) logits = logits.div(softcap).tanh().mul(softcap);
    const Chunk all =
        chunk_of(labels.ne(RT_IGNORED_LABEL).to(at::kLong), labels.sub(first_id), vocabulary);
    return at::stack({logits.logsumexp(1), label_logits(logits, all)}, 1)
        .mul(all.rows.unsqueeze(1));
  }

  // The backward pass recomputes the logits of all but the last chunk.
  const std::vector<Chunk> chunks = chunks_of(labels, first_id, vocabulary, softcap);
  const auto kept = std::make_shared<at::Tensor>();
  const auto forward = [&] {
    const at::Tensor parts = at::zeros({input.size(0), 2}, input.options().dtype(at::kFloat));
    for (const Chunk& chunk : chunks) {
      kept->reset();
      const at::Tensor& logits = *kept =
          logits_of(input.index_select(0, chunk.rows), weight, bias, softcap);
      parts.index_copy_(0, chunk.rows,
                        at::stack({log_sum_exp(logits), label_logits(logits, chunk)}, 1));
    }
    return ForwardResult{{parts}, {input, weight, bias, parts}};
  };
  const auto backward = [chunks, kept, softcap, target = ProjectionGradients(head)](
                            const Tensors& saved, const Tensors& gradients) mutable {
    const at::Tensor result = empty_as(saved[0]).zero_();
    for (const Chunk& chunk : std::views::reverse(chunks)) {
      const at::Tensor x = saved[0].index_select(0, chunk.rows);
      const at::Tensor logit_gradients = uncapped_gradients_of(
          kept->defined() ? std::exchange(*kept, {}) : logits_of(x, saved[1], saved[2], softcap),
          chunk, saved[3].select(1, 0).index_select(0, chunk.rows),
          gradients[0].index_select(0, chunk.rows), softcap, x.scalar_type());
      result.index_copy_(0, chunk.rows, matmul(logit_gradients, saved[1], {}));
      target.add(x, logit_gradients);
    }
    return Tensors{result, target.weight(), target.bias()};
  };
  return differentiable({input, weight, bias}, forward, backward)[0];
}

LateCrossEntropy late_cross_entropy(const at::Tensor& input, const Projection& head,
                                    const at::Tensor& labels, const at::Tensor& row_weights,
                                    double softcap) {
  check_shapes(input, head, labels);
  const Tensors inputs{input, head.weight.value, head.bias.value};
  const at::Tensor losses = at::zeros({input.size(0)}, input.options().dtype(at::kFloat));
  const auto backward = [=, chunks = chunks_of(labels, 0, head.weight.value.size(0), softcap),
                         target = ProjectionGradients(head)](const Tensors& saved,
                                                             const Tensors& gradients) mutable {
    const at::Tensor result = empty_as(saved[0]).zero_();
    const at::Tensor of_loss = row_weights.defined() ? gradients[0].mul(row_weights) : gradients[0];
    const at::Tensor upstream = at::stack({of_loss, of_loss.neg()}, 1);
    for (const Chunk& chunk : chunks) {
      const at::Tensor x = saved[0].index_select(0, chunk.rows);
      const at::Tensor logits = logits_of(x, saved[1], saved[2], softcap);
      const at::Tensor log_sums = log_sum_exp(logits);
      losses.index_copy_(0, chunk.rows, log_sums.sub(label_logits(logits, chunk)));
      const at::Tensor logit_gradients = uncapped_gradients_of(
          logits, chunk, log_sums, upstream.index_select(0, chunk.rows), softcap, x.scalar_type());
      result.index_copy_(0, chunk.rows, matmul(logit_gradients, saved[1], {}));
      target.add(x, logit_gradients);
    }
    if (row_weights.defined()) losses.mul_(row_weights);
    return Tensors{result, target.weight(), target.bias()};
  };
  const auto forward = [&] { return ForwardResult{{losses.clone()}, inputs}; };
  return {differentiable(inputs, forward, backward)[0], losses};
}

}  // namespace runtime


#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <ranges>

#include "kernels/cuda/softmax.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

// Logits are computed in chunks of this many elements. The backward pass recomputes all but the
// last chunk.
int64_t logits_per_chunk() {
  return device().is_gpu ? 1 << 27 : 1 << 24;  // a GPU needs many rows for its speed
}

struct Chunk {
  at::Tensor rows;
  at::Tensor columns, in_head;  // [rows, 1]: the label's column, and whether this head has it
};

Chunk chunk_of(const at::Tensor& rows, const at::Tensor& ids, int64_t vocabulary) {
  const at::Tensor columns = ids.clamp(0, vocabulary - 1);
  return {to_device(rows), to_device(columns.unsqueeze(1)),
          to_device(columns.eq(ids).unsqueeze(1))};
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
  const at::Tensor exact = logits.to(at::kFloat), sums = at::empty({rows}, at::kFloat);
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

}  // namespace

at::Tensor cross_entropy_parts(const at::Tensor& input, const Projection& head,
                               const at::Tensor& labels, int64_t first_id) {
  const at::Tensor &weight = head.weight.value, &bias = head.bias.value;
  expect_shape(input, {labels.size(0), -1}, "linear_cross_entropy: the input");
  expect_shape(weight, {-1, input.size(1)}, "linear_cross_entropy: the weight");
  expect_shape(bias, {weight.size(0)}, "linear_cross_entropy: the bias");
  const at::Tensor labelled = labels.ne(RT_IGNORED_LABEL), ids = labels.sub(first_id);
  const int64_t vocabulary = weight.size(0);
  if (!device().fused_kernels || input.scalar_type() == at::kDouble) {
    const at::Tensor logits = at::linear(input, weight, bias).to(at::kFloat);
    const Chunk all = chunk_of(labelled, ids, vocabulary);
    return at::stack({logits.logsumexp(1), label_logits(logits, all)}, 1)
        .mul(all.rows.unsqueeze(1));
  }

  std::vector<Chunk> chunks;
  for (const at::Tensor& rows :
       labelled.nonzero().squeeze(1).split(std::max<int64_t>(1, logits_per_chunk() / vocabulary))) {
    chunks.push_back(chunk_of(rows, ids.index_select(0, rows), vocabulary));
  }
  const auto kept = std::make_shared<at::Tensor>();
  const auto forward = [&] {
    const at::Tensor parts = at::zeros({input.size(0), 2}, input.options().dtype(at::kFloat));
    for (const Chunk& chunk : chunks) {
      kept->reset();
      const at::Tensor& logits = *kept =
          at::linear(input.index_select(0, chunk.rows), weight, bias);
      parts.index_copy_(0, chunk.rows,
                        at::stack({log_sum_exp(logits), label_logits(logits, chunk)}, 1));
    }
    return ForwardResult{{parts}, {input, weight, bias, parts}};
  };
  const auto backward = [chunks, kept, target = ProjectionGradients(head)](
                            const Tensors& saved, const Tensors& gradients) mutable {
    const at::Tensor result = empty_as(saved[0]).zero_();
    for (const Chunk& chunk : std::views::reverse(chunks)) {
      const at::Tensor x = saved[0].index_select(0, chunk.rows);
      const at::Tensor logit_gradients = logit_gradients_of(
          kept->defined() ? std::exchange(*kept, {}) : at::linear(x, saved[1], saved[2]), chunk,
          saved[3].select(1, 0).index_select(0, chunk.rows),
          gradients[0].index_select(0, chunk.rows));
      result.index_copy_(0, chunk.rows, logit_gradients.mm(saved[1]));
      target.add(x, logit_gradients);
    }
    return Tensors{result, target.weight(), target.bias()};
  };
  return differentiable({input, weight, bias}, forward, backward)[0];
}

}  // namespace runtime

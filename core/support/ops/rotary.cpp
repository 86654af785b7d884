#include <ATen/ceil_div.h>
#include <ATen/ops/stack.h>

#include "kernels/cuda/rotary.h"
#include "ops/cuda_kernels.h"
#include "ops/linear_notes.h"

namespace runtime {
namespace {

at::Tensor reference_rotate(const at::Tensor& input, const Rotary& rotary) {
  const int64_t rows = input.size(0), half = rotary.cos.size(1), heads = input.size(1) / (2 * half);
  const at::Tensor cos = rotary.cos.index_select(0, rotary.table_rows).unsqueeze(1);
  const at::Tensor sin = rotary.sin.index_select(0, rotary.table_rows).unsqueeze(1);
  const int64_t pair_axis = rotary.adjacent ? 3 : 2;
  const Tensors pair = (rotary.adjacent ? input.reshape({rows, heads, half, 2})
                                        : input.reshape({rows, heads, 2, half}))
                           .to(at::kFloat)
                           .unbind(pair_axis);
  const at::Tensor turned = at::stack(
      {pair[0].mul(cos).sub(pair[1].mul(sin)), pair[1].mul(cos).add(pair[0].mul(sin))}, pair_axis);
  return turned.reshape(input.sizes()).to(input.dtype());
}

kernels::Rotation rotation_of(const Rotary& rotary, int64_t width, float direction) {
  const int64_t head_size = 2 * rotary.cos.size(1);
  return {width / head_size, head_size,          rotary.adjacent,
          direction,         floats(rotary.cos), floats(rotary.sin)};
}

// Takes one to three tensors with dense rows. With `sums_columns`, the outputs get their column
// sums.
void rotate_in_cuda(const Tensors& inputs, const Tensors& outputs, const Rotary& rotary,
                    float direction, bool sums_columns) {
  const int64_t rows = inputs[0].size(0), head_size = 2 * rotary.cos.size(1);
  std::array<cuda::Rotate::Heads, 3> heads{};
  Tensors accessed = inputs;
  accessed.insert(accessed.end(), {rotary.cos, rotary.sin});
  int64_t width = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    heads.at(i) = {inputs[i].size(1) / head_size, address(inputs[i]), address(outputs[i]),
                   inputs[i].stride(0), outputs[i].stride(0)};
    width += inputs[i].size(1);
  }
  const int64_t rows_per_part = sums_columns ? rows_per_partial_sum(inputs[0]) : 1;
  at::Tensor partial;
  if (sums_columns) {
    partial = at::empty({at::ceil_div(rows, rows_per_part), width}, rotary.cos.options());
    for (int64_t i = 0, start = 0; i < std::ssize(outputs); start += outputs[i++].size(1))
      set_column_sums(outputs[i], partial.narrow(1, start, outputs[i].size(1)));
  }
  launch_on(cuda::Rotate{rotation_of(rotary, width, direction), rows, rows_per_part,
                         rotary.cos.size(0), rotary.table_rows.const_data_ptr<int64_t>(), heads[0],
                         heads[1], heads[2], floats(partial)},
            head_size / 2, accessed);
}

Tensors rotate_fused(const Tensors& given, const Rotary& rotary, float direction,
                     bool sums_columns = false) {
  Tensors inputs, outputs;
  for (const at::Tensor& tensor : given) {
    inputs.push_back(device().uses_cuda_kernels() ? with_dense_rows(tensor) : dense(tensor));
    outputs.push_back(empty_as(tensor));
  }
  if (device().uses_cuda_kernels()) {
    rotate_in_cuda(inputs, outputs, rotary, direction, sums_columns);
    return outputs;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t width = inputs[i].size(1);
    in_parallel(inputs[i].size(0), width, [&](int64_t begin, int64_t end) {
      kernels::rotate(rotation_of(rotary, width, direction), end - begin,
                      rotary.table_rows.const_data_ptr<int64_t>() + begin,
                      floats(inputs[i], begin * width), floats(outputs[i], begin * width));
    });
  }
  return outputs;
}

// The gradients are written side by side, so that the linear layer needs one matmul for each pass.
Tensors rotate_in_place(const Tensors& inputs, const Rotary& rotary, bool sums_columns) {
  const auto forward = [&] {
    // Selective recomputation keeps the linear layer's outputs, which are then already rotated.
    return ForwardResult{compute_or_replay([&] {
      const Tensors outputs{inputs[0].variable_data(), inputs[1].variable_data()};
      rotate_in_cuda(outputs, outputs, rotary, 1, /*sums_columns=*/false);
      return Tensors{outputs[0], outputs[1], inputs[2].variable_data()};
    })};
  };
  const auto backward = [=](const Tensors& /*saved*/, Tensors gradients) {
    std::vector<int64_t> widths;
    for (at::Tensor& gradient : gradients) {
      gradient = with_dense_rows(gradient);
      widths.push_back(gradient.size(1));
    }
    const int64_t rows = gradients[0].size(0);
    const Tensors results = split_columns(
        at::empty({rows, widths[0] + widths[1] + widths[2]}, gradients[0].options()), widths);
    rotate_in_cuda(gradients, results, rotary, -1, sums_columns);
    return results;
  };
  return differentiable(inputs, forward, backward);
}

void check_rows(const Rotary& rotary) {
  for (const int64_t row :
       std::span(rotary.table_rows.const_data_ptr<int64_t>(), rotary.table_rows.numel())) {
    if (row < 0 || row >= rotary.cos.size(0)) {
      fail("attention: row {} of the rotary tables is needed, but they have {}", row,
           rotary.cos.size(0));
    }
  }
}

// Rotates the first `count` inputs.
Tensors rotate_first(const Tensors& inputs, size_t count, const Rotary& rotary) {
  expect_shape(rotary.sin, rotary.cos.sizes(), "attention: the sin table");
  for (const at::Tensor& input : inputs)
    expect_shape(rotary.table_rows, {input.size(0)}, "attention: table_rows");
  const Tensors turned(inputs.begin(), inputs.begin() + static_cast<int64_t>(count));
  Tensors results = inputs;
  if (!(fusable(turned) || fusable_in_cuda(turned)) || rotary.cos.requires_grad() ||
      rotary.sin.requires_grad()) {
    for (size_t i = 0; i < count; ++i) results[i] = reference_rotate(inputs[i], rotary);
    return results;
  }
  const Rotary tables{dense(rotary.cos), dense(rotary.sin), dense(rotary.table_rows.to(at::kLong)),
                      rotary.adjacent};
  if (inputs[0].is_cpu()) check_rows(tables);  // on a GPU the kernel does, so that nothing waits
  const OutputNote note = note_of(inputs[0]);
  if (inputs.size() == 3 && note.is_joined && joined_in_place(inputs, 1).defined())
    return rotate_in_place(inputs, tables, note.has_bias);
  const Tensors rotated = differentiable(
      turned, [&] { return ForwardResult{rotate_fused(turned, tables, 1)}; },
      [tables, note](const Tensors& /*saved*/, const Tensors& gradients) {
        return rotate_fused(gradients, tables, -1, note.has_bias);
      });
  std::ranges::copy(rotated, results.begin());
  return results;
}

}  // namespace

at::Tensor rotate(const at::Tensor& input, const Rotary& rotary) {
  return rotate_first({input}, 1, rotary)[0];
}

Tensors rotate_together(const Tensors& inputs, const Rotary& rotary) {
  return rotate_first(inputs, 2, rotary);
}

}  // namespace runtime

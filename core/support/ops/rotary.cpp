#include <ATen/ops/stack.h>

#include "kernels/cuda/rotary.h"
#include "ops/cuda_kernels.h"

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

at::Tensor rotate_fused(const at::Tensor& input, const Rotary& rotary, float direction) {
  const at::Tensor x = dense(input), output = empty_as(x);
  const int64_t width = x.size(1), head_size = 2 * rotary.cos.size(1);
  const kernels::Rotation rotation{width / head_size, head_size,          rotary.adjacent,
                                   direction,         floats(rotary.cos), floats(rotary.sin)};
  if (device().uses_cuda_kernels()) {
    launch_on(
        cuda::Rotate{rotation, x.size(0), rotary.cos.size(0),
                     rotary.table_rows.const_data_ptr<int64_t>(), address(x), address(output)},
        head_size / 2, {x, rotary.cos, rotary.sin});
    return output;
  }
  in_parallel(x.size(0), width, [&](int64_t begin, int64_t end) {
    kernels::rotate(rotation, end - begin, rotary.table_rows.const_data_ptr<int64_t>() + begin,
                    floats(x, begin * width), floats(output, begin * width));
  });
  return output;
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

}  // namespace

at::Tensor rotate(const at::Tensor& input, const Rotary& rotary) {
  expect_shape(rotary.sin, rotary.cos.sizes(), "attention: the sin table");
  expect_shape(rotary.table_rows, {input.size(0)}, "attention: table_rows");
  if (!(fusable({input}) || fusable_in_cuda({input})) || rotary.cos.requires_grad() ||
      rotary.sin.requires_grad()) {
    return reference_rotate(input, rotary);
  }
  const Rotary tables{dense(rotary.cos), dense(rotary.sin), dense(rotary.table_rows.to(at::kLong)),
                      rotary.adjacent};
  if (input.is_cpu()) check_rows(tables);  // on a GPU the kernel does, so that nothing waits
  return differentiable(
      {input}, [&] { return ForwardResult{{rotate_fused(input, tables, 1)}}; },
      [tables](const Tensors& /*saved*/, const Tensors& gradients) {
        return Tensors{rotate_fused(gradients[0], tables, -1)};
      })[0];
}

}  // namespace runtime

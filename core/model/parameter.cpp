#include "model/parameter.h"

#include "base/error.h"
#include "device/dtype.h"

namespace runtime {

Parameter::Parameter(const rt_parameter& declaration, bool trainable)
    : declaration(declaration),
      name(declaration.name),
      trainable(trainable),
      local_shape(shape_of(declaration)),
      compute_type((declaration.flags & RT_PARAMETER_FLOAT32) != 0 ? at::kFloat
                                                                   : device().compute_type),
      master_type(trainable ? at::kFloat : compute_type),
      gradient_type(at::kFloat) {}

void Parameter::finish_placing() {
  const auto expect = [&](const at::Tensor& tensor, const char* role, const Shape& shape,
                          c10::ScalarType type) {
    if (!tensor.defined() || tensor.sizes() != shape || tensor.scalar_type() != type ||
        !tensor.is_contiguous()) {
      fail("placing {}: its {} must be a dense {} tensor of the shape {}", name, role,
           to_config(type), shape);
    }
  };
  const int64_t count = master.defined() ? master.numel() : 0;
  expect(value, "value", local_shape, compute_type);
  expect(master, "master", {count}, master_type);
  if (working.defined()) expect(working, "working copy", {count}, compute_type);
  if (trainable) {
    expect(gradient, "gradient", local_shape, gradient_type);
    expect(master_gradient, "master gradient", {count}, gradient_type);
  }
  if (count > 0 && (offset < 0 || offset + count > value.numel())) {
    fail("placing {}: elements {} to {} lie outside its {}", name, offset, offset + count,
         value.numel());
  }
  value = value.detach().requires_grad_(trainable);
  for (Box& box : boxes_of_range(local_shape, offset, offset + count)) {
    const int64_t start = flat_index(box.offset, strides_of(local_shape)) - offset;
    pieces.push_back({std::move(box), start});
  }
}

at::Tensor Parameter::view(const at::Tensor& flat, const Piece& piece) const {
  return flat.as_strided(piece.box.shape, strides_of(local_shape),
                         flat.storage_offset() + piece.start);
}

at::Tensor slice(at::Tensor tensor, const Box& held, const Box& wanted) {
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    tensor = tensor.narrow(axis, wanted.offset[axis] - held.offset[axis], wanted.shape[axis]);
  }
  return tensor;
}

}  // namespace runtime

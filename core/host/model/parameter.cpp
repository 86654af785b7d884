#include "model/parameter.h"

#include <ATen/ops/empty.h>

#include "base/error.h"
#include "device/buffer_checks.h"
#include "device/dtype.h"
#include "device/storage.h"

namespace runtime {

Parameter::Parameter(int32_t index, const rt_parameter& declaration, bool trainable,
                     const Device& device)
    : index(index),
      declaration(declaration),
      name(declaration.name),
      trainable(trainable),
      split{0, {{0, declaration.shape[0]}}},
      local_shape(shape_of(declaration)),
      compute_type((declaration.flags & RT_PARAMETER_FLOAT32) != 0 ? at::kFloat
                                                                   : device.compute_type),
      master_type(trainable && compute_type != at::kFloat ? device.master_type : compute_type) {}

void Parameter::apply_split(uint32_t axis, Split ranges) {
  if (split_axes != 0 || ranges.dimension < 0 || ranges.dimension >= declaration.ndim) {
    fail("{} is already split, or has no dimension {}", name, ranges.dimension);
  }
  int64_t size = 0, end = 0;
  for (const auto& [start, count] : ranges.ranges) {
    if (start < end || count < 1 || start + count > local_shape[ranges.dimension]) {
      fail("splitting {}: expected ascending ranges within {}", name,
           local_shape[ranges.dimension]);
    }
    end = start + count;
    size += count;
  }
  if (size == 0) fail("splitting {}: expected at least one range", name);
  local_shape[ranges.dimension] = size;
  split = std::move(ranges);
  split_axes = partition_axis = axis;
}

int64_t Parameter::local_size(int32_t segment) const {
  if (segment < 0 || segment >= declaration.segment_count)
    fail("{} has no segment {}", name, segment);
  const rt_segment& wanted = declaration.segments[segment];
  if (wanted.dimension != split.dimension) return wanted.size;
  int64_t begin = 0, size = 0;
  for (const rt_segment& earlier : std::span(declaration.segments, segment)) {
    begin += earlier.dimension == wanted.dimension ? earlier.size : 0;
  }
  for (const auto& [start, count] : split.ranges) {
    size +=
        std::max<int64_t>(0, std::min(start + count, begin + wanted.size) - std::max(start, begin));
  }
  return size;
}

void Parameter::place_whole(const Device& device) {
  value = at::empty(local_shape, device.options(compute_type));
  master = value.view(-1);
  if (master_type != compute_type)
    working = std::exchange(master, at::empty({value.numel()}, device.options(master_type)));
  if (trainable) {
    gradient = at::empty(local_shape, device.options(master_type));
    master_gradient = gradient.view(-1);
    owns_gradient_ = true;
    close_own_gradient(/*free=*/true);
  }
  finish_placing();
}

void Parameter::open_own_gradient() {
  if (!owns_gradient_ || std::exchange(gradient_open_, true)) return;
  set_allocated(gradient, true);
  gradient_is_unwritten = true;
  poison(gradient);
}

void Parameter::collect_gradient() const {
  const at::Tensor left = std::exchange(value.mutable_grad(), at::Tensor());
  if (std::exchange(gradient_is_unwritten, false)) {
    left.defined() ? gradient.copy_(left) : gradient.zero_();
  } else if (left.defined()) {
    gradient.add_(left);
  }
}

void Parameter::close_own_gradient(bool free) {
  gradient_open_ = false;
  if (owns_gradient_ && free) set_allocated(gradient, false);
}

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
    expect(gradient, "gradient", local_shape, master_type);
    expect(master_gradient, "master gradient", {count}, master_type);
  }
  for (const at::Tensor& flat : {working, master_gradient}) {
    if (flat.defined() && flat.device() != master.device())
      fail("placing {}: its flat tensors must all be on the device, or all in main memory", name);
  }
  if (count > 0 && (offset < 0 || offset + count > value.numel())) {
    fail("placing {}: elements {} to {} lie outside its {}", name, offset, offset + count,
         value.numel());
  }
  value = value.detach().requires_grad_(trainable);
  for (const Box& box : boxes_of_range(local_shape, offset, offset + count)) add_pieces(box);
}

// A box of the local tensor may cross several of the split's ranges.
void Parameter::add_pieces(const Box& local_box) {
  Box range = Box::whole(local_shape);
  for (const auto& [start, size] : split.ranges) {
    range.shape[split.dimension] = size;
    if (std::optional<Box> box = intersect(local_box, range)) {
      const int64_t first = flat_index(box->offset, strides_of(local_shape)) - offset;
      box->offset[split.dimension] += start - range.offset[split.dimension];
      pieces.push_back({std::move(*box), first});
    }
    range.offset[split.dimension] += size;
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

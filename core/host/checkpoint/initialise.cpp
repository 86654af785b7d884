#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "checkpoint/weights.h"

namespace runtime {
namespace {

// Fills `run` with the elements of the whole parameter from `first` on.
void generate(const rt_parameter& declared, RandomKey key, int64_t first, std::span<float> run) {
  const auto scale = static_cast<float>(declared.scale);
  if (declared.init == RT_INIT_NORMAL) {
    key.normal(first, std::ssize(run), run.data());
    for (float& value : run) value *= scale;
  } else if (declared.init == RT_INIT_UNIFORM) {
    key.uniform(first, std::ssize(run), run.data());
    for (float& value : run) value = (2 * value - 1) * scale;
  } else if (declared.init == RT_INIT_VALUES) {
    std::copy_n(declared.values + first, run.size(), run.begin());
  } else {
    std::ranges::fill(run, scale);
  }
}

at::Tensor initial_values(const rt_parameter& declared, RandomKey key, const Box& box) {
  const Shape strides = strides_of(shape_of(declared)), box_strides = strides_of(box.shape);
  const int64_t width = box.shape.back();
  at::Tensor values = at::empty(box.shape, at::kFloat);
  at::parallel_for(0, values.numel() / width, 16, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin * width; start < end * width; start += width) {
      Shape index = box.offset;
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] += start / box_strides[axis] % box.shape[axis];
      }
      generate(declared, key, flat_index(index, strides),
               std::span(values.data_ptr<float>() + start, width));
    }
  });
  const int64_t zero_row = declared.zero_row - box.offset[0];
  if ((declared.flags & RT_PARAMETER_ZERO_ROW) != 0 && zero_row >= 0 && zero_row < box.shape[0]) {
    values[zero_row].zero_();
  }
  return values;
}

const rt_parameter& first_original(const Blueprint& model, int32_t parameter) {
  while (model.parameters[parameter].init == RT_INIT_COPY)
    parameter = model.parameters[parameter].original;
  return model.parameters[parameter];
}

}  // namespace

bool starts_untrained(const Blueprint& model, int32_t parameter) {
  const rt_parameter& origin = first_original(model, parameter);
  const bool is_random = origin.init == RT_INIT_NORMAL || origin.init == RT_INIT_UNIFORM;
  if (origin.scale != 0) return is_random;
  // A zero matrix that is meant to train, such as a ControlNet's output, blocks its whole branch.
  return (is_random || origin.init == RT_INIT_CONSTANT) && origin.ndim > 1 &&
         (model.parameters[parameter].flags & RT_PARAMETER_FROZEN) == 0;
}

void initialise(const Blueprint& model, Parameter& parameter, RandomKey key) {
  const rt_parameter& origin = first_original(model, parameter.index);
  for (const Piece& piece : parameter.pieces) {
    parameter.view(parameter.master, piece)
        .copy_(initial_values(origin, key.child(origin.name), piece.box));
  }
}

}  // namespace runtime

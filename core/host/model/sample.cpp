#include "model/sample.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "base/checksum.h"
#include "device/dtype.h"
#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"

namespace runtime {

Sample::Sample(const Blueprint& model, int64_t index)
    : model_(model), name_(fmt::format("sample {}", index)), fields_(model.fields.size()) {}

void Sample::check_shape(const rt_field& field, at::IntArrayRef shape) {
  std::vector<std::string> wanted;
  bool fits = std::ssize(shape) == field.ndim;
  for (int32_t axis = 0; axis < field.ndim; ++axis) {
    const auto [name, size] = field.dimensions[axis];
    wanted.push_back(name != nullptr ? name : std::to_string(size));
    if (!fits) continue;
    if (name == nullptr) {
      fits = shape[axis] == size;
      continue;
    }
    const auto [known, source] =
        named_sizes_.try_emplace(name, shape[axis], field.name).first->second;
    if (known != shape[axis]) {
      refuse("{}: {} has a {} of {}, but {} has {}; they must agree", name_, field.name, name,
             shape[axis], source, known);
    }
  }
  if (!fits) {
    refuse("{}: {} has the shape {}, expected [{}]", name_, field.name, shape.vec(),
           fmt::join(wanted, ", "));
  }
}

void Sample::check_values(const rt_field& field, const at::Tensor& values) const {
  if (field.dtype != RT_INT64 || field.limit == 0) return;
  const bool is_labels = (field.flags & RT_FIELD_LABELS) != 0;
  for (const int64_t value : span_of(values.const_data_ptr<int64_t>(), values.numel())) {
    if ((value >= 0 && value < field.limit) || (is_labels && value == RT_IGNORED_LABEL)) continue;
    refuse("{}: {} holds {}, expected 0 to {}{}; is the data meant for this model?", name_,
           field.name, value, field.limit - 1, is_labels ? ", or -100" : "");
  }
}

void Sample::set(const std::string& name, const rt_array& array) {
  const auto field = std::ranges::find(model_.fields, name, &rt_field::name);
  if (field == model_.fields.end()) {
    std::vector<const char*> names;
    for (const rt_field& known : model_.fields) names.push_back(known.name);
    refuse("{}: the model has no field \"{}\"; it takes {}", name_, name, fmt::join(names, ", "));
  }
  const at::Tensor given = copy_of(array);
  if (field->dtype == RT_INT64 && given.is_floating_point()) {
    refuse("{}: {} is {}, expected integers", name_, name, to_config(given.scalar_type()));
  }
  check_shape(*field, given.sizes());
  at::Tensor& values = fields_[field - model_.fields.begin()];
  values = given.to(from_abi(field->dtype));
  check_values(*field, values);
}

void Sample::finish(bool needs_fields) {
  for (size_t i = 0; i < fields_.size(); ++i) {
    const rt_field& field = model_.fields[i];
    if (fields_[i].defined()) continue;
    if (needs_fields && (field.flags & RT_FIELD_OPTIONAL) == 0) {
      refuse("{}: it lacks the field {}, which the model needs", name_, field.name);
    }
    fields_[i] = at::empty(Shape(field.ndim, 0), from_abi(field.dtype));
  }
}

std::string Sample::hash() const {
  std::string hashes;
  for (const at::Tensor& field : fields_) {
    const at::Tensor values = field.contiguous();
    if (values.numel() > 0)
      hashes += checksum({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return checksum(hashes);
}

MicroBatch pack(const Blueprint& model, const std::vector<Sample>& samples,
                std::vector<int64_t> positions) {
  MicroBatch batch{std::move(positions)};
  for (size_t i = 0; i < model.fields.size(); ++i) {
    Tensors parts{at::empty({0}, from_abi(model.fields[i].dtype))};
    std::vector<int64_t> shapes;
    for (const Sample& sample : samples) {
      const at::Tensor& values = sample.field(i);
      parts.push_back(values.view(-1));
      shapes.insert(shapes.end(), values.sizes().begin(), values.sizes().end());
    }
    // Pin the memory on this worker thread, so that the step need not copy it first.
    const at::Tensor values = at::cat(parts);
    batch.fields.push_back(
        {device().place.is_cuda() ? values.pin_memory() : values, std::move(shapes)});
  }
  return batch;
}

}  // namespace runtime

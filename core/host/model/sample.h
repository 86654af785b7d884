// Samples are checked against the model's fields, and then packed into micro-batches.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/handle.h"
#include "device/device.h"
#include "model/blueprint.h"

namespace runtime {

class Sample : public rt_sample {
 public:
  Sample(const Blueprint& model, int64_t index);

  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }
  void set(const std::string& field, const rt_array& array);
  // Makes missing fields empty. With `needs_fields`, a missing required field is an error.
  void finish(bool needs_fields = true);

  const at::Tensor& field(size_t index) const { return fields_.at(index); }
  // Returns a hash of the fields. Call it after finish().
  std::string hash() const;

 private:
  void check_shape(const rt_field& field, at::IntArrayRef shape);
  void check_values(const rt_field& field, const at::Tensor& values) const;

  const Blueprint& model_;
  std::string name_;
  Tensors fields_;
  std::map<std::string, std::pair<int64_t, const char*>>
      named_sizes_;  // with the field that set it
};

struct PackedField {
  at::Tensor values;            // flat, in main memory
  std::vector<int64_t> shapes;  // [samples, ndim]
};

struct MicroBatch {
  std::vector<int64_t> positions;  // each sample's position in the run
  std::vector<PackedField> fields;
};

MicroBatch pack(const Blueprint& model, const std::vector<Sample>& samples,
                std::vector<int64_t> positions);

}  // namespace runtime

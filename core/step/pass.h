// One unit's forward pass over one micro-batch: all that the model can see and do.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/random.h"
#include "data/sample.h"
#include "layout/layout.h"
#include "step/stream.h"

struct rt_pass {};

namespace runtime {

using Carry = std::map<std::string, at::Tensor>;

// A micro-batch on the device, with the streams opened on it.
struct PassInputs {
  PassInputs(const MicroBatch& batch, RandomKey key, bool training);

  const MicroBatch& batch;
  RandomKey key;
  bool training;
  Tensors fields;
  Stream samples;  // one row per sample, never split
  std::map<std::string, Stream> streams;
};

struct LossValues {
  int32_t term;
  at::Tensor values;
  int holders;  // the ranks that computed these same values
};

// What a forward pass leaves for its backward pass.
struct UnitRecord {
  Carry inputs, outputs;
  std::vector<LossValues> losses;
};

class Pass : public rt_pass {
 public:
  // Runs the unit on `inputs`, which must be leaves.
  static UnitRecord run(const Model& model, Layout& layout, int32_t unit, PassInputs& batch,
                        Carry inputs);

  const PassInputs& batch() const { return batch_; }
  const Parameter& parameter(int32_t index) const;
  const rt_field& declared_field(int32_t index) const;
  const at::Tensor& read(const std::string& key) const;
  void write(const std::string& key, const at::Tensor& tensor);
  void add_loss(int32_t term, const rt_stream* stream, const at::Tensor& values);

  const Stream& open_stream(const std::string& name, const int64_t* lengths);
  const Stream& select_stream(const std::string& name, const rt_stream* parent,
                              const uint8_t* keep);
  // Null stands for one row per sample.
  const Stream& stream(const rt_stream* handle) const;
  // fp32 [rows, width]; see rt_random.
  at::Tensor draw(const Stream& stream, const std::string& site, int32_t distribution,
                  int64_t width) const;

 private:
  Pass(const Model& model, Layout& layout, int32_t unit, PassInputs& batch, Carry inputs);
  int64_t input_versions() const;

  const Blueprint& blueprint_;
  Layout& layout_;
  const rt_unit& unit_;
  PassInputs& batch_;
  UnitRecord record_;
};

}  // namespace runtime

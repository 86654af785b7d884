// A Pass is one unit's forward call on one micro-batch. It gives the model access to the
// parameters, the carry and the losses.
#pragma once

#include <map>
#include <string>

#include "base/handle.h"
#include "base/random.h"
#include "engine/lora_layers.h"
#include "engine/streams.h"
#include "model/sample.h"
#include "ops/differentiable.h"
#include "ops/experts.h"
#include "ops/kv_cache.h"
#include "quantise/quantiser.h"

namespace runtime {

using Carry = std::map<std::string, at::Tensor>;

// Holds what the layers of a pass need beyond their arguments.
struct PassContext {
  Layout& layout;
  Parallelism& parallelism;
  Quantiser* quantiser = nullptr;  // If it is null, no layer computes in FP8 or FP4.
  KvCaches* kv_caches = nullptr;   // for generation
};

// Holds a micro-batch on the device. The passes of all units share it.
struct PassInputs {
  PassInputs(const MicroBatch& batch, RandomKey key, bool training, const PassContext& context);

  const MicroBatch& batch;
  RandomKey key;
  bool training;
  PassContext context;
  Tensors fields;
  Streams streams;
};

struct LossValues {
  int32_t term;
  at::Tensor values;
  int replicas;  // the number of ranks that computed these same values
  // If defined, `values` are zeros, and the backward pass puts the real ones here.
  at::Tensor late{};
};

struct SumValues {
  int32_t sum;
  at::Tensor values;
  int replicas;
};

using MetricRows = std::map<int32_t, Tensors>;  // by row metric; each is [rows, width]

// Holds what a forward pass saves for its backward pass.
struct UnitRecord {
  // Keeps only what recomputing the unit needs.
  void drop_graph();

  Carry inputs;  // leaves of the autograd graph
  Carry outputs;
  std::vector<LossValues> losses;
  std::vector<SumValues> sums;  // The step takes them from the first forward pass only.
  MetricRows metric_rows;
  Tape tape;
  bool has_graph = false;
};

class Pass : public rt_pass {
 public:
  // Runs the unit on the record's inputs, and fills in the rest of the record.
  static void run(int32_t unit, PassInputs& inputs, UnitRecord& record);
  // Runs `body` in place of the model's forward pass. It may leave carry keys unwritten.
  static void run(int32_t unit, PassInputs& inputs, UnitRecord& record,
                  const std::function<void(Pass&)>& body);

  int32_t unit() const { return unit_index_; }
  const PassInputs& inputs() const { return inputs_; }
  const PassContext& context() const { return inputs_.context; }
  int64_t sample_count() const { return std::ssize(inputs_.batch.positions); }
  Streams& streams() { return inputs_.streams; }
  const Stream& stream(const rt_stream* handle) const;
  LoraLayers& lora() { return lora_; }
  void defer_weight_gradients() { record_.tape.defers_weight_gradients = true; }

  const Parameter& parameter(int32_t index) const;
  const rt_field& declared_field(int32_t index) const;
  const at::Tensor& read(const std::string& key) const;
  void write(const std::string& key, const at::Tensor& tensor);
  void add_loss(int32_t term, const rt_stream* stream, const at::Tensor& values,
                const at::Tensor& late = {});
  void add_to_sum(int32_t sum, const rt_stream* stream, const at::Tensor& values);
  void add_rows(int32_t metric, const rt_stream* stream, const at::Tensor& values);
  // Gathers [rows, ...] into [whole rows, ...].
  at::Tensor whole(const rt_stream* handle, const at::Tensor& rows);
  // Returns the keys of the random numbers that these rows get at `site`.
  RandomRows random_rows(const Stream& stream, const Rows& rows, const std::string& site) const;

  // This is set while the experts of a layer compute, and says which rows each has.
  const ExpertGroups* expert_groups = nullptr;

 private:
  Pass(int32_t unit, PassInputs& inputs, UnitRecord& record);
  int64_t input_versions() const;
  // Returns how many ranks have the same rows of the stream.
  int replicas_of(const rt_stream* handle) const;

  Layout& layout_;
  const Blueprint& blueprint_;
  int32_t unit_index_;
  const rt_unit& unit_;
  PassInputs& inputs_;
  UnitRecord& record_;
  LoraLayers lora_;
};

}  // namespace runtime

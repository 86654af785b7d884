// One unit's forward pass over one micro-batch: all that the model can see and do.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "abi/handle.h"
#include "base/random.h"
#include "data/sample.h"
#include "layers/differentiable.h"
#include "layers/layers.h"
#include "layout/layout.h"
#include "quantise/linear.h"
#include "step/key_cache.h"
#include "step/row_probe.h"
#include "step/stream.h"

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
  // For generation: by unit, and by the attention's place in it.
  std::optional<std::map<std::pair<int32_t, int32_t>, KeyCache>> key_caches;
  RowProbe* probe = nullptr;  // takes the strategies' place in the check of a model's rows
};

struct LossValues {
  int32_t term;
  at::Tensor values;
  int holders;  // the ranks that computed these same values
};

// What a forward pass leaves for its backward pass.
struct UnitRecord {
  // Keeps only what running the unit again needs.
  void drop_graph();

  Carry inputs;  // leaves
  Carry outputs;
  std::vector<LossValues> losses;
  Tape tape;
  bool has_graph = false;
};

class Pass : public rt_pass {
 public:
  // Runs the unit on the record's inputs, and fills in the rest of the record.
  static void run(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record);
  // The same with `body` in place of the model's forward pass. It may leave keys unwritten.
  static void run(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record,
                  const std::function<void(Pass&)>& body);

  int32_t unit() const { return unit_index_; }
  // Calls the next strategy that intercepts the layer, and says whether there was one.
  template <typename Function, typename Layer>
  bool intercept(Function rt_strategy_api::* hook, const char* name, const Layer& layer,
                 rt_tensor** out) {
    if (batch_.probe != nullptr) return batch_.probe->replace(*this, layer, out);
    const size_t outer = strategies_left_;
    const std::shared_ptr<void> restore(nullptr,
                                        [&](void* /*unused*/) { strategies_left_ = outer; });
    while (strategies_left_ > 0) {
      const Strategy& strategy = layout_.strategies()[--strategies_left_];
      if (strategy.api.*hook == nullptr) continue;
      strategy.call(hook, name, this, &layer, out);
      return true;
    }
    return false;
  }

  const PassInputs& batch() const { return batch_; }
  const Parameter& parameter(int32_t index) const;
  const rt_field& declared_field(int32_t index) const;
  const at::Tensor& read(const std::string& key) const;
  void write(const std::string& key, const at::Tensor& tensor);
  void add_loss(int32_t term, const rt_stream* stream, const at::Tensor& values);

  const Stream& open_stream(const std::string& name, std::span<const int64_t> lengths,
                            const std::optional<std::vector<int64_t>>& owners = {});
  const Stream& select_stream(const std::string& name, const rt_stream* parent,
                              const uint8_t* keep);
  // Null stands for one row per sample.
  const Stream& stream(const rt_stream* handle) const;
  // [rows, ...] to [whole rows, ...]
  at::Tensor whole(const rt_stream* handle, const at::Tensor& rows);
  RandomRows random_rows(const Stream& stream, const Rows& rows, const std::string& site) const;
  // Null unless the weight has one, and the call of its layer comes straight from the model.
  const Adapter* take_adapter(const Parameter* weight);
  // Nothing unless a linear layer with these weights computes in FP8 or FP4.
  std::optional<LinearFormat> format_of(const std::vector<int32_t>& weights);
  // That of the unit's next attention; null if the batch keeps none.
  KeyCache* next_key_cache();

 private:
  Pass(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record);
  void split_rows(Stream& stream) const;
  int64_t input_versions() const;
  void check_adapters_ran() const;

  const Blueprint& blueprint_;
  Layout& layout_;
  int32_t unit_index_;
  const rt_unit& unit_;
  PassInputs& batch_;
  UnitRecord& record_;
  size_t strategies_left_;  // that a layer call has yet to pass
  int32_t attentions_ = 0;
  std::set<int32_t> adapted_;  // weights whose adapters have run
};

}  // namespace runtime

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/lora.h"
#include "plugin/experiment.h"
#include "telemetry/metrics.h"

namespace runtime {

class Sample;

// Holds the totals over a set of samples.
struct Counts {
  explicit Counts(const Blueprint& model) : terms(model.terms.size()) {}

  double tokens = 0;
  double flops = 0;    // of a training step
  double skipped = 0;  // damaged samples
  std::vector<double> terms;
};

// A Model is a model plugin with its declarations and the user's choice of trainable parameters.
class Model {
 public:
  // A null or disabled `lora` adds no adapters. `task` is a command such as "sample", or empty.
  Model(const PluginSection& section, const LoraSettings* lora, Deriver deriver,
        const std::string& task = "");

  const Section& settings() const { return settings_; }
  const ModelSettings& host_settings() const { return host_settings_; }
  const Blueprint& blueprint() const { return blueprint_; }
  const PluginInstance& instance() const { return instance_; }

  // Returns true if the parameter gets a gradient.
  bool trains(size_t parameter) const {
    return trains_[parameter] && !blueprint_.is_state(static_cast<int32_t>(parameter));
  }
  // Returns true if it trains, or is state that is not frozen.
  bool changes(size_t parameter) const { return trains_[parameter]; }
  // Returns true if checkpoints store only a reference to the parameter's source. The parameter is
  // then frozen, in no export, and loaded from published files, which are never pruned.
  bool is_referenced(size_t parameter) const { return is_referenced_[parameter]; }
  bool has_adapters() const { return !lora_.adapters.empty(); }
  const Lora& lora() const { return lora_; }
  // Returns null if the parameter has no adapter.
  const Adapter* adapter_of(int32_t parameter) const {
    const auto found = lora_.adapters.find(parameter);
    return found != lora_.adapters.end() ? &found->second : nullptr;
  }
  // Returns false for a unit with nothing trainable in or before it.
  bool has_backward(size_t unit) const { return has_backward_[unit]; }
  // Returns the parameters that match `pattern`, the value of `key`. Throws if none does.
  std::vector<size_t> matching(const Section& section, const std::string& key,
                               const std::string& pattern) const;

  // Returns the training FLOPs of one sample, assuming that each unit sees all its tokens.
  double flops(int64_t tokens) const;
  // Returns each unit's training FLOPs on the sample, which has that many tokens.
  std::vector<double> unit_flops(const Sample& sample, int64_t tokens) const;
  // Adds the sample to `counts`. It may run on any thread.
  void count(const Sample& sample, Counts& counts) const;
  // Combines each loss term's sum and count into the loss. Blueprint describes the `totals`.
  double loss(std::span<const double> totals, std::span<const double> counts) const;
  // Returns each loss term's mean without its weight, and the model's metrics.
  NamedValues named_values(std::span<const double> totals, std::span<const double> counts) const;
  void forward(int32_t unit, rt_pass& pass) const;

 private:
  void check_files() const;
  void choose_trainable();
  void find_referenced();
  void find_backward_units();

  const Section& settings_;
  ModelSettings host_settings_;
  rt_model_api api_;
  Blueprint blueprint_;
  PluginInstance instance_;
  std::vector<bool> trains_, is_referenced_, has_backward_;
  Lora lora_;
  rt_work_extension work_{};
  double flops_per_token_ = 0, flops_per_token_pair_ = 0;
  // These break the two totals above down by unit.
  std::vector<double> flops_per_row_, flops_per_pair_;
};

}  // namespace runtime

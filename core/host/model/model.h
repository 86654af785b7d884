#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/lora.h"
#include "plugin/experiment.h"

namespace runtime {

class Sample;

// What some samples add up to.
struct Counts {
  explicit Counts(const Blueprint& model) : terms(model.terms.size()) {}

  double tokens = 0;
  double flops = 0;    // of a training step
  double skipped = 0;  // damaged samples
  std::vector<double> terms;
};

// A model plugin, with its declarations and the user's choice of what trains.
class Model {
 public:
  // With a null or disabled `lora`, it has no adapters. `task` is "sample" or "prepare", or empty.
  Model(const PluginSection& section, const LoraSettings* lora, const std::string& task = "");

  const Section& settings() const { return settings_; }
  const ModelSettings& host_settings() const { return host_settings_; }
  const Blueprint& blueprint() const { return blueprint_; }
  const PluginInstance& instance() const { return instance_; }

  bool trains(size_t parameter) const { return trains_[parameter]; }
  // Whether checkpoints only name the parameter's source: it is frozen, no export needs it, and it
  // comes from published files, which unlike checkpoints are not pruned.
  bool is_referenced(size_t parameter) const { return is_referenced_[parameter]; }
  // Null for a parameter that has none.
  const Adapter* adapter_of(int32_t parameter) const {
    const auto found = adapters_.find(parameter);
    return found != adapters_.end() ? &found->second : nullptr;
  }
  // False for a unit with nothing trainable in or before it.
  bool has_backward(size_t unit) const { return has_backward_[unit]; }
  // The parameters whose names match `pattern`, the value of `key`. No match is an error.
  std::vector<size_t> matching(const Section& section, const std::string& key,
                               const std::string& pattern) const;

  // The operations that training needs for one sample, if each unit saw all its tokens.
  double flops(int64_t tokens) const;
  // Adds the sample to `counts`. May run on any thread.
  void count(const Sample& sample, Counts& counts) const;
  // Combines each loss term's sum and count into the loss.
  double loss(std::span<const double> sums, std::span<const double> counts) const;
  void forward(int32_t unit, rt_pass& pass) const;

 private:
  void choose_trainable();
  void find_referenced();
  void find_backward_units();
  double flops(const Sample& sample, int64_t tokens) const;

  const Section& settings_;
  ModelSettings host_settings_;
  rt_model_api api_;
  Blueprint blueprint_;
  PluginInstance instance_;
  std::vector<bool> trains_, is_referenced_, has_backward_;
  Adapters adapters_;
  rt_work_extension work_{};
  double flops_per_token_ = 0, flops_per_token_pair_ = 0;
  // The same for each unit.
  std::vector<double> flops_per_row_, flops_per_pair_;
};

}  // namespace runtime

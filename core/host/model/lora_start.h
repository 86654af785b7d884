#pragma once

#include "model/lora.h"
#include "model/stored_adapter.h"

namespace runtime {

// Matches the adapter of model.adapter_from with the model's parameters.
class AdapterStart {
 public:
  // `settings` is [model]. Refuses keys of [lora] that would change what the adapter computes.
  AdapterStart(const fs::path& path, const LoraSettings& lora, const Section& settings,
               const Blueprint& model);

  // These return the parameters that the adapter holds in full, and those that it adapts.
  std::set<int32_t> saved_among(const std::set<int32_t>& parameters) const;
  std::set<int32_t> targets_among(const std::set<int32_t>& matrices) const;

  // Notes the tensors of a target's factors. `module` is the name that PEFT would give them.
  void find_factors(int32_t target, const std::string& module, const Adapter& adapter);
  // Returns Lora::stored_names, once all factors are found. Refuses a tensor that has no place.
  std::map<int32_t, std::vector<std::string>> stored_names(const std::set<int32_t>& parameters);

  const StoredAdapter stored;

 private:
  void find(int32_t parameter, const std::string& name);

  const Section& settings_;
  const Blueprint& model_;
  std::map<int32_t, std::vector<std::string>> names_;
  std::set<std::string> found_;
};

}  // namespace runtime

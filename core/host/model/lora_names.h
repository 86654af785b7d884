// Matches the names by which users, PEFT and diffusers know a model's layers.
#pragma once

#include "model/blueprint.h"

namespace runtime {

constexpr std::string_view kDownSuffix = ".lora_A.weight", kUpSuffix = ".lora_B.weight";

std::string module_of(std::string_view parameter_name);
// Returns the parameter's name in the published model, once that is loaded.
std::string loaded_name_of(const rt_parameter& parameter);
// Returns the parameter's own name, and those that published files and models give it.
std::set<std::string> known_names(const Blueprint& model, int32_t parameter);
// Returns true if `name` is `ending`, or ends with a dot and `ending`, as PEFT matches modules.
bool ends_with_module(const std::string& name, const std::string& ending);

// Returns false for a weight that belongs to no linear module, such as a stack of experts.
bool is_module_weight(const Blueprint& model, int32_t parameter);

// Returns the `candidates` that a pattern of [lora] names.
std::set<int32_t> named_by(const std::string& pattern, const Blueprint& model,
                           const std::set<int32_t>& candidates);

}  // namespace runtime

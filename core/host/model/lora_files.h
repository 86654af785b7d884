// The files that go with exported adapters, and the properties by which a model shapes them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "model/blueprint.h"
#include "settings/settings.h"

namespace runtime {

constexpr const char *kPeftPrefix = "base_model.model.", *kAdapterStem = "adapter_model";
constexpr const char* kAdapterConfig = "adapter_config.json";
// Checkpoints have this file, and an export follows it instead of copying it.
constexpr const char* kAdapterNotes = "adapter_notes.json";

// The weight of a second layer that shares a parameter, as a tied head shares the embedding.
struct TiedWeight {
  std::string name, loaded_name;
};
std::optional<TiedWeight> tied_to(const Blueprint& model, int32_t parameter);

// What trains, under the names of the reference's network.
struct AdaptedModules {
  std::set<std::string> targets, saved;
  std::map<std::string, std::string> tied;  // from a parameter's name to its second export name
};

// Makes the model's files those of its adapters. `settings` is [model].
void declare_adapter_files(const LoraSettings& lora, const Section& settings,
                           const AdaptedModules& modules, Blueprint& model);

}  // namespace runtime

// Builds the files that accompany exported adapters, from the properties that the model declares.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "config/section.h"
#include "model/blueprint.h"

namespace runtime {

constexpr const char *kPeftPrefix = "base_model.model.", *kAdapterStem = "adapter_model";
constexpr const char* kAdapterConfig = "adapter_config.json";
// Checkpoints contain this file. An export applies its instructions instead of copying it.
constexpr const char* kAdapterNotes = "adapter_notes.json";

// Names a second layer's weight that shares a parameter, as a tied head shares the embedding.
struct TiedWeight {
  std::string name, loaded_name;
};
std::optional<TiedWeight> tied_to(const Blueprint& model, int32_t parameter);

// Lists the modules that train, under their names in the published model.
struct AdaptedModules {
  int64_t rank = 0;
  double alpha = 0, dropout = 0;
  std::set<std::string> targets, saved;
  std::set<std::string> target_parameters;  // weights that belong to no linear module
  std::map<std::string, std::string> tied;  // from a parameter's name to its second export name
  bool has_transposed_target = false;
};

// Replaces the model's export files with those of its adapters. `settings` is [model].
void declare_adapter_files(const Section& settings, const AdaptedModules& modules,
                           Blueprint& model);

}  // namespace runtime

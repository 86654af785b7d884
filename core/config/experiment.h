#pragma once

#include <optional>
#include <string>
#include <vector>

#include "abi/plugin.h"
#include "config/section.h"

namespace runtime {

struct PluginSection {
  const Plugin* plugin = nullptr;
  Section settings;
};

// A whole config, checked, with its plugins loaded.
struct Experiment {
  // For a `task`, [data] may be absent.
  Experiment(const fs::path& file, const std::optional<std::string>& strategy_list,
             const std::vector<std::string>& overrides, std::string_view task = "");

  fs::path run_folder() const { return resolve_path("", run.get<std::string>("dir")); }
  std::optional<fs::path> checkpoint_parent() const { return checkpoint.find<std::string>("dir"); }
  const Section* lora_if_any() const { return lora.has("targets") ? &lora : nullptr; }
  // Every setting as resolved; running it repeats the run.
  std::string to_toml() const;
  Settings settings() const;
  // Those that are in use.
  std::vector<const Section*> sections() const;

  Section run, train, optimizer, schedule, ema, lora, precision, checkpoint, log, profile;
  PluginSection model, data;
  std::optional<PluginSection> validation;  // [data] with the overrides of [validation]
  std::vector<PluginSection> strategies;
  std::map<std::string, Section> tasks;  // "sample" and "prepare", if the model offers them

 private:
  void read_tasks(const Document& document, std::string_view running);
};

}  // namespace runtime

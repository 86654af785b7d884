#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugin/data_sections.h"
#include "settings/settings.h"

namespace runtime {

// Reads a config file and applies the command line to it. `strategy_list` is --strategy.
Document read_config(const fs::path& file, const std::optional<std::string>& strategy_list,
                     const std::vector<std::string>& overrides);

// An Experiment is a validated config with its plugins loaded.
struct Experiment : HostConfig {
  // Passes `host` to the plugins. If there is a `task`, [data] may be absent.
  Experiment(const Document& document, const rt_host& host, std::string_view task = "");

  // Returns a copy in which each Hugging Face name has the commit that `fetched` resolved it to.
  // config.toml and checkpoints record this form.
  Experiment pinned_to(const Section& fetched) const;
  // Writes every setting as resolved. Running the result repeats the run.
  std::string to_toml() const;
  Settings settings() const;
  // Returns the sections that are in use.
  std::vector<const Section*> sections() const;

  bool is_mixture() const { return !data.empty() && data.front().settings.name() != "data"; }
  bool has_validation() const { return !validation.empty(); }
  std::vector<const PluginSection*> enabled_loggers() const;

  PluginSection model;
  std::vector<PluginSection> data;  // [data], or each [mix.NAME]
  std::vector<ValidationSection> validation;
  std::vector<PluginSection> strategies, loggers;
  std::map<std::string, Section> tasks;  // such as "sample", if the model offers them
  SamplingSettings sampling;
  bool is_planned;  // `runtime plan` opens no data.

 private:
  void read_tasks(const Document& document, std::string_view running);

  std::optional<PluginSection> implied_logger_;
};

}  // namespace runtime

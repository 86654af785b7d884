#include "plugin/data_sections.h"

#include <algorithm>

#include "base/text.h"
#include "settings/options.h"
#include "settings/settings.h"

namespace runtime {
namespace {

using Entries = std::map<std::string, Entry>;

Declarations data_options_and(const char* section) {
  Declarations declarations = host_options("data");
  std::ranges::copy(host_options(section), std::back_inserter(declarations));
  return declarations;
}

// Adds the entries that `raw` lacks, and returns their keys.
std::vector<std::string> inherit(RawSection& raw, const Entries& entries) {
  std::vector<std::string> inherited;
  for (const auto& [key, entry] : entries) {
    const auto [own_entry, is_inherited] = raw.entries.try_emplace(key, entry);
    if (is_inherited) {
      inherited.push_back(key);
    } else {
      own_entry->second.replaced = std::make_shared<Entry>(entry);
    }
  }
  return inherited;
}

// In a mixture, [data] holds defaults, and a section takes those that its plugin has.
Entries defaults_for(const Document& document, const std::string& name,
                     const PluginSearch& search) {
  RawSection raw = document.section(name);
  Entries defaults = document.section("data").entries;
  if (defaults.contains("plugin")) raw.entries.try_emplace("plugin", defaults.at("plugin"));
  const Declarations options = options_of_plugin(name, raw, PluginKind::kDataset, search);
  std::erase_if(defaults, [&](const auto& entry) {
    return !declares(options, entry.first) && !declares(host_options("data"), entry.first);
  });
  return defaults;
}

void check_mixture(const Document& document, const std::vector<PluginSection>& sources) {
  std::vector<std::string> keys;
  for (const PluginSection& source : sources) {
    for (const rt_option& option : source.settings.declarations()) keys.emplace_back(option.name);
  }
  std::erase(keys, "weight");
  for (const auto& [key, entry] : document.section("data").entries) {
    const auto overrides = [&](const PluginSection& source) {
      return document.section(source.settings.name()).entries.contains(key);
    };
    if (entry.origin.where == kCommandLine && std::ranges::all_of(sources, overrides))
      refuse("{}: data.{}: every dataset of the mixture overrides it; set mix.NAME.{}",
             kCommandLine, key, key);
    if (std::ranges::count(keys, key) > 0) continue;
    refuse("{}: data.{}: no dataset of the mixture has this key. Did you mean \"{}\"?",
           entry.origin.where, key, nearest(key, keys));
  }
  const auto is_used = [](const PluginSection& source) {
    return DataSettings(source.settings).weight > 0;
  };
  if (std::ranges::none_of(sources, is_used))
    sources.front().settings.refuse("weight", "every weight is 0; raise at least one");
}

// Returns the entries that a training section has taken, without those that only training has.
Entries entries_of(const Document& document, const PluginSection& data) {
  Entries entries = document.section(data.settings.name()).entries;
  entries.merge(document.section("data").entries);
  std::erase_if(entries, [&](const auto& entry) {
    const std::string& key = entry.first;
    return !declares(data.settings.declarations(), key) || !data.settings.has(key) ||
           (key == "weight" && !declares(data.plugin->options(), key));
  });
  return entries;
}

PluginSection validation_with(const Document& document, Entries inherited,
                              const PluginSearch& search) {
  RawSection raw = document.section("validation");
  Declarations declarations = data_options_and("validation");
  std::erase_if(declarations, [](const rt_option& option) {
    return option.name == std::string_view("validation_fraction");
  });
  inherited.erase("validation_fraction");
  RawSection merged = raw;
  inherit(merged, inherited);
  for (const rt_option& option :
       options_of_plugin("validation", merged, PluginKind::kDataset, search)) {
    if ((option.flags & RT_OPTION_TRAINING_ONLY) != 0) inherited.erase(option.name);
  }
  const std::vector<std::string> keys = inherit(raw, inherited);
  PluginSection validation =
      with_plugin("validation", raw, PluginKind::kDataset, declarations, search);
  for (const std::string& key : keys) validation.settings.mark_inherited(key);
  return validation;
}

bool has_same_source(const PluginSection& data, const PluginSection& validation) {
  return validation.plugin == data.plugin &&
         std::ranges::all_of(data.plugin->options(), [&](const rt_option& option) {
           const Value* held = data.settings.value(option.name);
           const Value* other = validation.settings.value(option.name);
           return option.type != RT_OPTION_PATH || held == other ||
                  (held && other && *held == *other);
         });
}

PluginSection separate_validation(const Document& document, const PluginSection& data,
                                  const PluginSearch& search) {
  PluginSection validation = validation_with(document, entries_of(document, data), search);
  for (const auto& [key, entry] : document.section("validation").entries) {
    if (declares(validation.settings.declarations(), key) || !has_same_source(data, validation))
      continue;
    refuse(
        "{}: validation.{}: without this key, which {} lacks, validation would score the training "
        "data; set validation.path",
        entry.origin.where, key, data.plugin->name());
  }
  return validation;
}

}  // namespace

std::vector<PluginSection> training_sections(const Document& document, const PluginSearch& search,
                                             bool is_planned) {
  std::vector<PluginSection> sources;
  for (auto [name, raw] : document.sections()) {
    if (!name.starts_with("mix.")) continue;
    inherit(raw, defaults_for(document, name, search));
    sources.push_back(
        with_plugin(name, raw, PluginKind::kDataset, data_options_and("mix"), search, is_planned));
    if (declares(sources.back().plugin->options(), "weight"))
      sources.back().settings.refuse("plugin",
                                     "it has its own key \"weight\"; rename that to mix it");
  }
  if (sources.empty()) {
    return {with_plugin("data", document.section("data"), PluginKind::kDataset,
                        host_options("data"), search, is_planned)};
  }
  check_mixture(document, sources);
  return sources;
}

std::vector<ValidationSection> validation_sections(const Document& document,
                                                   const std::vector<PluginSection>& training,
                                                   const PluginSearch& search) {
  std::vector<ValidationSection> sections;
  for (const PluginSection& data : training) {
    const DataSettings settings(data.settings);
    if (settings.validation_fraction == 0 || settings.weight == 0) continue;
    sections.push_back(
        {validation_with(document, entries_of(document, data), search), data.settings.name()});
    if (has_same_source(data, sections.back())) continue;
    data.settings.refuse("validation_fraction",
                         "it holds samples out, but [validation] names separate data; set "
                         "data.validation_fraction=0, or remove that data from [validation]");
  }
  if (!sections.empty() || !document.sections().contains("validation")) return sections;
  if (training.front().settings.name() == "data")
    return {{separate_validation(document, training.front(), search)}};
  return {{validation_with(document, defaults_for(document, "validation", search), search)}};
}

}  // namespace runtime

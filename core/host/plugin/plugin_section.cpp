#include "plugin/plugin_section.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "settings/options.h"

namespace runtime {
namespace {

// Returns the options of the plugins that `choice` overrides.
Declarations replaced_options(const Entry& choice, const PluginSearch& search) {
  Declarations options;
  for (const Entry* entry = choice.replaced.get(); entry != nullptr;
       entry = entry->replaced.get()) {
    const auto* name = entry->value.get_if<std::string>();
    if (name == nullptr) continue;
    const auto file = search.locate(
        PluginSearch::is_path(*name) ? resolve_path(entry->origin.folder, *name).string() : *name);
    if (file) std::ranges::copy(search.load(*file).options(), std::back_inserter(options));
  }
  return options;
}

// Returns true for a weight file with no config.json beside it to give the model's sizes.
bool is_bare_weights(const Entry& entry) {
  const auto* text = entry.value.get_if<std::string>();
  if (text == nullptr) return false;
  const auto is_kind = [&](const std::string& ending) {
    return text->ends_with(ending) || text->find(ending + '@') != std::string::npos;
  };
  std::error_code absent;
  return std::ranges::any_of(std::array{".safetensors", ".bin", ".pt", ".pth", ".ckpt"}, is_kind) &&
         !fs::exists(resolve_path(entry.origin.folder, *text).parent_path() / "config.json",
                     absent);
}

// Relaxes the options for `runtime plan`, which opens no data and no weights.
void relax_for_plan(const std::string& section, PluginKind kind, Declarations& declarations,
                    RawSection& raw) {
  for (rt_option& option : declarations) {
    if (kind == PluginKind::kDataset && !declares(host_options("mix"), option.name))
      option.flags &= ~RT_OPTION_REQUIRED;
    const auto entry = raw.entries.find(option.name);
    if ((option.flags & (RT_OPTION_HUB_NAME | RT_OPTION_REQUIRED)) != RT_OPTION_HUB_NAME ||
        entry == raw.entries.end() || !is_bare_weights(entry->second))
      continue;
    spdlog::warn(
        "{}: {}.{} is ignored, since a plan opens no weights; give the sizes with a preset, other "
        "keys, or a folder with a config.json",
        entry->second.origin.where, section, option.name);
    raw.entries.erase(entry);
  }
}

// Also makes a plugin's path absolute in `raw`.
const Plugin& choose_plugin(const std::string& name, RawSection& raw, PluginKind kind,
                            const PluginSearch& search) {
  if (!raw.entries.contains("plugin")) {
    std::vector<std::string> keys;
    for (const auto& [key, entry] : raw.entries) keys.push_back(key);
    refuse("{}: {}.plugin: missing{}. {}", raw.origin.where, name,
           keys.empty() ? "" : fmt::format(" (the nearest key is \"{}\")", nearest("plugin", keys)),
           search.describe(kind));
  }
  Entry& choice = raw.entries.at("plugin");
  std::string wanted =
      Section(name, {host_options(to_string(kind)).front()}, {raw.origin, {{"plugin", choice}}})
          .get<std::string>("plugin");
  if (PluginSearch::is_path(wanted)) {
    wanted = resolve_path(choice.origin.folder, wanted).lexically_normal().string();
    choice = {{wanted}, choice.origin, std::nullopt, choice.replaced};
  }
  return *search.find(wanted, kind, fmt::format("{}: {}.plugin", choice.origin.where, name));
}

}  // namespace

Declarations options_of_plugin(const std::string& name, RawSection raw, PluginKind kind,
                               const PluginSearch& search) {
  return choose_plugin(name, raw, kind, search).options();
}

PluginSection with_plugin(const std::string& name, RawSection raw, PluginKind kind,
                          Declarations declarations, const PluginSearch& search, bool is_planned) {
  const Plugin& plugin = choose_plugin(name, raw, kind, search);
  std::erase_if(declarations,
                [&](const rt_option& own) { return declares(plugin.options(), own.name); });
  std::ranges::copy(plugin.options(), std::back_inserter(declarations));
  if (is_planned) relax_for_plan(name, kind, declarations, raw);
  const Declarations earlier = replaced_options(raw.entries.at("plugin"), search);
  std::erase_if(raw.entries, [&](const auto& item) {
    const auto& [key, entry] = item;
    const bool stale = declares(earlier, key) && !declares(declarations, key);
    if (stale) {
      spdlog::warn("{}: {}.{} is ignored, since {} has no such key", entry.origin.where, name, key,
                   plugin.name());
    }
    return stale;
  });
  return {&plugin, Section(name, std::move(declarations), raw)};
}

}  // namespace runtime

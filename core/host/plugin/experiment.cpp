#include "plugin/experiment.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "settings/options.h"

namespace runtime {
namespace {

void check_section_names(const Document& document) {
  std::vector<std::string> names;
  for (const auto& [name, options] : host_options()) names.push_back(name);
  for (const auto& [name, extension] : kTaskExtensions) names.emplace_back(name);
  for (const auto& [name, raw] : document.sections()) {
    if (name == "strategy") {
      refuse("{}: strategy: expected a table for each strategy, such as [strategy.NAME]",
             raw.origin.where);
    }
    if (name.starts_with("strategy.") || std::ranges::count(names, name) > 0) continue;
    refuse("{}: {}: unknown section. Did you mean \"{}\"? The sections are: {}", raw.origin.where,
           name, nearest(name, names), fmt::join(names, ", "));
  }
}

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
    if (kind == PluginKind::kDataset) option.flags &= ~RT_OPTION_REQUIRED;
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

// The section's `plugin` key decides what its other keys may be.
PluginSection with_plugin(const std::string& name, RawSection raw, PluginKind kind,
                          Declarations declarations, const PluginSearch& search,
                          bool is_planned = false) {
  if (!raw.entries.contains("plugin")) {
    std::vector<std::string> keys;
    for (const auto& [key, entry] : raw.entries) keys.push_back(key);
    refuse("{}: {}.plugin: missing{}. {}", raw.origin.where, name,
           keys.empty() ? "" : fmt::format(" (the nearest key is \"{}\")", nearest("plugin", keys)),
           search.describe(kind));
  }
  Entry& choice = raw.entries.at("plugin");
  std::string wanted = Section(name, {declarations.front()}, {raw.origin, {{"plugin", choice}}})
                           .get<std::string>("plugin");
  if (PluginSearch::is_path(wanted)) {
    wanted = resolve_path(choice.origin.folder, wanted).lexically_normal().string();
    choice = {{wanted}, choice.origin, std::nullopt, choice.replaced};
  }
  const std::string where = fmt::format("{}: {}.plugin", choice.origin.where, name);
  const Plugin& plugin = *search.find(wanted, kind, where);

  std::ranges::copy(plugin.options(), std::back_inserter(declarations));
  if (is_planned) relax_for_plan(name, kind, declarations, raw);
  const Declarations earlier = replaced_options(choice, search);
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

bool holds_samples_out(const PluginSection& data) {
  return DataSettings(data.settings).validation_fraction > 0;
}

PluginSection validation_section(const Document& document, const PluginSection& data,
                                 const PluginSearch& search) {
  RawSection raw = document.section("validation");
  Declarations declarations = host_options("data");
  std::erase_if(declarations, [](const rt_option& option) {
    return option.name == std::string_view("validation_fraction");
  });
  const Declarations& own = host_options("validation");
  declarations.insert(declarations.end(), own.begin(), own.end());

  std::vector<std::string> inherited;
  for (const auto& [key, entry] : document.section("data").entries) {
    const bool taken = declares(data.settings.declarations(), key) && data.settings.has(key);
    if (!taken || key == "validation_fraction") continue;
    const auto [own_entry, is_inherited] = raw.entries.try_emplace(key, entry);
    if (is_inherited) {
      inherited.push_back(key);
    } else {
      own_entry->second.replaced = std::make_shared<Entry>(entry);
    }
  }
  PluginSection validation =
      with_plugin("validation", raw, PluginKind::kDataset, declarations, search);
  for (const std::string& key : inherited) validation.settings.mark_inherited(key);

  const auto same_source = [&](const rt_option& option) {
    const Value* held = data.settings.value(option.name);
    const Value* other = validation.settings.value(option.name);
    return option.type != RT_OPTION_PATH || held == other || (held && other && *held == *other);
  };
  if (holds_samples_out(data) && (validation.plugin != data.plugin ||
                                  !std::ranges::all_of(data.plugin->options(), same_source))) {
    data.settings.refuse("validation_fraction",
                         "it holds samples out, but [validation] names separate data; set "
                         "data.validation_fraction=0, or remove that data from [validation]");
  }
  for (const auto& [key, entry] : document.section("validation").entries) {
    if (declares(validation.settings.declarations(), key) || holds_samples_out(data) ||
        validation.plugin != data.plugin ||
        !std::ranges::all_of(data.plugin->options(), same_source))
      continue;
    refuse(
        "{}: validation.{}: without this key, which {} lacks, validation would score the training "
        "data; set validation.path",
        entry.origin.where, key, data.plugin->name());
  }
  return validation;
}

}  // namespace

Document read_config(const fs::path& file, const std::optional<std::string>& strategy_list,
                     const std::vector<std::string>& overrides) {
  Document document(file);
  if (strategy_list) document.replace_strategies(*strategy_list);
  for (const std::string& assignment : overrides) document.apply_override(assignment);
  if (!document.section("run").entries.contains("dir")) {
    document.apply_override("run.dir=runs/" + file.stem().string());
  }
  // The default timed saves must not fill the disk.
  if (const auto given = document.section("checkpoint").entries;
      !given.contains("every_seconds") && !given.contains("keep_timed")) {
    document.apply_override("checkpoint.keep_timed=2");
  }
  check_section_names(document);
  return document;
}

Experiment::Experiment(const Document& document, const rt_host& host, std::string_view task)
    : HostConfig(document) {
  const PluginSearch search(host, run.plugin_path);
  const bool is_planned = task == "plan";
  model = with_plugin("model", document.section("model"), PluginKind::kModel, host_options("model"),
                      search, is_planned);
  read_tasks(document, task);
  if (task.empty() || document.sections().contains("data")) {
    data = with_plugin("data", document.section("data"), PluginKind::kDataset, host_options("data"),
                       search, is_planned);
    if (!is_planned && (document.sections().contains("validation") || holds_samples_out(data))) {
      validation = validation_section(document, data, search);
    }
  }
  for (auto [name, raw] : document.sections()) {
    if (!name.starts_with("strategy.")) continue;
    raw.entries.try_emplace("plugin", Entry{{name.substr(name.find('.') + 1)}, raw.origin});
    strategies.push_back(
        with_plugin(name, raw, PluginKind::kStrategy, host_options("strategy"), search));
  }
}

void Experiment::read_tasks(const Document& document, std::string_view running) {
  for (const auto& [name, extension] : kTaskExtensions) {
    const bool is_given = document.sections().contains(name);
    if (const auto task = model.plugin->tasks().find(name); task != model.plugin->tasks().end()) {
      Declarations options = task->second.options;
      for (rt_option& option : options) {
        if (name != running) option.flags &= ~RT_OPTION_REQUIRED;
      }
      if (is_given || name == running)
        tasks.emplace(name, Section(name, options, document.section(name)));
    } else if (is_given) {
      refuse("{}: {}: the model {} has no `runtime {}`; remove the section",
             document.section(name).origin.where, name, model.plugin->name(), name);
    }
  }
}

std::vector<const Section*> Experiment::sections() const {
  std::vector<const Section*> sections = {&run.section(), &model.settings, &data.settings};
  if (validation) sections.push_back(&validation->settings);
  sections.insert(sections.end(), {&train.section(), &optimizer.section(), &schedule.section()});
  if (ema.decay) sections.push_back(&ema.section());
  if (lora.is_enabled) sections.push_back(&lora.section());
  sections.push_back(&precision.section());
  for (const PluginSection& strategy : strategies) sections.push_back(&strategy.settings);
  sections.insert(sections.end(), {&checkpoint.section(), &log.section()});
  if (profile.first_step) sections.push_back(&profile.section());
  for (const auto& [name, section] : tasks) sections.push_back(&section);
  return sections;
}

Settings Experiment::settings() const {
  Settings all;
  for (const Section* section : sections()) section->add_to(all);
  return all;
}

std::string Experiment::to_toml() const {
  std::string text;
  for (const Section* section : sections()) {
    // Keys that [validation] inherits must not look as if the user had set them.
    text += (text.empty() ? "" : "\n") + section->to_toml(section->name() == "validation");
  }
  return text;
}

Experiment Experiment::pinned_to(const Section& fetched) const {
  Experiment experiment = *this;
  Section& settings = experiment.model.settings;
  for (const auto& [key, value] : std::map(settings.hub_values())) {
    const auto pinned = fetched.hub_values().find(key);
    settings.replace(
        key, {pinned != fetched.hub_values().end() ? pinned->second.name : value.as_path.string()});
  }
  return experiment;
}

}  // namespace runtime

#include "plugin/experiment.h"

#include <algorithm>

#include "base/text.h"
#include "settings/options.h"

namespace runtime {
namespace {

constexpr const char* kSwitchedLogger = "tensorboard";

void check_section_names(const Document& document) {
  std::vector<std::string> names;
  for (const auto& [name, options] : host_options()) names.push_back(name);
  for (const auto& [name, extension] : kTaskExtensions) {
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
  }
  for (const auto& [name, raw] : document.sections()) {
    if (has_subsections(name))
      refuse("{0}: {1}: expected a table for each, such as [{1}.NAME]", raw.origin.where, name);
    const size_t dot = name.find('.');
    // The name becomes a part of keys, and of the names of metrics.
    if (const std::string own = name.substr(dot + 1);
        name.starts_with("mix.") && to_toml_key(own) != own)
      refuse("{}: {}: expected a name of letters, digits, _ and -", raw.origin.where, name);
    if (has_subsections(name.substr(0, dot)) || std::ranges::count(names, name) > 0) continue;
    refuse("{}: {}: unknown section. Did you mean \"{}\"? The sections are: {}", raw.origin.where,
           name, nearest(name, names), fmt::join(names, ", "));
  }
}

// The name of such a section is that of its plugin, unless the key `plugin` says otherwise.
std::vector<PluginSection> named_sections(const Document& document, PluginKind kind,
                                          const PluginSearch& search) {
  const std::string group = to_string(kind);
  std::vector<PluginSection> sections;
  for (auto [name, raw] : document.sections()) {
    if (!name.starts_with(group + '.')) continue;
    raw.entries.try_emplace("plugin", Entry{{name.substr(group.size() + 1)}, raw.origin});
    sections.push_back(with_plugin(name, raw, kind, host_options(group), search));
  }
  return sections;
}

// Adds the host's keys to the model's, and reads them into `sampling`. The model's take precedence.
Section with_sampling_keys(const Declarations& models, const RawSection& raw,
                           SamplingSettings& sampling) {
  Declarations options = models;
  std::ranges::copy_if(host_options("sample"), std::back_inserter(options),
                       [&](const rt_option& own) { return !declares(models, own.name); });
  Section section("sample", options, raw);
  if (!declares(models, "every_steps")) sampling.every_steps = section.find<int64_t>("every_steps");
  if (!declares(models, "at_start")) sampling.at_start = section.get<bool>("at_start");
  return section;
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
  // The best checkpoint can be any that is validated.
  if (const auto given = document.section("checkpoint").entries;
      !given.contains("keep_best") &&
      (given.contains("best_metric") ||
       document.section("train").entries.contains("early_stopping_patience"))) {
    document.apply_override("checkpoint.keep_best=1");
  }
  check_section_names(document);
  return document;
}

Experiment::Experiment(const Document& document, const rt_host& host, std::string_view task)
    : HostConfig(document), is_planned(task == "plan") {
  const PluginSearch search(host, run.plugin_path);
  model = with_plugin("model", document.section("model"), PluginKind::kModel, host_options("model"),
                      search, is_planned);
  if (model.host_value<std::string>("adapter_from"))
    lora = LoraSettings(document.section("lora"), /*continues=*/true);
  if (document.sections().contains("lora") && !lora.is_enabled)
    lora.refuse(
        "targets",
        "missing; set it to \"all-linear\" or to patterns such as \"*.q_proj\", or remove [lora]");
  read_tasks(document, task);
  // Training needs the required keys of [sample] if it samples.
  if (task.empty() && sampling.is_enabled()) read_tasks(document, "sample");
  const auto is_data = [](const auto& section) {
    return section.first == "data" || section.first.starts_with("mix.");
  };
  if (task.empty() || std::ranges::any_of(document.sections(), is_data)) {
    data = training_sections(document, search, is_planned);
    if (!is_planned) validation = validation_sections(document, data, search);
  }
  strategies = named_sections(document, PluginKind::kStrategy, search);
  loggers = named_sections(document, PluginKind::kLogger, search);
  // log.tensorboard stands for the section of its name.
  const std::string switched = std::string("logger.") + kSwitchedLogger;
  if (log.tensorboard && !document.sections().contains(switched) &&
      search.locate(kSwitchedLogger)) {
    const Origin origin = document.section("log").origin;
    implied_logger_ = with_plugin(switched, {origin, {{"plugin", {{kSwitchedLogger}, origin}}}},
                                  PluginKind::kLogger, host_options("logger"), search);
  }
}

std::vector<const PluginSection*> Experiment::enabled_loggers() const {
  std::vector<const PluginSection*> enabled;
  if (implied_logger_) enabled.push_back(&*implied_logger_);
  for (const PluginSection& logger : loggers) {
    if (logger.settings.get<bool>("enabled") &&
        (log.tensorboard || logger.settings.name() != std::string("logger.") + kSwitchedLogger))
      enabled.push_back(&logger);
  }
  return enabled;
}

void Experiment::read_tasks(const Document& document, std::string_view running) {
  for (const auto& [name, extension] : kTaskExtensions) {
    const bool is_given = document.sections().contains(name);
    if (const auto task = model.plugin->tasks().find(name); task != model.plugin->tasks().end()) {
      Declarations options = task->second.options;
      for (rt_option& option : options) {
        if (name != running) option.flags &= ~RT_OPTION_REQUIRED;
      }
      if (!is_given && name != running) continue;
      if (name == std::string_view("sample")) {
        tasks[name] = with_sampling_keys(options, document.section(name), sampling);
      } else {
        tasks[name] = Section(name, options, document.section(name));
      }
    } else if (is_given) {
      refuse("{}: {}: the model {} has no `runtime {}`; remove the section",
             document.section(name).origin.where, name, model.plugin->name(), name);
    }
  }
}

std::vector<const Section*> Experiment::sections() const {
  std::vector<const Section*> sections = {&run.section(), &model.settings};
  for (const PluginSection& source : data) sections.push_back(&source.settings);
  // The sections of held-out samples all have the same keys of their own.
  if (has_validation()) sections.push_back(&validation.front().settings);
  sections.insert(sections.end(), {&train.section(), &optimizer.section(), &schedule.section()});
  if (ema.decay) sections.push_back(&ema.section());
  if (lora.is_enabled) sections.push_back(&lora.section());
  sections.push_back(&precision.section());
  for (const PluginSection& strategy : strategies) sections.push_back(&strategy.settings);
  sections.insert(sections.end(), {&checkpoint.section(), &remote.section(), &log.section()});
  for (const PluginSection& logger : loggers) sections.push_back(&logger.settings);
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
    // Keys that [validation] inherits must not look as if the user had set them. But the text of a
    // mixture has no [data] for separate validation data to inherit from.
    const bool inherits = section->name() == "validation" &&
                          (!is_mixture() || !validation.front().held_out_of.empty());
    text += (text.empty() ? "" : "\n") + section->to_toml(/*only_given=*/inherits);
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

#include "run/changes.h"

#include <spdlog/spdlog.h>

#include "base/checksum.h"
#include "base/text.h"
#include "engine/schedule.h"
#include "model/lora_files.h"
#include "run/contents.h"

namespace runtime {
namespace {

// Except for run.seed, these sections affect at most a run's rounding.
constexpr std::array kFreeSections{"run.*",    "validation.*", "strategy.*", "checkpoint.*",
                                   "log.*",    "logger.*",     "remote.*",   "profile.*",
                                   "sample.*", "prepare.*",    "predict.*"};
// checkpoint.allow_changes names the removal of a dataset by this key, since its own keys are gone.
constexpr const char* kMixtureKey = "mix";
// These keys are compared by their effect on the schedule.
constexpr std::array kLengthSettings{"train.steps", "train.epochs", "schedule.end_step"};

bool matches_any(const auto& patterns, const std::string& key) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, key); });
}

struct Declared {
  const Section* section;
  const rt_option* option;
};

bool may_change(const std::string& key, const rt_option& option) {
  return (option.flags & RT_OPTION_KEEPS_RESULTS) != 0 ||
         (key != "run.seed" && matches_any(kFreeSections, key));
}

std::map<std::string, Declared> declared_settings(const Experiment& experiment) {
  std::vector<const Section*> sections = experiment.sections();
  sections.insert(sections.end(), {&experiment.ema.section(), &experiment.lora.section()});
  std::map<std::string, Declared> declared;
  for (const Section* section : sections) {
    for (const rt_option& option : section->declarations())
      declared[section->name() + "." + option.name] = {section, &option};
  }
  return declared;
}

std::string plugin_name(const std::string& setting) {
  const std::optional<Value> value = parse_value(setting);
  const auto* text = value ? value->get_if<std::string>() : nullptr;
  return text != nullptr ? fs::path(*text).stem().string() : setting;
}

class Comparison {
 public:
  Comparison(const Manifest& stored, const Manifest& now, const Job& job)
      : stored_(stored), now_(now), job_(job), declared_(declared_settings(job.experiment)) {
    for (const Difference& difference : differences(stored.settings, now.settings))
      differences_[difference.key] = difference;
  }

  std::vector<Change> changes() && {
    compare_settings();
    // A changed setting also changes the exported files and the samples, so report only the
    // setting.
    const bool has_same_model = !has_changed("model.");
    for (const auto& [section, data] : stored_.data)
      compare_data(section, data, has_same_model && !has_changed(section + '.'));
    compare_paths();
    compare_starting_weights();
    if (has_same_model) compare_model_files();
    compare_validation();
    compare_length();
    std::ranges::move(changed_frozen_configs(stored_, now_.sources), std::back_inserter(changes_));
    return std::move(changes_);
  }

 private:
  void add(const std::string& key, const std::string& before, const std::string& after) {
    changes_.push_back(changed_value(key, before, after));
  }

  void add_contents(const std::string& key, const std::string& what) {
    if (std::ranges::count(changes_, key, &Change::key) == 0)
      changes_.push_back({key, fmt::format("{}: {}", key, what)});
  }

  bool has_changed(std::string_view prefix) const {
    return std::ranges::any_of(
        changes_, [&](const Change& change) { return change.key.starts_with(prefix); });
  }

  // A later release, or a newer plugin, has keys that the checkpoint could not know.
  static bool is_new_default(const Difference& difference, const Declared& declared) {
    const rt_option& option = *declared.option;
    if (difference.first != "unset" || option.default_value == nullptr) return false;
    return to_toml(default_of(option)) == difference.second;
  }

  void compare_settings() {
    const auto same_type = are_equal(stored_.contents, now_.contents, kComputeType);
    if (!same_type.value_or(true))
      add("precision.compute", stored_.contents.at(kComputeType), now_.contents.at(kComputeType));
    for (const auto& [key, difference] : differences_) {
      const auto& [name, before, after] = difference;
      if (!declared_.contains(key) || declared_.at(key).option->type == RT_OPTION_PATH ||
          may_change(key, *declared_.at(key).option) || matches_any(kLengthSettings, key) ||
          is_new_default(difference, declared_.at(key)) ||
          (key.ends_with(".plugin") && plugin_name(before) == plugin_name(after)))
        continue;
      // "auto" may resolve to the dtype now named. fp32 and tf32 share a dtype, but still differ.
      if (key == "precision.compute" && same_type &&
          (!*same_type || (before != "\"tf32\"" && after != "\"tf32\"")))
        continue;
      add(key, before, after);
    }
  }

  // If the checkpoint has no hash, this hashes the files that it names, provided that they exist.
  bool names_other_files(const std::string& key, std::optional<bool> has_equal_hash) const {
    if (has_equal_hash) return !*has_equal_hash;
    if (!stored_.contents.empty() || !differences_.contains(key)) return false;
    const auto before = parse_value(differences_.at(key).first);
    const auto after = parse_value(differences_.at(key).second);
    if (!before || !after) return true;
    const auto old_hash = hash_of_paths(key, *before, /*with_data_folders=*/true);
    return old_hash &&
           old_hash != hash_of_paths(key, *after, /*with_data_folders=*/true).value_or(*old_hash);
  }

  void compare_paths() {
    for (const auto& [key, declared] : declared_) {
      if (key.starts_with("model.") && is_other_model_path(job_.model, *declared.option) &&
          !may_change(key, *declared.option) &&
          names_other_files(key, are_equal(stored_.contents, now_.contents, key)))
        add_contents(key, "it names other contents");
    }
  }

  bool starts_from_other_weights(const std::string& name, const StoredSource& now) const {
    const std::string entry = source_entry(name);
    if (const auto equal = are_equal(stored_.contents, now_.contents, entry)) return !*equal;
    if (!stored_.contents.empty() || !stored_.sources.contains(name) ||
        !now_.contents.contains(entry))
      return false;
    const std::string& before = stored_.sources.at(name).path;
    if (before.empty() || now.path.empty()) return before != now.path;
    const std::string& hash = now_.contents.at(entry);
    return fs::exists(before) && hash_of_weights(before).value_or(hash) != hash;
  }

  void compare_starting_weights() {
    for (const auto& [name, source] : now_.sources) {
      if (!starts_from_other_weights(name, source)) continue;
      add_contents("model." + (source.key.empty() ? "from" : source.key),
                   fmt::format("the {} now starts from other weights", name));
    }
  }

  // Returns the path key that has changed, or else the section's main one.
  std::string path_key(const std::string& section) const {
    std::string key = section + ".plugin";
    for (const auto& [name, declared] : declared_) {
      if (declared.section->name() != section ||
          !(section == "model" ? declared.option->type == RT_OPTION_PATH
                               : is_data_path(*declared.option)))
        continue;
      if (differences_.contains(name)) return name;
      if (section != "model" || name == "model.from") key = name;
    }
    return key;
  }

  void compare_model_files() {
    if (!are_equal(stored_.contents, now_.contents, kModelFiles).value_or(true))
      add_contents(path_key("model"), "a tokenizer or another of the model's files has changed");
    // Another release may write the same model's files differently.
    if (stored_.version != RUNTIME_VERSION) return;
    for (const auto& [name, contents] : job_.model.blueprint().files) {
      // The adapter config holds only the base model's path and settings that are compared above.
      if (name != kAdapterConfig && stored_.model_files.contains(name) &&
          stored_.model_files.at(name) != checksum(contents))
        add_contents(path_key("model"), fmt::format("the model's {} has changed", name));
    }
  }

  void compare_data(const std::string& section, const StoredData& before, bool has_same_settings) {
    if (!now_.data.contains(section)) {
      // A weight of 0 is compared as a setting.
      const auto weight = stored_.settings.find(section + ".weight");
      const bool was_used = weight == stored_.settings.end() || weight->second != to_toml({0.0});
      if (was_used && !now_.settings.contains(section + ".weight"))
        changes_.push_back({kMixtureKey, fmt::format("[{}] is no longer trained on", section)});
      return;
    }
    const StoredData& after = now_.data.at(section);
    for (const auto& [key, declared] : declared_) {
      const rt_option& option = *declared.option;
      if (declared.section->name() == section && is_data_path(option) && !may_change(key, option) &&
          names_other_files(key, are_equal(before.contents, after.contents, option.name)))
        add_contents(key, "it names other contents");
    }
    const std::string key = path_key(section);
    const auto all = are_equal(before.contents, after.contents, kAllSamples);
    if (before.size != after.size && has_same_settings && !after.is_streamed) {
      add_contents(key, fmt::format("the training data had {} samples, and now has {}", before.size,
                                    after.size));
    }
    if (before.is_streamed != after.is_streamed) {
      add_contents(key, fmt::format("the data was read {}, in another order than now",
                                    before.is_streamed ? "as a stream" : "through an index"));
    }
    if ((all || has_same_settings) &&
        !have_equal_samples(before.contents, after.contents).value_or(true))
      add_contents(key, "the data's samples, their order or their tokenizer has changed");
    // A copy at another URL has versions of its own.
    if (!differences_.contains(key) &&
        !are_equal(before.contents, after.contents, kVersions).value_or(true))
      add_contents(key, "one of its remote files has been replaced");
  }

  void compare_validation() {
    if (!are_equal(stored_.contents, now_.contents, kValidationSamples).value_or(true) &&
        !has_changed("data.") && !has_changed(kMixtureKey)) {
      add_contents(
          path_key("validation"),
          "the validation data has changed, so checkpoint.keep_best cannot compare its results");
    }
  }

  static std::string end_step(const Manifest& run) {
    const auto given = run.settings.find("schedule.end_step");
    return given != run.settings.end() ? given->second : std::to_string(run.total_steps);
  }

  void compare_length() {
    const Experiment& experiment = job_.experiment;
    const std::string key = experiment.train.epochs ? "train.epochs" : "train.steps";
    if (stored_.step > now_.total_steps) {
      add_contents(key, fmt::format("it ends the run at step {}, but step {} is already trained",
                                    now_.total_steps, stored_.step));
    }
    const std::string before = end_step(stored_), after = end_step(now_);
    // A warm-up that is a share of the run moves with its end.
    const bool is_flat = experiment.schedule.kind == ScheduleSettings::kConstant &&
                         (!experiment.schedule.warmup_ratio ||
                          stored_.step >= warmup_steps(experiment.schedule, now_.total_steps));
    if (is_flat || before == after) return;
    if (differences_.contains("schedule.end_step")) {
      add("schedule.end_step", before, after);
    } else if (differences_.contains(key)) {
      add_contents(key, fmt::format("it moves the schedule's end from step {0} to {1}, so the "
                                    "learning rate would jump; schedule.end_step={0} keeps it",
                                    before, after));
    }
  }

  const Manifest &stored_, &now_;
  const Job& job_;
  std::map<std::string, Declared> declared_;
  std::map<std::string, Difference> differences_;
  std::vector<Change> changes_;
};

}  // namespace

Change changed_value(const std::string& key, const std::string& before, const std::string& after) {
  return {key, fmt::format("{} was {}, and is now {}", key, before, after)};
}

std::vector<Change> find_changes(const Manifest& stored, const Manifest& now, const Job& job) {
  return Comparison(stored, now, job).changes();
}

std::vector<Change> changed_frozen_configs(const Manifest& stored, const StoredSources& now) {
  std::vector<Change> changes;
  for (const auto& [name, then] : stored.sources) {
    const auto source = now.find(name);
    if (source == now.end() || then.hash.empty() || source->second.hash != then.hash ||
        source->second.config_hash == then.config_hash)
      continue;
    const std::string key = "model." + source->second.key;
    changes.push_back({key, fmt::format("{}: the config.json of the frozen {} in {} has changed",
                                        key, name, source->second.path)});
  }
  return changes;
}

void check_allowed(const std::vector<Change>& changes, const Patterns& allowed,
                   const fs::path& checkpoint) {
  std::vector<std::string> lines, patterns = allowed;
  for (const auto& [key, description] : changes) {
    if (!matches_any(allowed, key)) lines.push_back(description);
    if (!matches_any(patterns, key)) patterns.push_back(key);
  }
  if (!lines.empty()) {
    refuse(
        "{} belongs to another experiment:\n  {}\nTo start a new run, set another run.dir. To "
        "resume this one anyway, set checkpoint.allow_changes=[{}]",
        checkpoint.string(), fmt::join(lines, "\n  "), fmt::join(patterns, ","));
  }
  for (const Change& change : changes)
    spdlog::info("as checkpoint.allow_changes permits, {}", change.description);
}

void check_allowed_patterns(const Experiment& experiment) {
  std::vector<std::string> keys;
  for (const auto& [key, declared] : declared_settings(experiment)) keys.push_back(key);
  keys.emplace_back(kMixtureKey);
  for (const std::string& pattern : experiment.checkpoint.allow_changes)
    matching(experiment.checkpoint.section(), "allow_changes", pattern, keys, "setting");
}

}  // namespace runtime

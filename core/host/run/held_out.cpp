#include "run/held_out.h"

#include "formats/weight_files.h"
#include "run/contents.h"

namespace runtime {
namespace {

constexpr const char* kFraction = "validation_fraction";

bool holds_out(const Job& job) {
  return DataSettings(job.experiment.data.settings).validation_fraction > 0;
}

std::string stored_setting(const Manifest& trained, const std::string& option) {
  const auto found = trained.settings.find("data." + option);
  return found != trained.settings.end() ? found->second : "unset";
}

bool has_stored_value(const Section& section, const Manifest& trained, const std::string& option) {
  const Value* value = section.value(option);
  return stored_setting(trained, option) == (value != nullptr ? to_toml(*value) : "unset");
}

// Returns true if [validation] itself says where its samples are.
bool names_own_data(const PluginSection& validation) {
  const Declarations& options = validation.plugin->options();
  if (std::ranges::none_of(options, is_data_path)) return validation.settings.is_given("plugin");
  return std::ranges::any_of(options, [&](const rt_option& option) {
    return is_data_path(option) && validation.settings.is_given(option.name);
  });
}

// A plugin's key, such as the name of a split, may select other samples.
bool sets_plugin_keys(const PluginSection& validation) {
  return validation.settings.is_given("plugin") ||
         std::ranges::any_of(validation.plugin->options(), [&](const rt_option& option) {
           return validation.settings.is_given(option.name);
         });
}

// Data at the same path is assumed to still contain the training samples, even if it has changed.
bool was_trained_on(const Dataset& dataset, const PluginSection& section, const Manifest& trained) {
  if (have_equal_samples(trained.contents, hash_samples(dataset)).value_or(false)) return true;
  if (trained.contents.empty() && trained.dataset_size == dataset.size()) return true;
  if (const int64_t size = trained.dataset_size + trained.split.held_out;
      size < dataset.size() && trained.contents.contains(kFewSamples) &&
      trained.contents.at(kFewSamples) == hash_few(dataset, size))
    return true;
  if (section.settings.name() == "validation" && sets_plugin_keys(section)) return false;
  return has_stored_value(section.settings, trained, "plugin") &&
         std::ranges::all_of(section.plugin->options(), [&](const rt_option& option) {
           return (!is_data_path(option) && option.type != RT_OPTION_STRING) ||
                  has_stored_value(section.settings, trained, option.name);
         });
}

// Compares the files, for when the dataset or the checkpoint has no hash of the samples.
bool has_same_files(const Dataset& dataset, const Manifest& trained) {
  const Section& data = dataset.settings();
  return std::ranges::all_of(data.declarations(), [&](const rt_option& option) {
    if (trained.contents.empty() || !is_data_path(option) || !data.has(option.name)) return true;
    const std::string key = data.name() + "." + option.name;
    return trained.contents.contains(key) &&
           trained.contents.at(key) == hash_of_paths(key, *data.value(option.name));
  });
}

// Returns the key with which [validation] would name separate data.
std::string source_key(const PluginSection& section) {
  const Declarations& options = section.plugin->options();
  const auto path = std::ranges::find_if(options, is_data_path);
  return std::string("validation.") + (path != options.end() ? path->name : "plugin");
}

[[noreturn]] void refuse_inherited(const std::string& remedy) {
  refuse("validation has no separate data, so it would score the training samples; {}", remedy);
}

}  // namespace

std::optional<Manifest> starting_checkpoint(const Model& model) {
  for (const WeightSource& source : model.blueprint().sources) {
    if (source.path && is_checkpoint(*source.path)) return read_manifest(*source.path);
  }
  return std::nullopt;
}

void check_validation_is_apart(Job& job) {
  if (holds_out(job)) return;
  const PluginSection& section = job.validation_section();
  const Dataset &training = job.training_set(), &validation = job.validation_set();
  if (!names_own_data(section) &&
      (!sets_plugin_keys(section) || training.hash_of({0}) == validation.hash_of({0}) ||
       have_equal_samples(hash_samples(training), hash_samples(validation)).value_or(false))) {
    refuse_inherited(fmt::format(
        "set data.validation_fraction to hold some out, or name other samples with {}, or remove "
        "[validation]",
        source_key(section)));
  }
  const std::set<fs::path> trained = training.files(), scored = validation.files();
  const auto shared =
      std::ranges::find_if(scored, [&](const fs::path& file) { return trained.contains(file); });
  // Identical file sets are either intended, or separated by another key such as a column name.
  if (shared == scored.end() || trained == scored) return;
  refuse(
      "{} is part of both the training and the validation data; narrow "
      "data.path, or move the file",
      shared->string());
}

void adopt_split(Job& job, const Manifest& trained) {
  if (trained.split.held_out > 0 && trained.split.size <= job.training_set().size() &&
      has_stored_value(job.experiment.data.settings, trained, kFraction))
    job.set_split(trained.split);
}

void check_split(Job& job, const Manifest& trained) {
  if (!holds_out(job)) return;
  const Section& data = job.experiment.data.settings;
  constexpr const char* kRemedy =
      "set data.validation_fraction=0, and name unseen samples with validation.path";
  if (!has_stored_value(data, trained, kFraction)) {
    data.refuse(kFraction,
                "got {}, but the weights were trained with {}, so validation would score trained "
                "samples; restore that value, or {}",
                data.get<double>(kFraction), stored_setting(trained, kFraction), kRemedy);
  }
  const Dataset& dataset = job.training_set();
  const DataSplit split = job.split();
  const bool has_same_size = trained.dataset_size == dataset.size() - split.held_out;
  const auto is_same = are_equal(trained.contents, hash_samples(dataset), kAllSamples);
  if (is_same ? *is_same : has_same_size && has_same_files(dataset, trained)) return;
  if (split == trained.split &&
      are_equal(trained.contents, {{kHeldOutSamples, hash_held_out(dataset, split)}},
                kHeldOutSamples)
          .value_or(false))
    return;
  data.refuse(kFraction,
              "the data has changed since the weights were trained, so validation would score "
              "trained samples; restore the data, or {}",
              kRemedy);
}

void keep_split_if_same_data(Job& job, const Manifest& trained) {
  if (!holds_out(job)) return;
  const Dataset& dataset = job.training_set();
  const bool is_split_alike =
      trained.contents.empty() && trained.dataset_size == dataset.size() - job.split().held_out;
  if (!is_split_alike && !was_trained_on(dataset, job.experiment.data, trained)) return;
  adopt_split(job, trained);
  check_split(job, trained);
}

void check_evaluation_is_apart(Job& job, const Manifest& trained) {
  if (holds_out(job)) {
    keep_split_if_same_data(job, trained);
    return;
  }
  const PluginSection& section = job.validation_section();
  if (job.experiment.validation && names_own_data(section)) return;
  if (!was_trained_on(job.validation_set(), section, trained)) return;
  refuse_inherited(fmt::format("name the data to score with {}, even if it is the training data",
                               source_key(section)));
}

}  // namespace runtime

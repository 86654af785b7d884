#include "run/held_out.h"

#include "formats/weight_files.h"
#include "run/contents.h"

namespace runtime {
namespace {

constexpr const char* kFraction = "validation_fraction";

// Describes one dataset that a checkpoint was trained on.
struct Trained : StoredData {
  Trained(const Manifest& run, const std::string& section) : StoredData(run.data.at(section)) {
    for (const auto& [key, text] : run.settings) {
      if (key.starts_with(section + '.')) settings[key.substr(section.size() + 1)] = text;
    }
  }

  std::string setting(const std::string& option) const {
    return settings.contains(option) ? settings.at(option) : "unset";
  }
  bool shares(const Section& section, const std::string& option) const {
    const Value* value = section.value(option);
    return setting(option) == (value != nullptr ? to_toml(*value) : "unset");
  }
  bool has_source_of(const PluginSection& section) const {
    return shares(section.settings, "plugin") &&
           std::ranges::all_of(section.plugin->options(), [&](const rt_option& option) {
             return (!is_data_path(option) && option.type != RT_OPTION_STRING) ||
                    shares(section.settings, option.name);
           });
  }
  uint32_t reading() const { return is_streamed ? RT_PREFER_STREAMING : RT_PREFER_INDEX; }

  Settings settings;  // by option
};

std::vector<Trained> datasets_of(const Manifest& run) {
  std::vector<Trained> datasets;
  for (const auto& [section, data] : run.data) datasets.emplace_back(run, section);
  return datasets;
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
bool was_trained_on(DataSource& source, const Trained& trained) {
  const Dataset& dataset = source.dataset();
  if (have_equal_samples(trained.contents, hash_samples(dataset)).value_or(false)) return true;
  if (!source.is_streamed() && !trained.is_streamed) {
    if (trained.contents.empty() &&
        (trained.size == dataset.size() || trained.size == source.count_training_samples()))
      return true;
    if (const int64_t size = trained.size + trained.split.held_out;
        size < dataset.size() && trained.contents.contains(kFewSamples) &&
        trained.contents.at(kFewSamples) == hash_few(dataset, size))
      return true;
  }
  if (source.name() == "validation" && sets_plugin_keys(source.section)) return false;
  return trained.has_source_of(source.section);
}

// Compares the files, for when the dataset or the checkpoint has no hash of the samples.
bool has_same_files(const Section& data, const Trained& trained) {
  return std::ranges::all_of(data.declarations(), [&](const rt_option& option) {
    if (trained.contents.empty() || !is_data_path(option) || !data.has(option.name)) return true;
    return trained.contents.contains(option.name) &&
           trained.contents.at(option.name) == hash_of_paths(option.name, *data.value(option.name));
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

void check_are_apart(DataSource& source, DataSource& validation) {
  const PluginSection& section = validation.section;
  const Dataset &trained_on = source.dataset(), &scored = validation.dataset();
  if (!names_own_data(section) &&
      ((source.name() == "data" && !sets_plugin_keys(section)) ||
       trained_on.samples()->hash_of({0}) == scored.samples()->hash_of({0}) ||
       have_equal_samples(hash_samples(trained_on), hash_samples(scored)).value_or(false))) {
    refuse_inherited(fmt::format(
        "set data.validation_fraction to hold some out, or name other samples with {}, or remove "
        "[validation]",
        source_key(section)));
  }
  const std::set<fs::path> trained_files = trained_on.files(), scored_files = scored.files();
  const auto shared = std::ranges::find_if(
      scored_files, [&](const fs::path& file) { return trained_files.contains(file); });
  // Identical file sets are either intended, or separated by another key such as a column name.
  if (shared == scored_files.end() || trained_files == scored_files) return;
  refuse(
      "{} is part of both the training and the validation data; narrow {}.path, or move the file",
      shared->string(), source.name());
}

// Another dataset of a mixture would train on the samples that this one holds out.
void check_is_alone(DataSource& source, DataSources& mixture) {
  if (!source.holds_out() || mixture.size() == 1) return;
  const std::set<fs::path> own = source.dataset().files();
  for (DataSource& other : mixture) {
    for (const fs::path& file : other.dataset().files()) {
      if (&other == &source || !own.contains(file)) continue;
      source.section.settings.refuse(kFraction,
                                     "[{}] also trains on {}, and so on the held-out samples; set "
                                     "this to 0, or list the file once",
                                     other.name(), file.string());
    }
  }
}

void adopt_split(DataSource& source, const Trained& trained) {
  if (trained.split.held_out > 0 && !trained.is_streamed && !source.is_streamed() &&
      trained.split.size <= source.dataset().size() &&
      trained.shares(source.section.settings, kFraction))
    source.set_split(trained.split);
}

bool holds_out_the_same(DataSource& source, const Trained& trained) {
  if (trained.is_streamed != source.is_streamed()) return false;
  const Dataset& dataset = source.dataset();
  const auto is_same = are_equal(trained.contents, hash_samples(dataset), kAllSamples);
  if (trained.is_streamed) return is_same.value_or(false);
  if (is_same ? *is_same
              : trained.size == source.count_training_samples() &&
                    has_same_files(source.section.settings, trained))
    return true;
  return source.split() == trained.split &&
         are_equal(trained.contents, {{kHeldOutSamples, hash_held_out(dataset, source.split())}},
                   kHeldOutSamples)
             .value_or(false);
}

void check_split(DataSource& source, const Trained& trained) {
  const Section& data = source.section.settings;
  const std::string remedy = fmt::format(
      "set {}.validation_fraction=0, and name unseen samples with validation.path", source.name());
  if (!trained.shares(data, kFraction)) {
    data.refuse(kFraction,
                "got {}, but the weights were trained with {}, so validation would score trained "
                "samples; restore that value, or {}",
                data.get<double>(kFraction), trained.setting(kFraction), remedy);
  }
  if (holds_out_the_same(source, trained)) return;
  data.refuse(kFraction,
              "the data has changed since the weights were trained{}, so validation would score "
              "trained samples; restore the data, or {}",
              trained.is_streamed == source.is_streamed() ? ""
              : trained.is_streamed                       ? " on it as a stream"
                                                          : " on it through an index",
              remedy);
}

void keep_split_if_same_data(DataSource& source, const Manifest& run) {
  for (const Trained& trained : datasets_of(run)) {
    if (!was_trained_on(source, trained)) continue;
    adopt_split(source, trained);
    check_split(source, trained);
  }
}

void read_as_before(Job& job, const Manifest& run) {
  for (DataSource& source : job.training) {
    if (run.data.contains(source.name())) source.prefer(Trained(run, source.name()).reading());
  }
}

}  // namespace

std::optional<Manifest> starting_checkpoint(const Model& model) {
  for (const WeightSource& source : model.blueprint().sources) {
    if (source.path && is_checkpoint(*source.path)) return read_manifest(*source.path);
  }
  return std::nullopt;
}

void check_validation_is_apart(Job& job) {
  for (DataSource& source : job.training) {
    if (job.validation.front().gives_held_out()) {
      check_is_alone(source, job.training);
    } else {
      check_are_apart(source, job.validation.front());
    }
  }
}

void continue_split(Job& job, const Manifest& resumed) {
  read_as_before(job, resumed);
  for (DataSource& source : job.training) {
    if (resumed.data.contains(source.name())) adopt_split(source, Trained(resumed, source.name()));
  }
}

void check_split(Job& job, const Manifest& resumed) {
  for (DataSource& source : job.training) {
    if (!source.holds_out()) continue;
    if (resumed.data.contains(source.name())) {
      check_split(source, Trained(resumed, source.name()));
      continue;
    }
    // The dataset is new to the run, unless its section was renamed.
    for (const Trained& trained : datasets_of(resumed)) {
      if (was_trained_on(source, trained)) check_split(source, trained);
    }
  }
}

void keep_split_if_same_data(Job& job, const Manifest& trained) {
  for (DataSource& source : job.training) {
    if (!source.holds_out()) continue;
    for (const Trained& dataset : datasets_of(trained)) {
      if (dataset.has_source_of(source.section)) source.prefer(dataset.reading());
    }
    keep_split_if_same_data(source, trained);
  }
}

void check_evaluation_is_apart(Job& job, const Manifest& trained) {
  if (job.validation.front().gives_held_out()) {
    read_as_before(job, trained);
    keep_split_if_same_data(job, trained);
    return;
  }
  for (DataSource& source : job.validation) {
    if (job.experiment.has_validation() && names_own_data(source.section)) return;
    const auto is_it = [&](const Trained& dataset) { return was_trained_on(source, dataset); };
    if (std::ranges::none_of(datasets_of(trained), is_it)) continue;
    refuse_inherited(fmt::format("name the data to score with {}, even if it is the training data",
                                 source_key(source.section)));
  }
}

}  // namespace runtime

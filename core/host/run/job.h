// A Job holds what every command needs on a rank: the model, its layout and its data.
#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "data/loader.h"
#include "engine/layout.h"
#include "quantise/quantiser.h"
#include "telemetry/metrics.h"

namespace runtime {

struct ParameterCounts {
  int64_t all = 0, trainable = 0;
};
ParameterCounts count_parameters(const Model& model);
// Returns a line such as "esm2: 7,512,353 trainable and 0 frozen parameters".
std::string describe_parameters(const Model& model);

class Job {
 public:
  // Checks the model and the layout, and allocates nothing. `local_model` is [model], with each
  // Hugging Face name replaced by the path of its download.
  Job(const Experiment& experiment, const World& world, PluginSection local_model,
      const Device& device);

  // Sets up the layout. A pipeline's stages are balanced on some samples of `dataset`.
  void set_up(const Dataset& dataset);

  // Each of these opens its dataset on first use.
  const Dataset& training_set();
  const Dataset& validation_set();
  const Loader::Source& training_data();
  // Without a [validation] section or held-out samples, this is the training data.
  Loader::Source validation_data();
  const PluginSection& validation_section() const {
    return experiment.validation ? *experiment.validation : experiment.data;
  }

  // Returns the split that data.validation_fraction gives, unless set_split() has replaced it.
  DataSplit split();
  void set_split(DataSplit split) {
    split_ = split;
    training_data_.reset();
  }

  // Returns the datasets opened so far, as "training" and "validation".
  std::map<std::string, const Dataset*> open_datasets() const;

  // Returns the validation loss on all ranks, or nullopt if `should_stop` returns true before a
  // batch. Once a rank has deferred a failure, `should_stop` must return true on all ranks.
  std::optional<ValidationMetrics> validate(int64_t step, const std::function<bool()>& should_stop);

  RandomKey key(const char* purpose) const { return experiment.run.key(purpose); }
  void log_summary() const;

  const Experiment& experiment;
  const World world;
  const Device& device;
  const PluginSection model_section;
  const Model model;
  Layout layout;
  Quantiser quantiser;

 private:
  Loader::Source source(const Dataset& dataset, SampleOrder order, std::optional<int64_t> end,
                        const char* purpose) const;

  std::optional<Dataset> training_set_, validation_set_;
  std::optional<DataSplit> split_;
  std::optional<Loader::Source> training_data_;
};

}  // namespace runtime

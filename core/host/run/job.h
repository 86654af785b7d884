// A Job holds what every command needs on a rank: the model, its layout and its data.
#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "data/data_source.h"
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

  // Sets up the layout. A pipeline's stages are balanced on some samples of `data`.
  void set_up(DataSources& data);

  // Starts where the run that `reached` describes has come to.
  Loader::Source training_data(const Manifest& reached = {});
  Loader::Source validation_data();
  BatchPlanner planner() const;
  std::unique_ptr<DatasetOrder> training_order(DataSource& source, const DataCursor& start) const;

  // Returns the validation loss on all ranks, or nullopt if `should_stop` returns true before a
  // batch. Once a rank has deferred a failure, `should_stop` must return true on all ranks.
  // `on_progress` gets the number of samples so far.
  std::optional<ValidationMetrics> validate(int64_t step, const std::function<bool()>& should_stop,
                                            const std::function<void(int64_t)>& on_progress = {});

  RandomKey key(const char* purpose) const { return experiment.run.key(purpose); }
  void log_summary() const;

  const Experiment& experiment;
  const World world;
  const Device& device;
  const PluginSection model_section;
  const Model model;
  Layout layout;
  Quantiser quantiser;
  // Without [validation] or held-out samples, `validation` has the sections of the training data.
  DataSources training, validation;
};

}  // namespace runtime

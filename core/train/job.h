// What every command needs on a rank: the model, its layout and its data.
#pragma once

#include <optional>

#include "data/loader.h"
#include "layout/layout.h"
#include "report/metrics.h"

namespace runtime {

struct ParameterCounts {
  int64_t all = 0, trainable = 0;
};
ParameterCounts count_parameters(const Model& model);
// "esm2: 7,512,353 trainable and 0 frozen parameters"
std::string describe_parameters(const Model& model);

class Job {
 public:
  // Selects the device, checks the model and the layout, and allocates nothing.
  Job(const Experiment& experiment, const World& world);

  // Each opens its dataset on first use.
  Loader::Source training_data();
  // Without a [validation] section or held-out samples, this is the training data.
  Loader::Source validation_data();

  // Of those opened so far, as "training" and "validation".
  std::map<std::string, int64_t> dataset_sizes() const;

  // The loss over the validation data, in which each sample counts once. All ranks get it, unless
  // `should_stop` says so before a batch.
  std::optional<ValidationMetrics> validate(int64_t step, const std::function<bool()>& should_stop);
  // The loss from each term's sum and count.
  double loss(std::span<const double> sums, std::span<const double> counts) const;
  // The root of one kind of randomness.
  RandomKey key(const char* purpose) const;
  void log_summary() const;

  const Experiment& experiment;
  const World world;
  const PluginSection model_section;
  const Model model;
  Layout layout;

 private:
  int64_t held_out_samples(const Dataset& dataset) const;
  Loader::Source source(const Dataset& dataset, const Section& settings, SampleOrder order,
                        std::optional<int64_t> end, const char* purpose) const;

  std::optional<Dataset> training_set_, validation_set_;
};

}  // namespace runtime

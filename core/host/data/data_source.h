#pragma once

#include <deque>

#include "data/data_order.h"
#include "data/dataset.h"

namespace runtime {

// A DataSource is one dataset of a job, for training or for validation. It opens on first use.
class DataSource {
 public:
  // For validation, `held_out_of` is the training source whose held-out samples it gives, or null.
  DataSource(const PluginSection& section, const Blueprint& model,
             DataSource* held_out_of = nullptr)
      : section(section), settings(section.settings), model_(model), held_out_of_(held_out_of) {}

  const std::string& name() const { return section.settings.name(); }
  // Adds flags of RT_STREAMING_EXTENSION, before the dataset is opened.
  void prefer(uint32_t flags) { streaming_ |= flags; }
  const Dataset& dataset();
  bool is_open() const { return dataset_.has_value(); }
  bool is_streamed() { return dataset().shards() != nullptr; }
  bool gives_held_out() const { return held_out_of_ != nullptr; }

  double weight() const { return (gives_held_out() ? *held_out_of_ : *this).settings.weight; }

  bool holds_out() const { return settings.validation_fraction > 0; }
  // Returns the split that data.validation_fraction gives, unless set_split() has replaced it.
  DataSplit split();
  void set_split(DataSplit split) { split_ = split; }
  // Counts the samples that are not held out. For a streamed dataset, that reads every shard's
  // size.
  int64_t count_training_samples();
  // Counts the samples of validation_order(). The dataset must not be streamed.
  int64_t count_validation_samples();

  std::unique_ptr<DatasetOrder> training_order(RandomKey key, const DataCursor& start);
  std::unique_ptr<DatasetOrder> validation_order();

  const PluginSection& section;
  const DataSettings settings;

 private:
  void check_same_samples();

  const Blueprint& model_;
  DataSource* held_out_of_;
  uint32_t streaming_ = 0;
  std::optional<Dataset> dataset_;
  std::optional<DataSplit> split_;
};

using DataSources = std::deque<DataSource>;

// Throws if `skipped` exceeds what the sources together allow, each in its number of epochs.
void check_skipped(DataSources& sources, int64_t skipped, const std::vector<int64_t>& epochs);

}  // namespace runtime

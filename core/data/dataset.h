#pragma once

#include <vector>

#include "abi/plugin.h"
#include "base/random.h"
#include "config/experiment.h"
#include "data/sample.h"

namespace runtime {

// A dataset plugin. Its const members may run on several threads at a time.
class Dataset {
 public:
  Dataset(const PluginSection& section, const Blueprint& model);

  int64_t size() const { return size_; }
  std::vector<int64_t> block_ends() const;
  int64_t length(int64_t index) const;
  // Nothing if the sample is damaged and data.max_skipped allows some.
  std::optional<Sample> read(int64_t index, RandomKey key) const;
  // Refuses more skipped samples than so many epochs allow.
  void check_skipped(int64_t skipped, int64_t epochs = 1) const;

 private:
  const Section& settings_;
  const Blueprint& model_;
  rt_dataset_api api_;
  PluginInstance instance_;
  int64_t size_ = 0;
};

// For a dry run: the plugin's stand-in for its largest sample, if it offers one.
std::optional<Sample> stand_in_sample(const PluginSection& section, const Blueprint& model);

}  // namespace runtime

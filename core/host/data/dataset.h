#pragma once

#include <set>
#include <vector>

#include "base/random.h"
#include "model/sample.h"
#include "plugin/experiment.h"
#include "plugin/plugin.h"

namespace runtime {

// The result has null members if the plugin does not offer the extension.
rt_contents_extension contents_extension(const Plugin& plugin);

// Wraps a dataset plugin. Its const members may run on several threads at a time.
class Dataset {
 public:
  Dataset(const PluginSection& section, const Blueprint& model);

  int64_t size() const { return size_; }
  std::vector<int64_t> block_ends() const;
  int64_t length(int64_t index) const;
  // Returns nullopt if the sample is damaged and data.max_skipped allows skipping.
  std::optional<Sample> read(int64_t index, RandomKey key) const;
  // Throws if `skipped` exceeds what data.max_skipped allows in `epochs` epochs.
  void check_skipped(int64_t skipped, int64_t epochs = 1) const;

  // Returns the plugin's hash of all samples, if it offers RT_CONTENTS_EXTENSION. The hash is
  // cached, since it may read many files. Call it only on the training thread.
  std::optional<std::string> contents_hash() const;
  // Returns the files that the plugin says it reads samples from, with symlinks resolved.
  std::set<fs::path> files() const;
  // Reads these samples with fixed random numbers, and leaves out those that are bad.
  std::vector<Sample> read_good(const std::vector<int64_t>& indices) const;
  // Hashes these samples as the model gets them, with fixed random numbers.
  std::string hash_of(const std::vector<int64_t>& indices) const;
  const Section& settings() const { return settings_; }
  const DataSettings& host_settings() const { return host_settings_; }

 private:
  Sample read_or_throw(int64_t index, RandomKey key) const;

  const Section& settings_;
  DataSettings host_settings_;
  const Blueprint& model_;
  rt_dataset_api api_;
  rt_contents_extension contents_;
  PluginInstance instance_;
  int64_t size_ = 0;
  mutable std::optional<std::string> contents_hash_;
};

// Returns a dummy of the dataset's largest sample for a dry run, if the plugin offers one.
std::optional<Sample> dummy_sample(const PluginSection& section, const Blueprint& model);

}  // namespace runtime

#pragma once

#include <set>
#include <vector>

#include "data/shards.h"
#include "plugin/plugin.h"

namespace runtime {

// The result has null members if the plugin does not offer the extension.
rt_contents_extension contents_extension(const Plugin& plugin);

// Wraps a dataset plugin, which either has an index of all its samples, or streams them.
class Dataset {
 public:
  // `streaming` holds the flags of RT_STREAMING_EXTENSION. Without them, the dataset has an index.
  Dataset(const PluginSection& section, const Blueprint& model,
          std::optional<uint32_t> streaming = std::nullopt);

  // Returns null unless the dataset streams.
  const Shards* shards() const { return shards_.get(); }
  // Returns all samples, or only the first chunk if the dataset streams.
  const std::shared_ptr<const Samples>& samples() const;
  // These two need an index.
  int64_t size() const { return samples()->size(); }
  std::vector<int64_t> block_ends() const;

  // Throws if `skipped` exceeds what data.max_skipped allows in `epochs` epochs.
  void check_skipped(int64_t skipped, int64_t epochs = 1) const;

  // Returns the plugin's hash of the samples, if it offers one. The hash is cached, since it may
  // read many files. Call it only on the training thread.
  std::optional<std::string> contents_hash() const;
  // Returns the files that the plugin says it reads samples from, with symlinks resolved.
  std::set<fs::path> files() const;
  // Hashes the versions of the remote files that are streamed, since the plugin's hash covers only
  // a part of them. Returns nullopt if there are none.
  std::optional<std::string> versions_hash() const;
  const Section& settings() const { return settings_; }
  const DataSettings& host_settings() const { return host_settings_; }

 private:
  const Section& settings_;
  DataSettings host_settings_;
  rt_dataset_api api_;
  rt_contents_extension contents_;
  std::shared_ptr<PluginInstance> instance_;
  std::unique_ptr<Shards> shards_;
  mutable std::shared_ptr<const Samples> samples_;
  mutable std::optional<std::string> contents_hash_;
};

// Returns a dummy of the dataset's largest sample for a dry run, if the plugin offers one.
std::optional<Sample> dummy_sample(const PluginSection& section, const Blueprint& model);

}  // namespace runtime

// Hashes the files that a run's settings name. Checkpoints store the hashes, so that files may move
// but cannot change unnoticed.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

using Contents = std::map<std::string, std::string>;

// A path option's hash is stored under its key, such as "model.tokenizer", or for a dataset under
// its name, such as "path". These are the others.
constexpr const char* kAllSamples = "all_samples";    // by the dataset's plugin
constexpr const char* kSomeSamples = "some_samples";  // by the host, if the plugin has no hash
constexpr const char* kFewSamples = "few_samples";    // to recognise the data after it has grown
constexpr const char* kHeldOutSamples = "held_out_samples";
constexpr const char* kVersions = "remote_versions";
constexpr const char* kValidationSamples = "validation_samples";  // only under keep_best
constexpr const char* kModelFiles = "model_files";                // by the model's plugin
constexpr const char* kComputeType = "compute_type";
inline std::string source_entry(const std::string& source) {
  return "weights of " + source;
}

// Returns StoredData::contents.
Contents hash_data(DataSource& source);
// If the run's checkpoint replaces a source whose files are gone, the hash comes from `resumed`.
Contents hash_contents(Job& job, const StoredSources& sources,
                       const std::optional<Manifest>& resumed);

// The following functions compute single entries of those.
Contents hash_samples(const Dataset& dataset);
// Hashes a few of the first `size` samples.
std::string hash_few(const Dataset& dataset, int64_t size);
std::string hash_held_out(const Dataset& dataset, DataSplit split);
// Hashes the files that a path option names. Returns nullopt for a missing file or a pattern. Data
// folders are skipped by default: they are slow to list, and a plugin may write its index there.
std::optional<std::string> hash_of_paths(const std::string& key, const Value& paths,
                                         bool with_data_folders = false);
// Returns nullopt if the weights cannot be read.
std::optional<std::string> hash_of_weights(const fs::path& path);

// Returns nullopt unless both have the hash.
std::optional<bool> are_equal(const Contents& first, const Contents& second,
                              const std::string& name);
// Compares the samples by the most complete hash that both have.
std::optional<bool> have_equal_samples(const Contents& first, const Contents& second);

// Returns true if the option locates a dataset's samples, and not a cache, for example.
bool is_data_path(const rt_option& option);
// Returns true if the option names model files other than weights, such as a tokenizer.
bool is_other_model_path(const Model& model, const rt_option& option);

}  // namespace runtime

// Hashes of what a run's settings name. A checkpoint keeps them, so that files may move and be
// copied, but not change unnoticed.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

using Contents = std::map<std::string, std::string>;

// Besides these, a path option has its hash under its own name, such as "model.tokenizer".
constexpr const char* kAllSamples = "all_samples";    // by the dataset's plugin
constexpr const char* kSomeSamples = "some_samples";  // by the host, in place of that
constexpr const char* kFewSamples = "few_samples";    // to know the data again once it has grown
constexpr const char* kHeldOutSamples = "held_out_samples";
constexpr const char* kValidationSamples = "validation_samples";  // only under keep_best
constexpr const char* kModelFiles = "model_files";                // by the model's plugin
constexpr const char* kComputeType = "compute_type";
inline std::string source_entry(const std::string& source) {
  return "weights of " + source;
}

// Where the run's own checkpoint stands in for a file that is gone, `resumed` gives the hash.
Contents hash_contents(Job& job, const StoredSources& sources,
                       const std::optional<Manifest>& resumed);

// These are the parts of that which a comparison may need alone.
Contents hash_samples(const Dataset& dataset);
// Of a few of the first `size` samples.
std::string hash_few(const Dataset& dataset, int64_t size);
std::string hash_held_out(const Dataset& dataset, DataSplit split);
// Of the files that a path option names. Nothing if one is missing, or is a pattern.
// A folder of data is slow to list, and a plugin may write its index there.
std::optional<std::string> hash_of_paths(const std::string& key, const Value& paths,
                                         bool with_data_folders = false);
// Nothing if they cannot be read.
std::optional<std::string> hash_of_weights(const fs::path& path);

// Nothing unless both have the hash.
std::optional<bool> are_equal(const Contents& first, const Contents& second,
                              const std::string& name);
// By the best hash that both have.
std::optional<bool> have_equal_samples(const Contents& first, const Contents& second);

// Whether the option says where a dataset's samples are, unlike that of a cache.
bool is_data_path(const rt_option& option);
// Whether it names files of the model that are not a source of weights, such as a tokenizer.
bool is_other_model_path(const Model& model, const rt_option& option);

}  // namespace runtime

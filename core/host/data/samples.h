#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/random.h"
#include "model/sample.h"
#include "plugin/experiment.h"

namespace runtime {

// Reads a plugin's samples by index: those of a whole dataset, or of one chunk. Its members may run
// on several threads at a time.
class Samples {
 public:
  struct Functions {
    decltype(rt_dataset_api::length) length;
    decltype(rt_dataset_api::read) read;
  };

  // `state` is the first argument of the functions.
  Samples(const PluginSection& section, const Blueprint& model, Functions functions,
          std::shared_ptr<void> state, int64_t size);

  int64_t size() const { return size_; }
  int64_t length(int64_t index) const;
  // Returns nullopt if the sample is damaged and data.max_skipped allows skipping.
  std::optional<Sample> read(int64_t index, RandomKey key) const;
  // Reads these samples with fixed random numbers, and leaves out those that are bad.
  std::vector<Sample> read_good(const std::vector<int64_t>& indices) const;
  // Hashes these samples as the model gets them, with fixed random numbers.
  std::string hash_of(const std::vector<int64_t>& indices) const;

 private:
  Sample read_or_throw(int64_t index, RandomKey key) const;

  const PluginSection& section_;
  const Blueprint& model_;
  Functions functions_;
  std::shared_ptr<void> state_;
  int64_t size_;
};

}  // namespace runtime

// Maps each position in the run to a sample. Memory use does not grow with the number of samples.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/random.h"

namespace runtime {

// Returns element `index` of a pseudo-random permutation of [0, size).
int64_t permute(int64_t index, int64_t size, RandomKey key);

// A Subset is a dataset's training or held-out samples, renumbered from 0. The dataset is cut into
// `held_out` equal ranges, and one sample of each is held out. The choice uses no seed, so runs
// with different seeds validate on the same samples.
class Subset {
 public:
  // `appended` samples follow the `total` that were split, and are all training samples.
  static Subset training(int64_t total, int64_t held_out, int64_t appended = 0) {
    return {total, held_out, total - held_out + appended, false};
  }
  static Subset validation(int64_t total, int64_t held_out) {
    return {total, held_out, held_out, true};
  }

  int64_t size() const { return size_; }
  // Returns the dataset's index of this subset's sample.
  int64_t operator[](int64_t index) const;
  // Returns how many of this subset's samples come before the dataset's index.
  int64_t count_before(int64_t dataset_index) const;

 private:
  Subset(int64_t total, int64_t held_out, int64_t size, bool is_validation)
      : total_(total), held_out_(held_out), size_(size), is_validation_(is_validation) {}
  int64_t held_out_sample(int64_t interval) const;

  int64_t total_;
  int64_t held_out_;
  int64_t size_;
  bool is_validation_;
};

// Epochs follow each other with no gap. Each shuffles the blocks, then the samples within each
// window of consecutive blocks, so that only a few blocks are read at a time.
class SampleOrder {
 public:
  static constexpr size_t kWindowBlocks = 16;

  // `block_ends` are dataset indices. Without a key, the samples are not shuffled.
  SampleOrder(Subset subset, const std::vector<int64_t>& block_ends, std::optional<RandomKey> key);

  int64_t epoch_size() const { return subset_.size(); }
  // Returns the dataset's index of the sample at `position`.
  int64_t at(int64_t position);

 private:
  void begin_epoch(int64_t epoch, RandomKey key);

  Subset subset_;
  std::optional<RandomKey> key_;
  std::vector<int64_t> block_starts_;  // subset indices, followed by the end
  int64_t epoch_ = -1;
  std::vector<int64_t> shuffled_blocks_;
  std::vector<int64_t> shuffled_starts_;  // followed by the end
};

}  // namespace runtime

// The parts of the data's state that checkpoints keep.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace runtime {

// Validation holds out `held_out` of a dataset's first `size` samples; see Subset. Of a streamed
// dataset, these count shards; see ShardSplit.
struct DataSplit {
  int64_t size = 0, held_out = 0;
  bool operator==(const DataSplit&) const = default;
};

// A lane reads one shard. Its current chunk is at `start`, after `first_sample` of the shard's
// samples.
struct Lane {
  int64_t shard = 0, start = 0, first_sample = 0;
};

// Says how far a run has come in one dataset.
struct DataCursor {
  int64_t samples = 0;  // consumed so far
  int64_t epoch = 0;    // of the latest sample, from 0

  // The rest is for a streamed dataset, and describes the current window; see StreamedOrder.
  int64_t window = 0, offset = 0;
  int64_t shards_begun = 0;  // in this epoch
  std::vector<Lane> lanes{};
  std::string layout{};  // a hash of all that gives the lanes their meaning
};

}  // namespace runtime

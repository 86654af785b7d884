#pragma once

#include <future>

#include "data/data_order.h"
#include "data/shards.h"

namespace runtime {

// Holds out samples of a streamed dataset. They come from a few evenly spaced shards, so that
// validation reads little besides them. The choice uses no seed.
class ShardSplit {
 public:
  ShardSplit(int64_t shard_count, double fraction);

  const std::vector<int64_t>& shards() const { return shards_; }
  bool holds_out(int64_t shard, int64_t sample) const;

 private:
  std::vector<int64_t> shards_;  // ascending
  double probability_ = 0;       // in those shards
};

// Each epoch shuffles the shards, and reads a few of them at once, each in a *lane*. A *window* is
// one chunk of each lane, and its samples are shuffled together. A lane whose shard has ended takes
// the next one. So the order depends only on the data and the key, and a cursor is a few numbers.
class StreamedOrder : public DatasetOrder {
 public:
  enum class Use : uint8_t { kTraining, kHeldOut, kAllOnce };

  // Without a key, it reads one shard at a time and shuffles nothing.
  StreamedOrder(const Shards& shards, ShardSplit split, Use use, std::optional<RandomKey> key,
                DataCursor start = {});

  std::optional<PlannedSample> peek() override;
  void advance() override;
  const DataCursor& cursor() const override { return window_.cursor; }

 private:
  struct Window {
    DataCursor cursor;
    // These two have an element for each of the cursor's lanes.
    std::vector<std::unique_ptr<Shards::Reader>> readers{};
    std::vector<Shards::Chunk> chunks{};
    std::vector<std::pair<size_t, int64_t>> samples{};  // lane and index, before shuffling
  };

  void fill_lanes(DataCursor& cursor) const;
  Window load(Window window) const;
  void start_next_window();

  const Shards& shards_;
  ShardSplit split_;
  Use use_;
  std::optional<RandomKey> key_;
  Window window_;
  bool is_loaded_ = false;
  std::future<Window> next_;  // It comes last, since its thread uses the other members.
};

}  // namespace runtime

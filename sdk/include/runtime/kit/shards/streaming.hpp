#pragma once

#include <optional>

#include <runtime/kit/shards.hpp>

namespace rt::shards {

// Reads the samples of a shard a run at a time, in the order of the tar. It reads no header before
// `start`. As in WebDataset, it expects a sample's members to be adjacent.
class EntryReader {
 public:
  struct Run {
    std::vector<Entry> entries;   // Some may lack required parts.
    std::optional<int64_t> next;  // the `start` of the rest, unless the shard has ended
  };

  EntryReader(const Shard& shard, std::vector<Parts> required, int64_t start);
  ~EntryReader();

  // Reads until it has about that many bytes or samples.
  Run next(int64_t bytes, int64_t samples);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rt::shards

#pragma once

#include "data/samples.h"

namespace runtime {

// Wraps a dataset that streams; see RT_STREAMING_EXTENSION. It must outlive its readers and chunks.
class Shards {
 public:
  struct Chunk {
    std::shared_ptr<const Samples> samples;
    int64_t next = RT_END_OF_SHARD;
  };

  class Reader {
   public:
    Reader(const Shards& shards, int64_t shard, int64_t start);
    Chunk next();

   private:
    const Shards& shards_;
    int64_t start_;
    std::shared_ptr<void> state_;
  };

  // Returns nullopt if the plugin does not offer the extension.
  static std::optional<rt_streaming_extension> offered_by(const Plugin& plugin);
  // `self` and `info` come from the extension's `create`.
  Shards(const PluginSection& section, const Blueprint& model, void* self,
         const rt_shards_info& info);

  const rt_shards_info& info() const { return info_; }
  int64_t size_of(int64_t shard) const;
  // Returns null past the last file.
  const char* file(int64_t index) const;

 private:
  std::shared_ptr<void> own(void* state, const char* name, void (*release)(void*)) const;

  const PluginSection& section_;
  const Blueprint& model_;
  rt_streaming_extension api_;
  void* self_;
  rt_shards_info info_;
};

}  // namespace runtime

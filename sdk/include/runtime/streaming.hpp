// The classes through which a dataset streams its data; see RT_STREAMING_EXTENSION.
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/plugin.hpp>
#include <runtime/random.hpp>
#include <runtime/sample.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

namespace rt {

// Holds the host's flags, such as RT_PREFER_INDEX, or nothing if the host needs an index.
using Streaming = std::optional<uint32_t>;

// Holds consecutive samples of one shard. Several threads read it at a time.
class Chunk {
 public:
  virtual ~Chunk() = default;
  virtual int64_t size() const = 0;
  virtual int64_t length(int64_t index) const = 0;
  virtual void read(int64_t index, const RandomKey& key, const Sample& sample) const = 0;
};

class ShardReader {
 public:
  struct Next {
    std::unique_ptr<Chunk> chunk;
    std::optional<int64_t> start;  // of the following chunk, unless the shard has ended
  };

  virtual ~ShardReader() = default;
  // A chunk may outlive its reader, and must depend only on its shard and its start.
  virtual Next next() = 0;
};

// Makes a reader of a function that returns the next chunk each time.
template <typename Function>
std::unique_ptr<ShardReader> reader_of(Function function) {
  struct Reader : ShardReader {
    explicit Reader(Function given) : function(std::move(given)) {}
    Next next() override { return function(); }
    Function function;
  };
  return std::make_unique<Reader>(std::move(function));
}

// It outlives its readers and their chunks. Its const members run on several threads at a time.
class Shards {
 public:
  virtual ~Shards() = default;
  // `start` is 0, or one that a reader of this shard has given, perhaps in an earlier process.
  virtual std::unique_ptr<ShardReader> open(int64_t shard, int64_t start) const = 0;
  // Only a dataset that streams despite RT_NEEDS_SHARD_SIZES needs this.
  virtual int64_t size(int64_t /*shard*/) const {
    fail("it streams, but cannot count its samples; set train.steps in place of train.epochs");
  }

  int64_t count = 0, shuffled_count = 1;
  uint64_t hash = 0;
  std::vector<std::filesystem::path> files;
};

namespace detail {

#if RT_ABI_MINOR >= 1
template <typename T>
rt_streaming_extension describe_streaming() {
  auto table = sized<rt_streaming_extension>();
  table.create = [](const rt_options* options, const rt_blueprint* model, uint32_t flags,
                    void** self, rt_shards_info* info) {
    return guard([&] {
      auto dataset = std::make_unique<T>(Options(options), Blueprint(model), Streaming(flags));
      if (const Shards* shards = dataset->shards()) {
        info->shard_count = shards->count;
        info->shuffled_count = shards->shuffled_count;
        info->hash = shards->hash;
      }
      *self = dataset.release();
    });
  };
  table.file = [](void* self, int64_t index, const char** out) {
    return guard([&] {
      const auto& files = self_as<T>(self).shards()->files;
      *out = index < std::ssize(files) ? files[index].c_str() : nullptr;
    });
  };
  table.shard_size = [](void* self, int64_t shard, int64_t* out) {
    return guard([&] { *out = self_as<T>(self).shards()->size(shard); });
  };
  table.open_reader = [](void* self, int64_t shard, int64_t start, void** reader) {
    return guard([&] { *reader = self_as<T>(self).shards()->open(shard, start).release(); });
  };
  table.next_chunk = [](void* reader, rt_chunk* out) {
    return guard([&] {
      auto [chunk, start] = self_as<ShardReader>(reader).next();
      out->size = chunk->size();
      out->next = start.value_or(RT_END_OF_SHARD);
      out->state = chunk.release();
    });
  };
  table.close_reader = [](void* reader) { delete static_cast<ShardReader*>(reader); };
  table.length = [](void* chunk, int64_t index, int64_t* out) {
    return guard([&] { *out = self_as<Chunk>(chunk).length(index); });
  };
  table.read = [](void* chunk, int64_t index, uint64_t key, rt_sample* out) {
    return guard([&] { self_as<Chunk>(chunk).read(index, RandomKey(key), Sample(out)); });
  };
  table.close_chunk = [](void* chunk) { delete static_cast<Chunk*>(chunk); };
  return table;
}
#endif

// Returns the streaming extension if `name` asks for it and `T` has shards(), or else null.
template <typename T>
const void* streaming_extension([[maybe_unused]] const char* name) {
#if RT_ABI_MINOR >= 1
  if constexpr (requires { &T::shards; }) {
    static const rt_streaming_extension extension = describe_streaming<T>();
    if (std::string_view(name) == RT_STREAMING_EXTENSION) return &extension;
  }
#endif
  return nullptr;
}

}  // namespace detail
}  // namespace rt

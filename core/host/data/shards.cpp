#include "data/shards.h"

#include "plugin/boundary.h"

namespace runtime {

std::optional<rt_streaming_extension> Shards::offered_by(const Plugin& plugin) {
  const void* offered = plugin.extension(RT_STREAMING_EXTENSION);
  if (offered == nullptr) return std::nullopt;
  const auto api = widen(static_cast<const rt_streaming_extension*>(offered));
  if (api.create == nullptr || api.open_reader == nullptr || api.next_chunk == nullptr ||
      api.length == nullptr || api.read == nullptr) {
    refuse("{}: its {} needs create, open_reader, next_chunk, length and read",
           plugin.path().string(), RT_STREAMING_EXTENSION);
  }
  return api;
}

Shards::Shards(const PluginSection& section, const Blueprint& model, void* self,
               const rt_shards_info& info)
    : section_(section),
      model_(model),
      api_(offered_by(*section.plugin).value()),
      self_(self),
      info_(info) {
  if (info.shard_count < 1 || info.shuffled_count < 1) {
    fail("plugin {}: it reads {} of {} shards at once, expected at least 1", section.plugin->name(),
         info.shuffled_count, info.shard_count);
  }
}

std::shared_ptr<void> Shards::own(void* state, const char* name, void (*release)(void*)) const {
  const CallSite site{section_.plugin->descriptor().name, name};
  return {state, [=](void* owned) { PluginCall::destroy(site, release, owned); }};
}

int64_t Shards::size_of(int64_t shard) const {
  if (api_.shard_size == nullptr)
    section_.settings.refuse("plugin", "it cannot count its samples; set train.steps");
  int64_t size = 0;
  section_.plugin->call("shard_size", nullptr,
                        [&] { return api_.shard_size(self_, shard, &size); });
  return size;
}

const char* Shards::file(int64_t index) const {
  const char* path = nullptr;
  if (api_.file != nullptr)
    section_.plugin->call("file", nullptr, [&] { return api_.file(self_, index, &path); });
  return path;
}

Shards::Reader::Reader(const Shards& shards, int64_t shard, int64_t start)
    : shards_(shards), start_(start) {
  void* state = nullptr;
  shards.section_.plugin->call("open_reader", nullptr, [&] {
    return shards.api_.open_reader(shards.self_, shard, start, &state);
  });
  state_ = shards.own(state, "close_reader", shards.api_.close_reader);
}

Shards::Chunk Shards::Reader::next() {
  const rt_streaming_extension& api = shards_.api_;
  const Plugin& plugin = *shards_.section_.plugin;
  rt_chunk chunk{sizeof(chunk)};
  plugin.call("next_chunk", nullptr, [&] { return api.next_chunk(state_.get(), &chunk); });
  std::shared_ptr<void> state = shards_.own(chunk.state, "close_chunk", api.close_chunk);
  if (chunk.size < 0 || (chunk.next != RT_END_OF_SHARD && chunk.next <= start_)) {
    fail(
        "plugin {}: the chunk at {} has {} samples and the next starts at {}, expected a later "
        "start",
        plugin.name(), start_, chunk.size, chunk.next);
  }
  start_ = chunk.next;
  return {std::make_shared<Samples>(shards_.section_, shards_.model_,
                                    Samples::Functions{api.length, api.read}, std::move(state),
                                    chunk.size),
          chunk.next};
}

}  // namespace runtime

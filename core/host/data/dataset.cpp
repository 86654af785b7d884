#include "data/dataset.h"

#include "base/checksum.h"
#include "base/url.h"
#include "plugin/boundary.h"
#include "remote/objects.h"

namespace runtime {
namespace {

rt_dataset_api checked_api(const Plugin& plugin) {
  const rt_dataset_api api = widen(plugin.descriptor().dataset);
  if (api.create == nullptr || api.size == nullptr || api.length == nullptr ||
      api.read == nullptr) {
    refuse("{}: a dataset needs create, size, length and read", plugin.path().string());
  }
  return api;
}

}  // namespace

rt_contents_extension contents_extension(const Plugin& plugin) {
  const auto* offered =
      static_cast<const rt_contents_extension*>(plugin.extension(RT_CONTENTS_EXTENSION));
  return offered != nullptr ? widen(offered) : rt_contents_extension{};
}

Dataset::Dataset(const PluginSection& section, const Blueprint& model,
                 std::optional<uint32_t> streaming)
    : settings_(section.settings),
      host_settings_(settings_),
      api_(checked_api(*section.plugin)),
      contents_(contents_extension(*section.plugin)) {
  const auto extension = streaming ? Shards::offered_by(*section.plugin) : std::nullopt;
  rt_shards_info info{sizeof(info)};
  instance_ = std::make_shared<PluginInstance>(*section.plugin, [&](void** self) {
    return extension ? extension->create(&section.settings, &model, *streaming, self, &info)
                     : api_.create(&section.settings, &model, self);
  });
  if (info.shard_count != 0) {
    shards_ = std::make_unique<Shards>(section, model, instance_->self(), info);
    contents_hash_ = fmt::format("{:016x}", info.hash);
    return;
  }
  int64_t size = 0;
  instance_->call("size", nullptr, api_.size, &size);
  if (size < 1) settings_.refuse("plugin", "the dataset has no samples");
  samples_ = std::make_shared<Samples>(section, model, Samples::Functions{api_.length, api_.read},
                                       std::shared_ptr<void>(instance_, instance_->self()), size);
}

const std::shared_ptr<const Samples>& Dataset::samples() const {
  for (int64_t shard = 0; !samples_ && shard < shards_->info().shard_count; ++shard) {
    Shards::Reader reader(*shards_, shard, 0);
    Shards::Chunk chunk = reader.next();
    while (chunk.samples->size() == 0 && chunk.next != RT_END_OF_SHARD) chunk = reader.next();
    if (chunk.samples->size() > 0) samples_ = chunk.samples;
  }
  if (!samples_) settings_.refuse("plugin", "the dataset has no samples");
  return samples_;
}

std::vector<int64_t> Dataset::block_ends() const {
  std::vector<int64_t> ends;
  for (int64_t begin = 0; begin < size(); begin = ends.back()) {
    ends.push_back(size());
    if (api_.block_end != nullptr)
      instance_->call("block_end", nullptr, api_.block_end, begin, &ends.back());
    if (ends.back() <= begin || ends.back() > size()) {
      fail("plugin {}: the block of sample {} ends at {}, expected {} to {}",
           instance_->plugin().name(), begin, ends.back(), begin + 1, size());
    }
  }
  return ends;
}

std::optional<std::string> Dataset::contents_hash() const {
  if (contents_.hash != nullptr && !contents_hash_) {
    uint64_t hash = 0;
    instance_->call("hash", nullptr, contents_.hash, &hash);
    contents_hash_ = fmt::format("{:016x}", hash);
  }
  return contents_hash_;
}

std::set<fs::path> Dataset::files() const {
  std::set<fs::path> files;
  for (int64_t index = 0;; ++index) {
    const char* path = shards_ ? shards_->file(index) : nullptr;
    if (!shards_ && contents_.file != nullptr)
      instance_->call("file", nullptr, contents_.file, index, &path);
    if (path == nullptr) return files;
    files.insert(is_url(path) ? path : fs::weakly_canonical(path));
  }
}

std::optional<std::string> Dataset::versions_hash() const {
  std::string versions;
  for (int64_t index = 0; shards_ && shards_->file(index) != nullptr; ++index) {
    if (const char* path = shards_->file(index); is_url(path))
      versions += remote::object_at(path).version + '\n';
  }
  return versions.empty() ? std::nullopt : std::optional(checksum(versions));
}

std::optional<Sample> dummy_sample(const PluginSection& section, const Blueprint& model) {
  const rt_dataset_api api = checked_api(*section.plugin);
  if (api.stand_in == nullptr) return std::nullopt;
  Sample sample(model, 0);
  section.plugin->call("stand_in", nullptr,
                       [&] { return api.stand_in(&section.settings, &model, &sample); });
  for (size_t i = 0; i < model.fields.size(); ++i) {
    if (!sample.field(i).defined()) continue;
    sample.finish();
    return sample;
  }
  return std::nullopt;
}

void Dataset::check_skipped(int64_t skipped, int64_t epochs) const {
  const auto limit = host_settings_.max_skipped;
  if ((skipped + epochs - 1) / epochs <= limit) return;
  settings_.refuse("max_skipped",
                   "got {}, but {} damaged samples were met in {} epoch{}; fix the samples that "
                   "the warnings name, or raise the limit",
                   limit, skipped, epochs, epochs > 1 ? "s" : "");
}

}  // namespace runtime

#include "data/dataset.h"

#include "base/checksum.h"
#include "plugin/boundary.h"
#include "telemetry/log.h"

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

Dataset::Dataset(const PluginSection& section, const Blueprint& model)
    : settings_(section.settings),
      host_settings_(settings_),
      model_(model),
      api_(checked_api(*section.plugin)),
      contents_(contents_extension(*section.plugin)),
      instance_(*section.plugin,
                [&](void** self) { return api_.create(&section.settings, &model, self); }) {
  instance_.call("size", nullptr, api_.size, &size_);
  if (size_ < 1) section.settings.refuse("plugin", "the dataset has no samples");
}

std::vector<int64_t> Dataset::block_ends() const {
  std::vector<int64_t> ends;
  for (int64_t begin = 0; begin < size_; begin = ends.back()) {
    ends.push_back(size_);
    if (api_.block_end != nullptr)
      instance_.call("block_end", nullptr, api_.block_end, begin, &ends.back());
    if (ends.back() <= begin || ends.back() > size_) {
      fail("plugin {}: the block of sample {} ends at {}, expected {} to {}",
           instance_.plugin().name(), begin, ends.back(), begin + 1, size_);
    }
  }
  return ends;
}

int64_t Dataset::length(int64_t index) const {
  int64_t length = 0;
  instance_.call("length", nullptr, api_.length, index, &length);
  return std::max<int64_t>(length, 1);  // A length of 0 would never fill a token budget.
}

Sample Dataset::read_or_throw(int64_t index, RandomKey key) const {
  Sample sample(model_, index);
  instance_.call("read", std::string(sample.name()).c_str(), api_.read, index, key.value(),
                 &sample);
  sample.finish();
  return sample;
}

std::optional<Sample> Dataset::read(int64_t index, RandomKey key) const {
  try {
    return read_or_throw(index, key);
  } catch (const Damaged& damage) {
    if (host_settings_.max_skipped == 0)
      refuse("{}. To skip such samples, set data.max_skipped", damage.what());
    warn_from_any_rank(fmt::format("skipping a sample: {}", damage.what()));
    return std::nullopt;
  }
}

std::optional<std::string> Dataset::contents_hash() const {
  if (contents_.hash != nullptr && !contents_hash_) {
    uint64_t hash = 0;
    instance_.call("hash", nullptr, contents_.hash, &hash);
    contents_hash_ = fmt::format("{:016x}", hash);
  }
  return contents_hash_;
}

std::set<fs::path> Dataset::files() const {
  std::set<fs::path> files;
  for (int64_t index = 0; contents_.file != nullptr; ++index) {
    const char* path = nullptr;
    instance_.call("file", nullptr, contents_.file, index, &path);
    if (path == nullptr) break;
    files.insert(fs::weakly_canonical(path));
  }
  return files;
}

std::vector<Sample> Dataset::read_good(const std::vector<int64_t>& indices) const {
  std::vector<Sample> samples;
  for (const int64_t index : indices) {
    try {
      samples.push_back(read_or_throw(index, RandomKey(0).child(index)));
    } catch (const Error& error) {
      // A bad sample is reported when the run reaches it.
      if (error.exit_status() != RT_BAD_INPUT) throw;
    }
  }
  return samples;
}

std::string Dataset::hash_of(const std::vector<int64_t>& indices) const {
  std::string hashes;
  for (const int64_t index : indices) {
    for (const Sample& sample : read_good({index})) hashes += sample.hash();
  }
  return checksum(hashes);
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

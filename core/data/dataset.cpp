#include "data/dataset.h"

#include "abi/boundary.h"
#include "report/log.h"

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

Dataset::Dataset(const PluginSection& section, const Blueprint& model)
    : settings_(section.settings),
      model_(model),
      api_(checked_api(*section.plugin)),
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
  return std::max<int64_t>(length, 1);  // so that a budget of tokens always fills up
}

std::optional<Sample> Dataset::read(int64_t index, RandomKey key) const {
  Sample sample(model_, index);
  try {
    instance_.call("read", std::string(sample.name()).c_str(), api_.read, index, key.value(),
                   &sample);
  } catch (const Damaged& damage) {
    if (settings_.get<int64_t>("max_skipped") == 0)
      refuse("{}. To skip such samples, set data.max_skipped", damage.what());
    warn_from_any_rank(fmt::format("skipping a sample: {}", damage.what()));
    return std::nullopt;
  }
  sample.finish();
  return sample;
}

std::optional<Sample> stand_in_sample(const PluginSection& section, const Blueprint& model) {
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
  const auto limit = settings_.get<int64_t>("max_skipped");
  if ((skipped + epochs - 1) / epochs <= limit) return;
  settings_.refuse("max_skipped",
                   "got {}, but {} damaged samples were met in {} epoch{}; mend those that the "
                   "warnings name, or raise it",
                   limit, skipped, epochs, epochs > 1 ? "s" : "");
}

}  // namespace runtime

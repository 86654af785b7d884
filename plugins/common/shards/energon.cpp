// Megatron-Energon's .nv-meta/split.yaml, which lists each split's shards and what to leave out.
#include <yaml-cpp/yaml.h>

#include "shards/shards.h"

namespace shards {
namespace {

constexpr int64_t kMaxSplitBytes = 1 << 28;

std::vector<std::string> names_in(const YAML::Node& list) {
  std::vector<std::string> names;
  if (!list || list.IsNull()) return names;
  for (const std::string& item : list.as<std::vector<std::string>>())
    std::ranges::move(files::expand_ranges(item), std::back_inserter(names));
  return names;
}

}  // namespace

std::vector<Shard> energon_split(const rt::Options& options, const files::Path& folder) {
  const files::Path path = folder / ".nv-meta" / "split.yaml";
  const std::string split = options.find<std::string>("split").value_or("train");
  std::vector<std::string> names;
  std::set<std::string> excluded;  // SHARD, or SHARD/KEY
  try {
    const YAML::Node file = YAML::Load(files::read(path, kMaxSplitBytes));
    std::string filled;
    for (const auto& [name, list] : file["split_parts"].as<std::map<std::string, YAML::Node>>()) {
      if (name == split) names = names_in(list);
      if (list.size() > 0) filled += " " + name;
    }
    if (names.empty())
      options.refuse("split", path.string(), " lists no shards for \"", split,
                     "\"; it has:", filled);
    std::ranges::move(names_in(file["exclude"]), std::inserter(excluded, excluded.end()));
  } catch (const YAML::Exception& error) {
    rt::refuse(path.string(), ": expected lists of shards under split_parts: ", error.what());
  }

  std::vector<Shard> shards;
  for (const std::string& name : names) {
    if (excluded.contains(name)) continue;
    Shard& shard = shards.emplace_back(folder / name);
    if (!exists(shard.path)) rt::refuse(path.string(), " lists ", name, ", which does not exist");
    for (auto item = excluded.lower_bound(name + "/");
         item != excluded.end() && item->starts_with(name + "/"); ++item)
      shard.excluded_keys.insert(item->substr(name.size() + 1));
  }
  if (shards.empty()) options.refuse("split", path.string(), " excludes all shards of ", split);
  return shards;
}

}  // namespace shards

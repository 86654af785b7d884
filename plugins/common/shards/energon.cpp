// Megatron-Energon's .nv-meta/split.yaml, which lists each split's shards and what to leave out.
#include <yaml-cpp/yaml.h>

#include "shards/shards.h"

namespace shards {
namespace {

// yaml-cpp takes hundreds of bytes for each item.
constexpr size_t kMaxSplitBytes = 1 << 24, kMaxNames = 1 << 21, kMaxNameBytes = 1 << 28;

// Ranges and YAML's aliases both let a short file stand for very many names.
std::vector<std::string> names_in(const YAML::Node& list, const files::Path& path) {
  std::vector<std::string> names;
  if (!list || list.IsNull()) return names;
  size_t bytes = 0;
  try {
    if (!list.IsSequence()) rt::refuse("expected lists of shards under split_parts and exclude");
    for (const YAML::Node& item : list) {
      for (std::string& name : files::expand_ranges(item.as<std::string>())) {
        bytes += names.emplace_back(std::move(name)).size();
        if (names.size() > kMaxNames || bytes > kMaxNameBytes)
          rt::refuse("a list has over ", kMaxNames, " names or ", kMaxNameBytes, " bytes");
      }
    }
  } catch (const rt::Error& error) {
    rt::refuse(path.string(), ": ", error.what());
  }
  return names;
}

bool leaves_its_folder(const files::Path& name) {
  return name.is_absolute() || std::count(name.begin(), name.end(), "..") > 0;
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
    const YAML::Node splits = file["split_parts"];
    if (!splits.IsMap()) rt::refuse(path.string(), ": expected lists of shards under split_parts");
    for (const auto& part : splits) {
      if (part.second.size() > 0 && filled.size() < 200) filled += " " + part.first.Scalar();
    }
    names = names_in(splits[split], path);
    if (names.empty())
      options.refuse("split", path.string(), " lists no shards for \"", split,
                     "\"; it has:", filled);
    std::ranges::move(names_in(file["exclude"], path), std::inserter(excluded, excluded.end()));
  } catch (const YAML::Exception& error) {
    rt::refuse(path.string(), ": expected lists of shards under split_parts: ", error.what());
  }

  std::vector<Shard> shards;
  for (const std::string& name : names) {
    if (excluded.contains(name)) continue;
    if (leaves_its_folder(name))
      rt::refuse(path.string(), " lists ", name, ", which is not in its folder");
    Shard& shard = shards.emplace_back(folder / name);
    if (std::error_code unreachable; !exists(shard.path, unreachable))
      rt::refuse(path.string(), " lists ", name, ", which does not exist");
    for (auto item = excluded.lower_bound(name + "/");
         item != excluded.end() && item->starts_with(name + "/"); ++item)
      shard.excluded_keys.insert(item->substr(name.size() + 1));
  }
  if (shards.empty()) options.refuse("split", path.string(), " excludes all shards of ", split);
  return shards;
}

}  // namespace shards

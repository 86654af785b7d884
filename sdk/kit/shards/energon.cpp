// Reads Megatron-Energon's .nv-meta/split.yaml or split.json, which lists each split's shards and
// the samples to exclude.
#include <yaml-cpp/yaml.h>

#include <runtime/kit/shards.hpp>

namespace rt::shards {
namespace {

// yaml-cpp takes hundreds of bytes for each item.
constexpr size_t kMaxSplitBytes = 1 << 24, kMaxNames = 1 << 21, kMaxListBytes = 1 << 28;

// Brace ranges and YAML aliases both let a short file expand to a huge number of names.
std::vector<std::string> names_in(const YAML::Node& list, const files::Path& path) {
  std::vector<std::string> names;
  if (!list || list.IsNull()) return names;
  size_t bytes = 0;
  try {
    if (!list.IsSequence()) rt::refuse("expected lists of shards under split_parts and exclude");
    for (const YAML::Node& item : list) {
      for (const std::string& name : files::expand_ranges(item.as<std::string>())) {
        bytes += names.emplace_back(plain_name(name)).size();
        if (names.size() > kMaxNames || bytes > kMaxListBytes)
          rt::refuse("a list has over ", kMaxNames, " names or ", kMaxListBytes, " bytes");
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

// Energon prefers the YAML file. The YAML parser also reads JSON.
files::Path split_file(const files::Path& folder) {
  for (const char* name : {"split.yaml", "split.json"}) {
    if (files::status_of(folder / name)) return folder / name;
  }
  rt::refuse(folder.string(), " has neither split.yaml nor split.json; run `energon prepare`");
}

struct Lists {
  std::vector<std::string> chosen;
  std::set<std::string> trained;   // the train split, if another is chosen
  std::set<std::string> excluded;  // SHARD, or SHARD/KEY
};

Lists read_lists(const rt::Options& options, const files::Path& path, const std::string& split) {
  try {
    const YAML::Node file = YAML::Load(files::read(path, kMaxSplitBytes));
    const YAML::Node splits = file["split_parts"];
    if (!splits.IsMap()) rt::refuse(path.string(), ": expected lists of shards under split_parts");
    for (const auto& item : file) {
      if (const std::string& key = item.first.Scalar(); key != "split_parts" && key != "exclude")
        rt::refuse(path.string(), ": got the key \"", key, "\", expected split_parts or exclude");
    }
    std::string filled;
    for (const auto& part : splits) {
      if (part.second.size() > 0 && filled.size() < 200) filled += " " + part.first.Scalar();
    }
    const auto set_of = [&](const YAML::Node& list) {
      const std::vector<std::string> names = names_in(list, path);
      return std::set(names.begin(), names.end());
    };
    Lists lists{names_in(splits[split], path), {}, set_of(file["exclude"])};
    if (lists.chosen.empty())
      options.refuse("split", path.string(), " lists no shards for \"", split,
                     "\"; it has:", filled);
    if (split != "train") lists.trained = set_of(splits["train"]);
    return lists;
  } catch (const YAML::Exception& error) {
    rt::refuse(path.string(), ": expected lists of shards under split_parts: ", error.what());
  }
}

// An exclusion whose shard is misspelt would leave its sample in.
void check_exclusions(const Lists& lists, const files::Path& folder, const files::Path& path) {
  std::set known(lists.chosen.begin(), lists.chosen.end());
  for (const std::string& item : lists.excluded) {
    bool has_shard = false;
    for (size_t end = 0; !has_shard && end != std::string::npos;) {
      const std::string shard = item.substr(0, end = item.find('/', end + 1));
      has_shard = known.contains(shard) || files::is_file(folder / shard);
      if (has_shard) known.insert(shard);
    }
    if (!has_shard) {
      rt::refuse(path.string(), " excludes ", item, ", which names no shard of ", folder.string(),
                 "; expected SHARD or SHARD/KEY, with the shard spelt as under split_parts");
    }
  }
}

}  // namespace

std::vector<Shard> energon_split(const rt::Options& options, const files::Path& folder) {
  const files::Path path = split_file(folder / ".nv-meta");
  const std::string split = options.find<std::string>("split").value_or("train");
  const Lists lists = read_lists(options, path, split);
  std::vector<Shard> shards;
  for (const std::string& name : lists.chosen) {
    if (lists.excluded.contains(name)) continue;
    if (leaves_its_folder(name))
      rt::refuse(path.string(), " lists ", name, ", which is not in its folder");
    if (lists.trained.contains(name))
      rt::refuse(path.string(), " lists ", name, " for both train and ", split, "; keep it in one");
    Shard& shard = shards.emplace_back(folder / name);
    if (!files::status_of(shard.path))
      rt::refuse(path.string(), " lists ", name, ", which does not exist");
    for (auto item = lists.excluded.lower_bound(name + "/");
         item != lists.excluded.end() && item->starts_with(name + "/"); ++item)
      shard.excluded_keys.insert(plain_name(item->substr(name.size() + 1)));
  }
  if (shards.empty()) options.refuse("split", path.string(), " excludes all shards of ", split);
  check_exclusions(lists, folder, path);
  return shards;
}

}  // namespace rt::shards

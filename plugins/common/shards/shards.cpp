#include "shards/shards.h"

#include <ranges>

#include "records/json_records.h"
#include "records/skip_budget.h"

namespace shards {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extent, offset, size)

namespace {

using nlohmann::json;

std::string listed(const auto& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "." : ", .") + part;
  return text;
}

// The key ends at the first dot of the file's own name. Hidden files, such as the ._ companions
// that macOS packs, belong to no sample.
std::map<std::string, Entry> entries_of(const Shard& shard) {
  std::map<std::string, Entry> entries;
  for (const auto& [name, extent] : list_members(shard.path)) {
    const size_t file_name = name.rfind('/') + 1, dot = name.find('.', file_name);
    const std::string key = name.substr(0, dot);
    if (dot == file_name || dot == std::string::npos || shard.excluded_keys.contains(key)) continue;
    Entry& entry = entries.try_emplace(key, shard.path, key).first->second;
    if (!entry.parts.emplace(files::lower_case(name.substr(dot + 1)), extent).second)
      rt::refuse(shard.path.string(), ": it holds ", name, " in two spellings; keep one");
  }
  return entries;
}

records::Store open_store(const rt::Options& options, const std::vector<Shard>& shards,
                          const std::vector<Parts>& required) {
  std::vector<files::Path> paths;
  json settings{required, options.get<int64_t>("max_skipped")};
  for (const Shard& shard : shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  return {options, "shards", records::packed(settings), paths, [&](const records::Store::Add& add) {
            for_each_entry(options, shards, required, [&](size_t shard, const Entry& entry) {
              add(records::packed({shard, entry.key, entry.parts}));
            });
          }};
}

}  // namespace

rt::Option split_option() {
  return rt::Option::string("split", "Of an Energon folder: train, val or test. Default: train");
}

std::vector<Shard> find(const rt::Options& options, const files::Path& path) {
  if (is_directory(path / ".nv-meta")) return energon_split(options, path);
  if (options.find<std::string>("split").value_or("train") != "train")
    options.refuse("split", path.string(), " is no Energon folder, since it has no .nv-meta");
  // Compressed ones are found so that they can be refused by name.
  const std::vector<std::string> endings{".tar",     ".tgz",    ".tar.gz",
                                         ".tar.bz2", ".tar.xz", ".tar.zst"};
  if (!is_directory(path))
    return std::vector<Shard>(files::has_ending(path, endings) ? 1 : 0, {path});
  std::vector<Shard> shards;
  for (const files::Path& file : files::in_folder(path, endings)) shards.push_back({file});
  return shards;
}

void for_each_entry(const rt::Options& options, const std::vector<Shard>& shards,
                    const std::vector<Parts>& required,
                    const std::function<void(size_t shard, const Entry&)>& visit) {
  records::SkipBudget skips(options);
  for (size_t number = 0; number < shards.size(); ++number) {
    std::vector<std::string> strays;
    const std::map<std::string, Entry> entries = entries_of(shards[number]);
    for (const auto& [key, entry] : entries) {
      const auto has = [&entry](const Parts& parts) { return entry.find(parts) != nullptr; };
      if (std::ranges::none_of(required, has)) {
        strays.push_back(key);
        continue;
      }
      try {
        for (const Parts& parts : required) entry.require(parts);
      } catch (const rt::Error& error) {
        skips.spend_on(error.what());
      }
      visit(number, entry);
    }
    if (entries.empty()) rt::refuse(shards[number].path.string(), ": it holds no KEY.PART files");
    if (strays.size() == entries.size()) entries.begin()->second.require(required.front());
    if (!strays.empty()) {
      rt::warn(shards[number].path.string(), ": passing over ", strays.size(),
               " keys that have no part of a sample, such as ", strays[0]);
    }
  }
}

std::string Entry::name() const {
  return rt::text(shard.string(), ": sample ", key);
}

const Extent* Entry::find(const Parts& wanted) const {
  for (const std::string& part : wanted) {
    if (const auto found = parts.find(part); found != parts.end()) return &found->second;
  }
  return nullptr;
}

const Extent& Entry::require(const Parts& wanted) const {
  const Extent* extent = find(wanted);
  if (extent != nullptr) return *extent;
  rt::refuse(name(), " has only ", listed(std::views::keys(parts)), ", and lacks ",
             wanted.size() > 1 ? "one of " : "", listed(wanted));
}

std::string Entry::read(const Parts& wanted, int64_t max_bytes) const {
  const auto [offset, size] = require(wanted);
  if (size > max_bytes)
    rt::refuse(name(), ": its ", listed(wanted), " has ", size, " bytes, expected at most ",
               max_bytes);
  return files::read(shard, offset, size);
}

Samples::Samples(const rt::Options& options, std::vector<Shard> shards,
                 const std::vector<Parts>& required)
    : shards_(std::move(shards)), store_(open_store(options, shards_, required)) {}

Entry Samples::operator[](int64_t index) const {
  const json record = json::from_msgpack(store_.record(index));
  return {shards_.at(record[0]).path, record[1], record[2]};
}

}  // namespace shards

#include <optional>
#include <ranges>
#include <span>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/parallel.hpp>
#include <runtime/kit/records/skip_budget.hpp>
#include <runtime/kit/shards.hpp>

namespace rt::shards {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extent, offset, size)

namespace {

using nlohmann::json;

constexpr int kIndexFormat = 3;

std::string listed(const auto& parts) {
  std::string text;
  for (const std::string& part : parts)
    text += (text.empty() ? "" : ", ") + (part.empty() ? "a member with no suffix" : "." + part);
  return text;
}

// Matches other archives, partial downloads, and lists of records that only some datasets read.
bool may_be_a_shard(const files::Path& file) {
  const std::string name = files::lower_case(file.filename().string());
  return (name.find(".tar.") != std::string::npos && !files::is_metadata_file(file) &&
          !name.ends_with(".bin")) ||
         files::has_suffix(file, {".zip", ".7z", ".txz", ".tbz2", ".jsonl", ".ndjson"});
}

void count_in(records::SkipBudget& skips, const Entry& entry, const std::vector<Parts>& required) {
  std::string damage;
  try {
    for (const Parts& parts : required) entry.require(parts);
  } catch (const rt::Error& error) {
    damage = error.what();
  }
  damage.empty() ? skips.count_valid() : skips.count_damaged(damage);
}

records::Store open_store(const rt::Options& options, const std::vector<Shard>& shards,
                          const std::vector<Parts>& required) {
  std::vector<files::Path> paths;
  json settings{kIndexFormat, required, options.get<int64_t>("max_skipped")};
  for (const Shard& shard : shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  using Hashed = std::vector<std::pair<Entry, uint64_t>>;
  const auto hash_entries = [&](const Shard& shard) {
    Hashed hashed;
    const files::InputFile file(shard.path);
    for (auto& [key, entry] : entries_of(shard, required)) {
      files::Hash contents;
      for (const Parts& parts : required) {
        const Extent* extent = entry.find(parts);
        contents.add(extent != nullptr ? hash_of_member(file, parts.front(), *extent) : 0);
      }
      hashed.emplace_back(std::move(entry), contents.value());
    }
    return hashed;
  };
  const auto produce = [&](const records::Store::Add& add) {
    size_t done = 0;
    records::SkipBudget skips(options);
    if (const json state = add.resumed(); !state.is_null()) {
      done = state[0];
      state[1].get_to(skips);
    }
    records::InOrder<Hashed> tasks([&](const Hashed& hashed) {
      for (const auto& [entry, contents] : hashed) {
        count_in(skips, entry, required);
        add(records::to_msgpack({done, entry.key, entry.parts}), std::to_string(contents));
      }
      skips.end_file();
      add.progress(done++, 1);
      add.mark([&] { return json::array({done, skips}); });
    });
    for (const Shard& shard : std::span(shards).subspan(done))
      tasks.add([&] { return hash_entries(shard); });
    tasks.finish();
  };
  return {options, "shards", records::to_msgpack(settings), paths, produce};
}

}  // namespace

rt::Option split_option() {
  return rt::Option::string("split",
                            "The split of an Energon folder or of Parquet files, such as train, "
                            "val or test. Default: train");
}

std::vector<Shard> find(const rt::Options& options, const files::Path& path,
                        const std::vector<std::string>& record_fields) {
  if (files::is_folder(path / ".nv-meta")) return energon_split(options, path);
  if (options.find<std::string>("split").value_or("train") != "train")
    options.refuse("split", path.string(), " is not an Energon folder, since it has no .nv-meta");
  // Compressed tars are included so that the error can name them.
  const std::vector<std::string> suffixes{".tar",     ".tgz",    ".tar.gz",
                                          ".tar.bz2", ".tar.xz", ".tar.zst"};
  if (!files::is_folder(path))
    return std::vector<Shard>(files::has_suffix(path, suffixes) ? 1 : 0, {path});
  std::vector<Shard> shards;
  const auto may_hold_samples = [&](const files::Path& file) {
    return may_be_a_shard(file) || records::is_list_with(file, record_fields);
  };
  for (const files::Path& file : files::all_in_folder(path, suffixes, may_hold_samples))
    shards.push_back({file});
  return shards;
}

void for_each_entry(const rt::Options& options, const std::vector<Shard>& shards,
                    const std::vector<Parts>& required,
                    const std::function<void(size_t shard, const Entry&)>& visit) {
  records::SkipBudget skips(options);
  for (size_t number = 0; number < shards.size(); ++number) {
    for (const auto& [key, entry] : entries_of(shards[number], required)) {
      count_in(skips, entry, required);
      visit(number, entry);
    }
    skips.end_file();
  }
}

uint64_t hash_of_member(const files::InputFile& shard, const std::string& part, Extent extent) {
  constexpr int64_t kMaxWholeBytes = 1 << 20;
  const bool is_image = files::has_suffix("." + part, {".jpg", ".jpeg", ".png", ".webp"});
  if (is_image || extent.size > kMaxWholeBytes)
    return files::Hash().add_ends_of(shard, extent.offset, extent.size).value();
  return files::Hash().add(extent.size).add(shard.read(extent.offset, extent.size)).value();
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

}  // namespace rt::shards

#include <algorithm>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/shards/streaming.hpp>

#include "members.h"

namespace rt::shards {
namespace {

bool are_mostly_complete(const std::map<std::string, Entry>& entries,
                         const std::vector<Parts>& required) {
  const auto is_complete = [&](const auto& item) {
    return std::ranges::all_of(
        required, [&](const Parts& parts) { return item.second.find(parts) != nullptr; });
  };
  return 2 * std::ranges::count_if(entries, is_complete) > std::ssize(entries);
}

bool is_note(const std::string& name, const std::vector<Parts>& required) {
  const auto is_among = [&](const Parts& parts) { return files::has_suffix(name, parts); };
  return files::is_metadata_file(name) && std::ranges::none_of(required, is_among);
}

// A hard link has the offset of an earlier member, so the last offset marks a sample's place.
int64_t place_of(const Entry& entry) {
  int64_t last = 0;
  for (const auto& [part, extent] : entry.parts) last = std::max(last, extent.offset);
  return last;
}

}  // namespace

struct EntryReader::State {
  Shard shard;
  std::vector<Parts> required;
  MemberReader reader;
  std::optional<Member> upcoming = reader.next();
  std::optional<Members> all_members{};  // listed only for a link to an earlier run
};

EntryReader::EntryReader(const Shard& shard, std::vector<Parts> required, int64_t start)
    : state_(new State{shard, std::move(required), MemberReader(shard.path, start)}) {
  if (start == 0 && !state_->upcoming)
    rt::refuse(shard.path.string(), ": it holds no KEY.PART files");
}

EntryReader::~EntryReader() = default;

EntryReader::Run EntryReader::next(int64_t bytes, int64_t samples) {
  auto& [shard, required, reader, upcoming, all_members] = *state_;
  const auto earlier = [&]() -> const Members& {
    return all_members ? *all_members : all_members.emplace(list_members(shard.path));
  };
  const int64_t first = upcoming ? upcoming->header_offset : 0;
  Members members;
  std::set<std::string> groups;
  bool is_scattered = false;
  for (std::string group; upcoming; upcoming = reader.next()) {
    // macOS puts ._NAME before each file.
    const bool is_hidden = upcoming->name[upcoming->name.rfind('/') + 1] == '.';
    if (const std::string own = up_to_first_dot(upcoming->name); !is_hidden && own != group) {
      // A tar whose samples are scattered, or are sorted by suffix, is read as a whole.
      is_scattered = is_scattered || groups.contains(own);
      // A run of only notes would count as damaged.
      if (!is_scattered && !groups.empty() && !is_note(upcoming->name, required) &&
          (upcoming->header_offset - first >= bytes || std::ssize(groups) >= samples)) {
        if (are_mostly_complete(entries_among(members, shard, required), required)) break;
        bytes *= 2;
        samples *= 2;
      }
      groups.insert(group = own);
    }
    reader.add(*upcoming, members, earlier);
  }
  Run run{{}, upcoming ? std::optional(upcoming->header_offset) : std::nullopt};
  for (auto& [key, entry] : entries_among(members, shard, required))
    run.entries.push_back(std::move(entry));
  std::ranges::stable_sort(run.entries, {}, place_of);
  return run;
}

}  // namespace rt::shards

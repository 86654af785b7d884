// Decides which sample a tar member belongs to. In WebDataset a key ends at the first dot of the
// base name, but real file names contain dots, as in 2024.07.11.jpg. So any stem that has all
// required parts is also a key.
#include <algorithm>
#include <optional>

#include <runtime/kit/files/file_types.hpp>

#include "members.h"

namespace rt::shards {
namespace {

constexpr size_t kNone = std::string::npos;

size_t own_name_at(const std::string& name) {
  return name.rfind('/') + 1;
}

// Returns the name without its suffix, if that is one of `parts`.
std::optional<std::string> stem_of(const std::string& name, const Parts& parts) {
  const std::string own = files::lower_case(name.substr(own_name_at(name)));
  size_t longest = 0;
  for (const std::string& part : parts) {
    if (own.size() > part.size() + 1 && own.ends_with("." + part))
      longest = std::max(longest, part.size() + 1);
  }
  return longest > 0 ? std::optional(name.substr(0, name.size() - longest)) : std::nullopt;
}

class Keys {
 public:
  Keys(const std::map<std::string, Extent>& members, const std::vector<Parts>& required) {
    std::map<std::string, std::set<size_t>> found;
    for (const auto& [name, extent] : members) {
      for (size_t i = 0; i < required.size(); ++i) {
        if (const auto stem = stem_of(name, required[i])) found[*stem].insert(i);
      }
    }
    // KEY.meta.json stays a part of KEY. Only its contents can tell whether it is a sample too.
    const bool has_sidecars = required.size() == 1 && required[0] == Parts{"json"};
    for (const auto& [stem, parts] : found) {
      if (parts.size() < required.size() || (has_sidecars && whole_key_of(stem))) continue;
      whole_.insert(stem);
      if (up_to_first_dot(stem) != stem) dotted_.insert(up_to_first_dot(stem));
    }
  }

  // Returns the longest key that has all required parts and is a prefix of `name`, up to a dot.
  std::optional<std::string> whole_key_of(const std::string& name) const {
    for (size_t dot = name.rfind('.'); dot != kNone && dot > own_name_at(name);
         dot = name.rfind('.', dot - 1)) {
      if (whole_.contains(name.substr(0, dot))) return name.substr(0, dot);
    }
    return std::nullopt;
  }

  // Returns the key of a member that belongs to no complete sample. It is split like its
  // neighbours.
  std::string other_key_of(const std::string& name) const {
    const std::string key = up_to_first_dot(name);
    return key != name && dotted_.contains(key) ? name.substr(0, name.rfind('.')) : key;
  }

 private:
  std::set<std::string> whole_, dotted_;
};

// Groups the members by key, except hidden files and the ._ files that macOS adds.
// It removes the keys that it meets from `unmatched`.
std::map<std::string, Entry> group_members(Members members, const Shard& shard,
                                           const std::vector<Parts>& required,
                                           std::set<std::string>& unmatched) {
  std::erase_if(members, [](const auto& member) {
    return member.first.compare(own_name_at(member.first), 2, "._") == 0;
  });
  const Keys keys(members, required);
  std::map<std::string, Entry> entries;
  for (const auto& [name, extent] : members) {
    const auto whole = keys.whole_key_of(name);
    if (!whole && name[own_name_at(name)] == '.') continue;
    const std::string key = whole ? *whole : keys.other_key_of(name), first = up_to_first_dot(name);
    unmatched.erase(key);
    unmatched.erase(first);
    if (shard.excluded_keys.contains(key) || shard.excluded_keys.contains(first)) continue;
    if (const auto outer = keys.whole_key_of(key)) {
      rt::refuse(shard.path.string(), ": ", name, " could be a part of the sample ", *outer,
                 " or of a sample ", key, "; rename it, so that no key is another key and a dot");
    }
    const std::string part = files::lower_case(name.substr(std::min(key.size() + 1, name.size())));
    if (!entries.try_emplace(key, shard.path, key).first->second.parts.emplace(part, extent).second)
      rt::refuse(shard.path.string(), ": it holds ", name, " in two spellings; keep one");
  }
  return entries;
}

// Returns the key of one entry that it has dropped, if any.
std::optional<std::string> drop_notes(std::map<std::string, Entry>& entries,
                                      const std::vector<Parts>& required) {
  const auto has_a_part = [&](const Entry& entry) {
    return std::ranges::any_of(required,
                               [&](const Parts& parts) { return entry.find(parts) != nullptr; });
  };
  // A member that a sample reaches through a hard link is not lost under its own name.
  std::set<int64_t> taken;
  for (const auto& [key, entry] : entries) {
    if (!has_a_part(entry)) continue;
    for (const auto& [part, extent] : entry.parts) taken.insert(extent.offset);
  }
  const auto is_notes = [&](const auto& item) {
    const Entry& entry = item.second;
    return !has_a_part(entry) && std::ranges::all_of(entry.parts, [&](const auto& part) {
      return files::is_metadata_file(entry.key + (part.first.empty() ? "" : "." + part.first)) ||
             taken.contains(part.second.offset);
    });
  };
  // If a shard holds only metadata, it is kept, so that the error names the missing parts.
  const auto notes = std::ranges::find_if(entries, is_notes);
  if (notes == entries.end() || std::ranges::all_of(entries, is_notes)) return std::nullopt;
  std::string key = notes->first;
  std::erase_if(entries, is_notes);
  return key;
}

}  // namespace

std::string up_to_first_dot(const std::string& name) {
  return name.substr(0, name.find('.', own_name_at(name) + 1));
}

std::map<std::string, Entry> entries_among(const Members& members, const Shard& shard,
                                           const std::vector<Parts>& required) {
  std::set<std::string> unchecked;
  std::map<std::string, Entry> entries = group_members(members, shard, required, unchecked);
  drop_notes(entries, required);
  return entries;
}

std::map<std::string, Entry> entries_of(const Shard& shard, const std::vector<Parts>& required) {
  std::set<std::string> unmatched = shard.excluded_keys;
  std::map<std::string, Entry> entries =
      group_members(list_members(shard.path), shard, required, unmatched);
  if (!unmatched.empty()) {
    rt::refuse(shard.path.string(), " has no sample ", *unmatched.begin(),
               ", which its Energon split excludes; correct or remove that line");
  }
  if (entries.empty() && shard.excluded_keys.empty())
    rt::refuse(shard.path.string(), ": it holds no KEY.PART files");
  if (const auto notes = drop_notes(entries, required))
    rt::log(shard.path.string(), ": leaving out notes and metadata, such as ", *notes);
  return entries;
}

}  // namespace rt::shards

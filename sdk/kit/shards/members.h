#pragma once

#include <runtime/kit/shards.hpp>

struct archive;

namespace rt::shards {

using Members = std::map<std::string, Extent>;

struct Member {
  std::string name;
  Extent extent;
  int64_t header_offset;
  std::string link_target;  // of a hard link, whose extent is that member's
};

// Walks the regular files of a tar, from the header at `offset` on.
class MemberReader {
 public:
  MemberReader(const files::Path& tar, int64_t offset);
  ~MemberReader();

  // Returns nothing at the tar's end, which it checks.
  std::optional<Member> next();
  // Refuses a name that is there already. `earlier` supplies the targets of links that are not.
  void add(const Member& member, Members& members,
           const std::function<const Members&()>& earlier = {}) const;

 private:
  struct Source;

  [[noreturn]] void refuse_tar(const auto&... reason) const;
  void check_end() const;

  std::unique_ptr<Source> source_;
  std::unique_ptr<archive, int (*)(archive*)> reader_;
  int64_t first_, end_;  // where it started, and where the latest member ends
  std::string name_;     // of that member
};

// Groups some of a shard's members into samples, without the excluded ones.
std::map<std::string, Entry> entries_among(const Members& members, const Shard& shard,
                                           const std::vector<Parts>& required);
// Returns the name up to the first dot after its last slash, which all members of a sample share.
std::string up_to_first_dot(const std::string& name);

}  // namespace rt::shards

// WebDataset: tar files in which the members `KEY.PART` make up the sample KEY. Members are read in
// place, and no name inside a tar is ever used as a path.
#pragma once

#include <map>
#include <set>

#include <runtime/kit/records.hpp>

namespace rt::shards {

struct Extent {
  int64_t offset = 0, size = 0;
};

struct Shard {
  files::Path path;
  std::set<std::string> excluded_keys{};
};

// Without any ./ in front.
std::string plain_name(std::string_view name);
// The regular files of a tar, by name.
std::map<std::string, Extent> list_members(const files::Path& tar);

// `split`, for a dataset's options.
rt::Option split_option();
// The shards that `path` is or holds: a tar, a folder of them, or an Energon folder. None if it is
// something else. A .json file beside them is refused if its records have one of `record_fields`.
std::vector<Shard> find(const rt::Options& options, const files::Path& path,
                        const std::vector<std::string>& record_fields = {});
std::vector<Shard> energon_split(const rt::Options& options, const files::Path& folder);

// Any of these parts will do, the first listed before the others.
using Parts = std::vector<std::string>;

struct Entry {
  std::string name() const;  // for messages
  const Extent* find(const Parts& wanted) const;
  // Both refuse an entry that has none of them.
  const Extent& require(const Parts& wanted) const;
  std::string read(const Parts& wanted, int64_t max_bytes) const;

  files::Path shard;
  std::string key;
  std::map<std::string, Extent> parts;  // in lower case
};

// A shard's samples by key, without those that are excluded. Any may lack `required` parts.
std::map<std::string, Entry> entries_of(const Shard& shard, const std::vector<Parts>& required);

// Visits the samples of all shards, each shard's in the bytewise order of their keys. More than
// data.max_skipped of them without the `required` parts are refused.
void for_each_entry(const rt::Options& options, const std::vector<Shard>& shards,
                    const std::vector<Parts>& required,
                    const std::function<void(size_t shard, const Entry&)>& visit);

// Of a member, for a dataset's contents_hash: its size and its bytes, or for an image or a member
// of over 1 MiB, the first and the last 4 KiB of them.
uint64_t hash_of_member(const files::InputFile& shard, const std::string& part, Extent extent);

// Those samples by number, through an index.
class Samples {
 public:
  Samples(const rt::Options& options, std::vector<Shard> shards,
          const std::vector<Parts>& required);

  int64_t size() const { return store_.size(); }
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<files::Path>& sample_files() const { return store_.sources(); }
  Entry operator[](int64_t index) const;

 private:
  std::vector<Shard> shards_;
  records::Store store_;
};

}  // namespace rt::shards

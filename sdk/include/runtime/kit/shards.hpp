// Reads WebDataset shards: tar files in which the members `KEY.PART` make up the sample KEY.
// Members are read in place, and no name inside a tar is ever used as a path.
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

// Removes any leading "./".
std::string plain_name(std::string_view name);
// Lists the regular files of a tar, by name.
std::map<std::string, Extent> list_members(const files::Path& tar);

// Declares a dataset's `split` option.
rt::Option split_option();
// Returns the shards at `path`, which is a tar, a folder of tars or an Energon folder. Any other
// path gives none. A .json file beside them is refused if its records have one of `record_fields`.
std::vector<Shard> find(const rt::Options& options, const files::Path& path,
                        const std::vector<std::string>& record_fields = {});
std::vector<Shard> energon_split(const rt::Options& options, const files::Path& folder);

// Alternative suffixes for one part of a sample, in order of preference.
using Parts = std::vector<std::string>;

struct Entry {
  std::string name() const;  // for messages
  const Extent* find(const Parts& wanted) const;
  // Both refuse an entry that has none of the wanted parts.
  const Extent& require(const Parts& wanted) const;
  std::string read(const Parts& wanted, int64_t max_bytes) const;

  files::Path shard;
  std::string key;
  std::map<std::string, Extent> parts;  // by lower-case suffix
};

// Returns a shard's samples by key, without the excluded ones. Some may lack `required` parts.
std::map<std::string, Entry> entries_of(const Shard& shard, const std::vector<Parts>& required);

// Visits the samples of all shards, each shard's sorted bytewise by key. Refuses the data if more
// than data.max_skipped samples lack a `required` part.
void for_each_entry(const rt::Options& options, const std::vector<Shard>& shards,
                    const std::vector<Parts>& required,
                    const std::function<void(size_t shard, const Entry&)>& visit);

// Hashes a member's size and bytes, for a dataset's contents_hash. Of an image or a member over 1
// MiB, it reads only the first and last 4 KiB.
uint64_t hash_of_member(const files::InputFile& shard, const std::string& part, Extent extent);

// Gives random access to the samples of all shards, through a cached index.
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

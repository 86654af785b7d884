// Finds the files that data.path names, and iterates over their records.
#pragma once

#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/shards.hpp>

namespace conversations {

using rt::chat::ParseOptions;
using rt::chat::Record;

// A whole file, or a byte range of a shard.
struct ImageFile {
  std::string read() const;

  std::string name, path;
  int64_t offset = 0, size = -1;
};

// A sample that is not parsed yet. `parse` may run on any thread.
struct Pending {
  size_t file;  // numbered across lists and shards
  std::string name;
  std::function<Record(ParseOptions parsing, std::vector<ImageFile>& images)> parse;
};

struct Sources {
  explicit Sources(const rt::Options& options);

  void for_each(const std::function<void(Pending)>& visit) const;

  rt::Options options;
  std::vector<rt::files::Path> lists;
  std::vector<rt::shards::Shard> shards;
};

}  // namespace conversations

// Finds the files that data.path names, and iterates over their records.
#pragma once

#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/shards.hpp>

#include "tables/embedded.h"

namespace conversations {

using rt::chat::ParseOptions;
using rt::chat::Record;

// A whole file, a byte range of a shard, or a file that is embedded in a Parquet row.
struct ImageFile {
  // After indexing, an embedded file must be read through the Index instead.
  std::string read() const;

  std::string name, path;
  int64_t offset = 0, size = -1;
  int64_t embedded = -1;  // its number in tables::EmbeddedFiles
  // An embedded file is in memory only while its row is indexed.
  std::shared_ptr<const std::string> bytes{};
};

// A sample that is not parsed yet. `parse` may run on any thread.
struct Pending {
  size_t file;  // numbered across lists, shards and Parquet files
  std::string name;
  std::function<Record(ParseOptions parsing, std::vector<ImageFile>& images)> parse;
  int64_t embedded_bytes = 0;
};

struct Sources {
  explicit Sources(const rt::Options& options);

  void for_each(const std::function<void(Pending)>& visit) const;

  rt::Options options;
  std::vector<rt::files::Path> lists;
  std::vector<rt::shards::Shard> shards;
  std::vector<rt::files::Path> parquet_files;
};

}  // namespace conversations

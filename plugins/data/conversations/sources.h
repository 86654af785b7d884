// Finds the files that data.path names, and iterates over their records.
#pragma once

#include <runtime/kit/chat/patches.hpp>
#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/shards.hpp>

#include "tables/embedded.h"

namespace conversations {

using rt::chat::ParseOptions;
using rt::chat::Record;

// An image or a video: a whole file, a byte range of a shard, or a file that is embedded in a
// Parquet row. An embedded file has `bytes` only while it is in use.
struct MediaFile : rt::video::File {
  int64_t embedded = -1;  // its number in tables::EmbeddedFiles
};

struct VideoFiles {
  std::vector<MediaFile> files;
  rt::chat::Clip clip;  // without the files; indexing fills in its frames
};

struct Media {
  std::vector<MediaFile> images;
  std::vector<VideoFiles> videos;
};

// A sample that is not parsed yet. `parse` may run on any thread.
struct Pending {
  size_t file;  // numbered across lists, shards and Parquet files
  std::string name;
  std::function<Record(ParseOptions parsing, Media& found)> parse;
  int64_t embedded_bytes = 0;
  double fraction = 0;  // the share of its file that comes before it
};

struct Sources {
  explicit Sources(const rt::Options& options);

  void for_each(const std::function<void(Pending)>& visit) const;
  Pending of_entry(size_t shard, const rt::shards::Entry& entry) const;
  Pending of_row(tables::Row read) const;
  // Returns the lists, then the shards, and then the Parquet files.
  std::vector<rt::files::Path> files() const;

  rt::Options options;
  std::vector<rt::files::Path> lists;
  std::vector<rt::shards::Shard> shards;
  std::vector<rt::files::Path> parquet_files;
};

}  // namespace conversations

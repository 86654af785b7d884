// What the datasets that stream their files have in common.
#pragma once

#include <runtime/kit/files.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/streaming.hpp>

namespace rt::records {

// These declare the options `streaming` and `shuffle_shards`, which the rest of this file needs.
rt::Option streaming_option();
rt::Option shuffle_shards_option();

struct Candidate {
  const std::vector<files::Path>& files;
  std::string obstacle;  // why the data cannot be streamed, such as "a.fasta is FASTA", or ""
  bool knows_sizes;      // it implements Shards::size
  std::function<int64_t()> count_shards;
};

// Decides by data.streaming, then by the host's flags, and then by the data's size. Where the files
// are does not matter, so a copy of the data gives the same run.
bool should_stream(const rt::Options& options, rt::Streaming request, const Candidate& data);

int64_t size_of(const files::Path& file);
// Returns about how many bytes a shard should have, for files that can be cut anywhere.
int64_t shard_bytes_for(const std::vector<files::Path>& files);

class FileShards : public rt::Shards {
 protected:
  // `settings` must cover everything besides the files that decides a shard's samples. A file that
  // is listed twice is refused.
  FileShards(const rt::Options& options, std::vector<files::Path> paths, int64_t shard_count,
             files::Hash settings);

  // Returns one chunk's share of an amount that is to be shuffled together.
  int64_t per_chunk(int64_t window) const;
  // Fails if a file no longer has the size that it had at the start.
  void check_unchanged(size_t file) const;

 private:
  std::vector<int64_t> sizes_;
};

}  // namespace rt::records

// The interface to a source of samples: tar shards, or records in JSON lines or Parquet.
#pragma once

#include <runtime/kit/shards.hpp>

namespace image_pairs {

constexpr int64_t kMaxCaptionBytes = 1 << 20;

// Says which parts of a sample the model takes besides the image.
struct RequiredParts {
  bool control, caption;
};

struct Blob {
  std::string name;  // for messages
  std::string bytes;
};

struct Pair {
  std::string name;
  Blob image, control, caption;
};

class Pairs {
 public:
  virtual ~Pairs() = default;
  virtual int64_t size() const = 0;
  virtual uint64_t contents_hash() const = 0;
  virtual const std::vector<rt::files::Path>& sample_files() const = 0;
  virtual Pair read(int64_t index) const = 0;
};

std::unique_ptr<Pairs> open_shards(const rt::Options& options,
                                   std::vector<rt::shards::Shard> shards, RequiredParts needs);
// Opens JSON-lines and Parquet files, whose records name or hold the images.
std::unique_ptr<Pairs> open_records(const rt::Options& options, std::vector<rt::files::Path> lists,
                                    std::vector<rt::files::Path> parquet_files,
                                    RequiredParts needs);

}  // namespace image_pairs

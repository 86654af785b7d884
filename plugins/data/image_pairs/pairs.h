// The interface to a source of samples: image files, tar shards, or records in JSON lines or
// Parquet.
#pragma once

#include <runtime/kit/records/streaming.hpp>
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

// Gives the pairs of a whole dataset, or of one chunk.
class Pairs {
 public:
  virtual ~Pairs() = default;
  virtual int64_t size() const = 0;
  virtual Pair read(int64_t index) const = 0;
};

class IndexedPairs : public Pairs {
 public:
  virtual uint64_t contents_hash() const = 0;
  virtual const std::vector<rt::files::Path>& sample_files() const = 0;
};

// Makes the pairs of a chunk into samples.
using Decode = std::function<std::unique_ptr<rt::Chunk>(std::unique_ptr<Pairs>)>;

// A window of streamed pairs ends at the first of these limits. Images in Parquet stay in memory
// with it.
constexpr int64_t kWindowBytes = 128 << 20, kWindowSamples = 16384;

// Reads each pair from one of some entries or rows.
template <typename Item>
class ListedPairs : public Pairs {
 public:
  ListedPairs(std::vector<Item> items, std::function<Pair(const Item&)> read)
      : items_(std::move(items)), read_(std::move(read)) {}

  int64_t size() const override { return std::ssize(items_); }
  Pair read(int64_t index) const override { return read_(items_[index]); }

 private:
  std::vector<Item> items_;
  std::function<Pair(const Item&)> read_;
};

// Exactly one of the two is set.
struct OpenedPairs {
  std::unique_ptr<IndexedPairs> indexed{};
  std::unique_ptr<rt::Shards> streamed{};
};

struct Request {
  rt::Options options;
  RequiredParts needs;
  rt::Streaming streaming;
  Decode decode;
};

OpenedPairs open_images(const Request& request, std::vector<rt::files::Path> images);
OpenedPairs open_shards(const Request& request, std::vector<rt::shards::Shard> shards);
// Opens JSON-lines and Parquet files, whose records name or hold the images.
OpenedPairs open_records(const Request& request, std::vector<rt::files::Path> lists,
                         std::vector<rt::files::Path> parquet_files);

}  // namespace image_pairs

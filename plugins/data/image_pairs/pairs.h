// Where the samples come from.
#pragma once

#include "shards/shards.h"

namespace image_pairs {

constexpr int64_t kMaxCaptionBytes = 1 << 20;

// The parts of a sample that the model takes. It always takes the image.
struct Needs {
  bool control, caption;
};

struct Stored {
  std::string name;  // for messages
  std::string bytes;
};

struct Pair {
  std::string name;
  Stored image, control, caption;
};

class Pairs {
 public:
  virtual ~Pairs() = default;
  virtual int64_t size() const = 0;
  virtual uint64_t contents_hash() const = 0;
  virtual const std::vector<files::Path>& sample_files() const = 0;
  virtual Pair read(int64_t index) const = 0;
};

std::unique_ptr<Pairs> open_shards(const rt::Options& options, std::vector<shards::Shard> shards,
                                   Needs needs);
// JSON-lines files, whose records name the images.
std::unique_ptr<Pairs> open_lists(const rt::Options& options, std::vector<files::Path> lists,
                                  Needs needs);

}  // namespace image_pairs

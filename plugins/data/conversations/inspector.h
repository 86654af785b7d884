// Parses and tokenizes a conversation, and measures its images and videos.
#pragma once

#include <runtime/kit/chat.hpp>
#include <runtime/kit/files/hash.hpp>

#include "sources.h"

namespace conversations {

struct Indexed {
  std::string name;
  std::string damage{};  // the error message, if the sample is invalid
  rt::chat::Encoded encoded{};
  Media media{};
};

struct Inspected {
  bool has_answer() const;

  size_t file;
  Indexed indexed;
  bool is_excluded = false;
  rt::chat::Sequence sequence{};
  int64_t whole_length = 0;  // if it is truncated
  rt::files::Hash contents = rt::files::Hash();
  std::vector<std::pair<std::string, rt::records::FileState>> dependencies{};
};

// Returns the limits that [data] sets.
rt::video::Limits video_limits(const rt::Options& options);
// Hashes everything in the model's files that affects token ids, but not their paths.
uint64_t hash_of_format(const rt::Blueprint& model, const rt::chat::Settings& settings);

// Any thread may use it.
class Inspector {
 public:
  Inspector(const rt::Options& options, const rt::chat::Processor& processor);

  Inspected inspect(const Pending& pending) const;

 private:
  rt::images::Size inspect(const MediaFile& file, Inspected& inspected) const;
  rt::chat::Clip inspect(VideoFiles& stored, Inspected& inspected) const;

  const rt::chat::Processor& processor_;
  ParseOptions parsing_;
  int64_t max_length_, max_pixels_;
  rt::video::Limits video_limits_;
};

}  // namespace conversations

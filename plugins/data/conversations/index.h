// The index holds every conversation, tokenized once and cached on disk.
#pragma once

#include <runtime/kit/chat.hpp>

#include "sources.h"

namespace conversations {

struct Indexed {
  std::string name;
  std::string damage{};  // the error message, if the sample is invalid
  rt::chat::Encoded encoded{};
  Media media{};
};

struct Totals {
  int64_t cut = 0, unanswered = 0, damaged = 0;
  int64_t left_out = 0;                     // records that are marked as not to be trained on
  int64_t longest = 0;                      // in tokens, before truncation
  std::string first_cut, first_unanswered;  // record names
};

// Returns the limits that [data] sets.
rt::video::Limits video_limits(const rt::Options& options);

class Index {
 public:
  Index(const rt::Options& options, const rt::Blueprint& model,
        const rt::chat::Processor& processor);

  int64_t size() const { return store_.size() - 1; }
  // Returns the number of tokens, including those of images and videos.
  int64_t length(int64_t index) const;
  Indexed operator[](int64_t index) const;
  // These return the files in a form that can be decoded.
  rt::video::File opened(const MediaFile& file) const;
  std::vector<rt::chat::Clip> clips_of(const Indexed& indexed) const;
  Totals totals() const;
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_.sources(); }

 private:
  Index(const Sources& sources, const rt::Blueprint& model, const rt::chat::Processor& processor);

  // Each record is a sample's length as an int32, then its Indexed. The last record is the Totals.
  rt::records::Store store_;
  // This comes second, so that bad records are refused before any file is copied.
  tables::EmbeddedFiles embedded_;
};

}  // namespace conversations

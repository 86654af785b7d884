// The index holds every conversation, tokenized once and cached on disk.
#pragma once

#include "inspector.h"

namespace conversations {

struct Totals {
  int64_t cut = 0, unanswered = 0, damaged = 0;
  int64_t left_out = 0;                     // records that are marked as not to be trained on
  int64_t longest = 0;                      // in tokens, before truncation
  std::string first_cut, first_unanswered;  // record names
};

class Index {
 public:
  Index(const Sources& sources, const rt::Blueprint& model, const rt::chat::Processor& processor);

  int64_t size() const { return store_.size() - 1; }
  // Returns the number of tokens, including those of images and videos.
  int64_t length(int64_t index) const;
  // Its embedded files have their bytes.
  Indexed operator[](int64_t index) const;
  Totals totals() const;
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_.sources(); }

 private:
  // Each record is a sample's length as an int32, then its Indexed. The last record is the Totals.
  rt::records::Store store_;
  // This comes second, so that bad records are refused before any file is copied.
  tables::EmbeddedFiles embedded_;
};

}  // namespace conversations

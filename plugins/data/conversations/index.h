// Every conversation, tokenized once and kept in the cache folder.
#pragma once

#include <runtime/kit/chat.hpp>

#include "sources.h"

namespace conversations {

struct Indexed {
  std::string name;
  std::string damage{};  // what is wrong with it, if anything
  rt::chat::Encoded encoded{};
  std::vector<ImageFile> images{};
};

struct Totals {
  int64_t cut = 0, unanswered = 0, damaged = 0;
  int64_t left_out = 0;                     // records that are marked as not to be trained on
  int64_t longest = 0;                      // in tokens, before it was cut
  std::string first_cut, first_unanswered;  // records' names
};

class Index {
 public:
  Index(const rt::Options& options, const rt::Blueprint& model,
        const rt::chat::Processor& processor);

  int64_t size() const { return store_.size() - 1; }
  // In tokens, those of images included.
  int64_t length(int64_t index) const;
  Indexed operator[](int64_t index) const;
  Totals totals() const;
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_.sources(); }

 private:
  rt::records::Store
      store_;  // each sample's length as an int32 and its Indexed, and then the Totals
};

}  // namespace conversations

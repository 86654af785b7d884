// Every conversation, tokenized once and kept in the cache folder.
#pragma once

#include "sources.h"
#include "vlm_inputs/processor.h"

namespace conversations {

struct Indexed {
  std::string name;
  std::string damage{};  // what is wrong with it, if anything
  vlm_inputs::Encoded encoded{};
  std::vector<PictureFile> pictures{};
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
        const vlm_inputs::Processor& processor);

  int64_t size() const { return store_.size() - 1; }
  // In tokens, those of images included.
  int64_t length(int64_t index) const;
  Indexed operator[](int64_t index) const;
  Totals totals() const;
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<files::Path>& sample_files() const { return store_.sources(); }

 private:
  records::Store store_;  // each sample's length as an int32 and its Indexed, and then the Totals
};

}  // namespace conversations

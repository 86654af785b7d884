// From a conversation and its images to the fields of a sample.
#pragma once

#include <runtime/dataset.hpp>

#include "vlm_inputs/chat.h"
#include "vlm_inputs/images.h"

namespace vlm_inputs {

// A conversation with each image's tokens in place.
struct Sequence {
  Ids ids, labels;
  size_t pictures = 0;  // the first so many are in it
  bool is_cut = false;
};

class Processor {
 public:
  explicit Processor(const rt::Blueprint& model);
  Processor(const Processor&) = delete;
  Processor& operator=(const Processor&) = delete;

  bool takes_pictures() const { return settings.images.fit != "none"; }
  // Refuses a conversation whose marks are not as many as its images.
  Encoded encode(const std::vector<Turn>& turns, int64_t pictures, bool asks = false) const;
  // It ends before the first token or image that does not fit `max_length`.
  Sequence expand(const Encoded& encoded, const std::vector<pictures::Size>& sizes,
                  int64_t max_length) const;
  void fill(const rt::Sample& sample, const Encoded& encoded,
            const std::vector<pictures::Picture>& pictures, int64_t max_length) const;

  const Settings settings;
  const tokenizers::Tokenizer tokenizer;
  const Chat chat;

 private:
  void add_tag(const std::string& tag, Ids& ids) const;
  Ids tokens_of(pictures::Size size) const;
};

}  // namespace vlm_inputs

// Turns a conversation and its images into the fields of a sample, like a transformers processor.
#pragma once

#include <runtime/dataset.hpp>
#include <runtime/kit/chat/formatter.hpp>
#include <runtime/kit/chat/tiles.hpp>

namespace rt::chat {

// A tokenized conversation in which each image is expanded to its tokens.
struct Sequence {
  Ids ids, labels;
  size_t image_count = 0;  // how many of the conversation's images fit
  bool is_truncated = false;
};

class Processor {
 public:
  explicit Processor(const rt::Blueprint& model);
  Processor(const Processor&) = delete;
  Processor& operator=(const Processor&) = delete;

  bool takes_images() const { return settings.images.fit != "none"; }
  bool takes_videos() const { return settings.videos.token_id >= 0; }
  // Refuses a conversation whose numbers of placeholders differ from these counts.
  Encoded encode(const Conversation& conversation, int64_t image_count, int64_t video_count,
                 bool add_generation_prompt = false) const;
  // Expands each image to its tokens, and stops before the first token or image that exceeds
  // `max_length`.
  Sequence expand(const Encoded& encoded, const std::vector<images::Size>& sizes,
                  int64_t max_length) const;
  void fill(const rt::Sample& sample, const Encoded& encoded,
            const std::vector<images::Image>& images, int64_t max_length) const;

  const Settings settings;
  const tokenizers::Tokenizer tokenizer;
  const Formatter formatter;

 private:
  void add_tag(const std::string& tag, Ids& ids) const;
  Ids tokens_of(images::Size size) const;
};

}  // namespace rt::chat

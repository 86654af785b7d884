// Turns a conversation with its images and videos into the fields of a sample, like a transformers
// processor.
#pragma once

#include <runtime/dataset.hpp>
#include <runtime/kit/chat/formatter.hpp>
#include <runtime/kit/chat/patches.hpp>
#include <runtime/kit/chat/tiles.hpp>

namespace rt::chat {

// A tokenized conversation in which each image and video is expanded to its tokens.
struct Sequence {
  Ids ids, labels;
  size_t image_count = 0, video_count = 0;  // how many of the conversation's fit
  bool is_truncated = false;
};

// Builds the tokenizer that a language model has published in its properties.
tokenizers::Tokenizer tokenizer_of(const rt::Blueprint& model, const Settings& settings);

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
  // Expands each image and video to its tokens, and stops before the first token, image or video
  // that exceeds `max_length`.
  Sequence expand(const Encoded& encoded, const std::vector<images::Size>& sizes,
                  const std::vector<Clip>& clips, int64_t max_length) const;
  // Decodes the clips that fit.
  void fill(const rt::Sample& sample, const Encoded& encoded,
            const std::vector<images::Image>& images, const std::vector<Clip>& clips,
            const video::Limits& limits, int64_t max_length) const;

  const Settings settings;
  const tokenizers::Tokenizer tokenizer;
  const Formatter formatter;

 private:
  void add_tag(const std::string& tag, Ids& ids) const;
  Ids tokens_of(images::Size size) const;
  Ids tokens_of(const Clip& clip, const std::string& text_before) const;
  void set_tiles(const rt::Sample& sample, const std::vector<images::Image>& tiles) const;
};

}  // namespace rt::chat

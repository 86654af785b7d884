// These settings say how a model wants its conversations and images processed. The model publishes
// them to its dataset as properties.
#pragma once

#include <array>
#include <map>
#include <nlohmann/json.hpp>

namespace rt::chat {

constexpr const char* kSettingsProperty = "conversation_settings";  // Settings, as JSON
constexpr const char* kTokenizerProperty = "tokenizer.json";        // that file's text

struct ImageSettings {
  // A cell is the square of patches that becomes one token.
  int64_t cell_size() const { return patch_size * merge_size; }
  int64_t patch_values() const { return 3 * temporal_patch_size * patch_size * patch_size; }

  // "crop" resizes the short side to `resize_to` and crops the centre. "stretch" resizes both sides
  // before the crop. "free" keeps the aspect ratio, and ends each row of patches with a token.
  // "area" keeps the aspect ratio too, within `min_pixels` and `max_pixels`; see patches.hpp.
  // "none" means that the model takes no images.
  std::string fit = "none";
  int64_t side = 0, resize_to = 0, patch_size = 1;
  int64_t token_id = -1, extra_tokens = 0;  // extra_tokens is 1 if the decoder gets a class token
  bool is_bilinear = false, pads_to_square = false;
  std::array<double, 3> mean{0.48145466, 0.4578275, 0.40821073};
  std::array<double, 3> deviation{0.26862954, 0.26130258, 0.27577711};
  int64_t max_tiles = 1;
  bool adds_thumbnail = true, adds_tile_tags = false, adds_image_tags = false;
  int64_t min_pixels = 0, max_pixels = 0, merge_size = 1, temporal_patch_size = 1;
  int64_t start_id = -1, end_id = -1;  // the tokens around an image or a video, if there are any
};

struct VideoSettings {
  int64_t token_id = -1;  // -1 if the model takes no video
  ImageSettings frames{};
  // One of these says how many frames are taken. If both are 0, all are.
  double fps = 2;
  int64_t num_frames = 0;
  int64_t min_frames = 4, max_frames = 768;
  // If true, the areas bound all frames together, and the first and the last frame are always
  // taken. Otherwise they bound each frame, and the frames taken fill whole patches.
  bool limits_whole_clip = false;
  bool caps_pixels_per_frame = false;  // by `max_tokens`
  int64_t max_tokens = 0;
  bool has_timestamps = false;  // in the text, before each group of frames
  bool gives_seconds = false;   // in the field second_per_grid_ts
};

struct Settings {
  std::string tokenizer_path;
  std::string chat_template, template_origin;  // empty if the model has none

  std::map<std::string, std::string> named_tokens{};  // by their key, such as eos_token
  std::string system_prompt{};
  ImageSettings images;
  VideoSettings videos{};
  // These special tokens are part of what users and the model write, so text may spell them.
  std::vector<std::string> content_tokens{};
  // If not empty, this says why the tokenizer's files cannot be used. Tokenized data is unaffected.
  std::string refusal{};
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageSettings, fit, side, resize_to, patch_size, token_id,
                                   extra_tokens, is_bilinear, pads_to_square, mean, deviation,
                                   max_tiles, adds_thumbnail, adds_tile_tags, adds_image_tags,
                                   min_pixels, max_pixels, merge_size, temporal_patch_size,
                                   start_id, end_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VideoSettings, token_id, frames, fps, num_frames, min_frames,
                                   max_frames, limits_whole_clip, caps_pixels_per_frame, max_tokens,
                                   has_timestamps, gives_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Settings, tokenizer_path, chat_template, template_origin,
                                   named_tokens, system_prompt, images, videos, content_tokens,
                                   refusal)

constexpr const char *kRowBreak = "[IMG_BREAK]", *kImageEnd = "[IMG_END]";

}  // namespace rt::chat

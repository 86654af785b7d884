#include <iomanip>

#include <runtime/kit/chat.hpp>

namespace rt::chat {
namespace {

using images::Image;
using images::Size;
using tokenizers::Json;

Settings settings_of(const rt::Blueprint& model) {
  const auto text = model.property(kSettingsProperty);
  if (!text)
    rt::refuse(
        "conversations need a language model with a tokenizer.json; name its folder in model.from "
        "or model.tokenizer");
  return Json::parse(*text);
}

}  // namespace

tokenizers::Tokenizer tokenizer_of(const rt::Blueprint& model, const Settings& settings) {
  if (!settings.refusal.empty()) rt::refuse(settings.refusal);
  try {
    Json file = Json::parse(model.property(kTokenizerProperty).value());
    for (Json& token : file["added_tokens"]) {
      if (std::ranges::count(settings.content_tokens, token.value("content", "")) > 0)
        token.update({{"special", false}, {"normalized", token.value("normalized", false)}});
    }
    return tokenizers::Tokenizer(file, {settings.images.token_id, settings.videos.token_id});
  } catch (const std::exception& error) {
    rt::refuse(settings.tokenizer_path, " cannot be used: ", error.what());
  }
}

namespace {

// A template for plain text does not put the start and end tokens around images and videos.
Encoded enclosed(const Settings& settings, const Encoded& bare) {
  Encoded encoded;
  for (size_t i = 0; i < bare.ids.size(); ++i) {
    const int64_t id = bare.ids[i];
    if (id == settings.images.token_id || id == settings.videos.token_id) {
      encoded.ids.insert(encoded.ids.end(), {settings.images.start_id, id, settings.images.end_id});
    } else {
      encoded.ids.push_back(id);
    }
    encoded.is_answer.resize(encoded.ids.size(), bare.is_answer[i]);
  }
  return encoded;
}

void set_patches(const rt::Sample& sample, const char* pixels, const char* grids,
                 const ImageSettings& settings, const Patches& patches) {
  const int64_t width = settings.patch_values();
  sample.set(pixels, rt::as_array(patches.values, {std::ssize(patches.values) / width, width}));
  sample.set(grids, rt::as_array(patches.grids, {std::ssize(patches.grids) / 3, 3}));
}

}  // namespace

Processor::Processor(const rt::Blueprint& model)
    : settings(settings_of(model)),
      tokenizer(tokenizer_of(model, settings)),
      formatter(settings, tokenizer) {
  for (const char* token : {kRowBreak, kImageEnd}) {
    if (settings.images.fit == "free" && !tokenizer.find_special(token))
      rt::refuse(settings.tokenizer_path, " lacks the special token ", token,
                 ", which Pixtral needs; name the model's own tokenizer");
  }
}

Encoded Processor::encode(const Conversation& conversation, int64_t image_count,
                          int64_t video_count, bool add_generation_prompt) const {
  if (image_count > 0 && !takes_images())
    rt::refuse("it has images, but the model has no encoder; name one in model.encoder_from");
  if (video_count > 0 && !takes_videos())
    rt::refuse("it has a video, but the model takes none; use one of the Qwen-VL families");
  int64_t images = 0, videos = 0;
  for (const Turn& turn : conversation.turns) {
    images += turn.image_count();
    videos += turn.video_count();
  }
  for (const auto& [placeholder, noun, found, count] :
       {std::tuple(kImagePlaceholder, "images", images, image_count),
        {kVideoPlaceholder, "videos", videos, video_count}}) {
    if (found != count)
      rt::refuse("it has ", found, " ", placeholder, " placeholders and ", count, " ", noun,
                 "; the numbers must match");
  }
  Encoded encoded = formatter.encode(conversation, add_generation_prompt);
  if (std::ranges::count(encoded.ids, settings.images.token_id) != image_count)
    rt::refuse("the chat template drops or repeats an image; move it to a user's turn");
  if (std::ranges::count(encoded.ids, settings.videos.token_id) != video_count)
    rt::refuse("the chat template drops or repeats a video; move it to a user's turn");
  return settings.images.start_id >= 0 && !formatter.takes_parts() ? enclosed(settings, encoded)
                                                                   : encoded;
}

// A tag is one token if the tokenizer has it, and is otherwise tokenized as text.
void Processor::add_tag(const std::string& tag, Ids& ids) const {
  const auto id = tokenizer.find_special(tag);
  std::ranges::copy(id ? Ids{*id} : tokenizer.encode(tag, /*is_first=*/false),
                    std::back_inserter(ids));
}

Ids Processor::tokens_of(Size size) const {
  const ImageSettings& images = settings.images;
  const std::vector<Size> tiles = tile_sizes(images, size);
  Ids ids;
  if (images.adds_image_tags) add_tag("<img>", ids);
  for (size_t i = 0; i < tiles.size(); ++i) {
    // A single tile also shows the whole image.
    const bool is_whole = i + 1 == tiles.size() && (images.adds_thumbnail || i == 0);
    if (images.adds_tile_tags)
      add_tag(is_whole ? "<tile_global_thumbnail>" : rt::text("<tile_", i + 1, ">"), ids);
    ids.insert(ids.end(), images.extra_tokens, images.token_id);
    for (int64_t rows_left = tiles[i].height / images.cell_size(); rows_left > 0; --rows_left) {
      ids.insert(ids.end(), tiles[i].width / images.cell_size(), images.token_id);
      if (images.fit == "free") add_tag(rows_left > 1 ? kRowBreak : kImageEnd, ids);
    }
  }
  if (images.adds_image_tags) add_tag("</img>", ids);
  return ids;
}

// With timestamps, the result starts with the tokens of `text_before`.
Ids Processor::tokens_of(const Clip& clip, const std::string& text_before) const {
  const VideoSettings& videos = settings.videos;
  const int64_t cell = videos.frames.cell_size();
  Ids ids;
  for (const double time : clip.timestamps(videos.frames.temporal_patch_size)) {
    if (videos.has_timestamps) {
      const std::string text = rt::text(ids.empty() ? text_before : "", "<", std::fixed,
                                        std::setprecision(1), time, " seconds>");
      std::ranges::copy(tokenizer.encode(text, /*is_first=*/false), std::back_inserter(ids));
      ids.push_back(settings.images.start_id);
    }
    ids.insert(ids.end(), clip.size.width / cell * (clip.size.height / cell), videos.token_id);
    if (videos.has_timestamps) ids.push_back(settings.images.end_id);
  }
  return ids;
}

Sequence Processor::expand(const Encoded& encoded, const std::vector<Size>& sizes,
                           const std::vector<Clip>& clips, int64_t max_length) const {
  const Ids& ids = encoded.ids;
  const Ids enclosed_video{settings.images.start_id, settings.videos.token_id,
                           settings.images.end_id};
  Sequence sequence;
  for (size_t i = 0, text_start = 0; i < ids.size(); ++i) {
    // Timestamps bring their own start and end tokens.
    const bool is_enclosed = settings.videos.has_timestamps && i + 2 < ids.size() &&
                             std::equal(enclosed_video.begin(), enclosed_video.end(), &ids[i]);
    const bool is_image = ids[i] == settings.images.token_id,
               is_video = is_enclosed || ids[i] == settings.videos.token_id;
    Ids added = is_image ? tokens_of(sizes.at(sequence.image_count)) : Ids{ids[i]};
    size_t kept = sequence.ids.size();
    if (is_video) {
      // The first timestamp is tokenized together with the plain text before it.
      const std::span text(&ids[text_start], settings.videos.has_timestamps ? i - text_start : 0);
      kept -= text.size();
      added = tokens_of(clips.at(sequence.video_count),
                        tokenizer.decode({text.begin(), text.end()}, /*is_first=*/false));
    }
    sequence.is_truncated = std::cmp_greater(kept + added.size(), max_length);
    if (sequence.is_truncated) break;
    sequence.ids.resize(kept);
    sequence.labels.resize(kept);
    sequence.ids.insert(sequence.ids.end(), added.begin(), added.end());
    sequence.labels.resize(sequence.ids.size(), encoded.is_answer[i] && !is_image && !is_video
                                                    ? ids[i]
                                                    : RT_IGNORED_LABEL);
    sequence.image_count += is_image ? 1 : 0;
    sequence.video_count += is_video ? 1 : 0;
    i += is_enclosed ? 2 : 0;
    if (tokenizer.added().is_special(ids[i])) text_start = i + 1;
  }
  return sequence;
}

void Processor::fill(const rt::Sample& sample, const Encoded& encoded,
                     const std::vector<Image>& images, const std::vector<Clip>& clips,
                     const video::Limits& limits, int64_t max_length) const {
  std::vector<Size> sizes;
  for (const Image& image : images) sizes.push_back({image.width, image.height});
  const Sequence sequence = expand(encoded, sizes, clips, max_length);
  sample.set("input_ids", sequence.ids);
  sample.set("labels", sequence.labels);

  std::vector<Image> tiles;
  for (size_t i = 0; i < sequence.image_count; ++i)
    std::ranges::move(tiles_of(settings.images, images[i]), std::back_inserter(tiles));
  if (!tiles.empty()) set_tiles(sample, tiles);
  if (sequence.video_count == 0) return;

  const ImageSettings& frames = settings.videos.frames;
  Patches patches(frames);
  std::vector<double> seconds;
  for (const Clip& clip : std::span(clips).first(sequence.video_count)) {
    clip.decode(settings.videos, limits, patches);
    seconds.push_back(clip.seconds_per_group(frames.temporal_patch_size));
  }
  set_patches(sample, "pixel_values_videos", "video_grid_thw", frames, patches);
  if (settings.videos.gives_seconds) sample.set("second_per_grid_ts", seconds);
}

void Processor::set_tiles(const rt::Sample& sample, const std::vector<Image>& tiles) const {
  if (settings.images.fit == "area") {
    Patches patches(settings.images);
    for (const Image& image : tiles) {
      patches.begin({image.width, image.height}, 1);
      patches.add(image);
    }
    return set_patches(sample, "pixel_values", "image_grid_thw", settings.images, patches);
  }
  Size padded{0, 0};
  std::vector<int64_t> sides;
  for (const Image& tile : tiles) {
    padded = {std::max(padded.width, tile.width), std::max(padded.height, tile.height)};
    sides.insert(sides.end(), {tile.height, tile.width});
  }
  sample.set("pixel_values", rt::as_array(pixel_values(settings.images, tiles, padded),
                                          {std::ssize(tiles), 3, padded.height, padded.width}));
  sample.set("image_sizes", rt::as_array(sides, {std::ssize(tiles), 2}));
}

}  // namespace rt::chat

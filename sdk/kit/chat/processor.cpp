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

tokenizers::Tokenizer tokenizer_of(const rt::Blueprint& model, const Settings& settings) {
  if (!settings.refusal.empty()) rt::refuse(settings.refusal);
  try {
    return tokenizers::Tokenizer(Json::parse(model.property(kTokenizerProperty).value()),
                                 {settings.images.token_id, settings.videos.token_id});
  } catch (const std::exception& error) {
    rt::refuse(settings.tokenizer_path, " cannot be used: ", error.what());
  }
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
  if (video_count > 0 || std::ranges::any_of(conversation.turns, &Turn::video_count))
    rt::refuse("it has a video, but the model takes none; remove the record");
  int64_t placeholders = 0;
  for (const Turn& turn : conversation.turns) placeholders += turn.image_count();
  if (placeholders != image_count)
    rt::refuse("it has ", placeholders, " ", kImagePlaceholder, " placeholders and ", image_count,
               " images; the numbers must match");
  Encoded encoded = formatter.encode(conversation, add_generation_prompt);
  if (std::ranges::count(encoded.ids, settings.images.token_id) != image_count)
    rt::refuse("the chat template drops or repeats an image; move it to a user's turn");
  return encoded;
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
    for (int64_t rows_left = tiles[i].height / images.patch_size; rows_left > 0; --rows_left) {
      ids.insert(ids.end(), tiles[i].width / images.patch_size, images.token_id);
      if (images.fit == "free") add_tag(rows_left > 1 ? kRowBreak : kImageEnd, ids);
    }
  }
  if (images.adds_image_tags) add_tag("</img>", ids);
  return ids;
}

Sequence Processor::expand(const Encoded& encoded, const std::vector<Size>& sizes,
                           int64_t max_length) const {
  Sequence sequence;
  for (size_t i = 0; i < encoded.ids.size(); ++i) {
    const int64_t id = encoded.ids[i];
    const bool is_image = id == settings.images.token_id;
    const Ids added = is_image ? tokens_of(sizes.at(sequence.image_count)) : Ids{id};
    sequence.is_truncated = std::ssize(sequence.ids) + std::ssize(added) > max_length;
    if (sequence.is_truncated) break;
    sequence.ids.insert(sequence.ids.end(), added.begin(), added.end());
    sequence.labels.resize(sequence.ids.size(),
                           encoded.is_answer[i] && !is_image ? id : RT_IGNORED_LABEL);
    sequence.image_count += is_image ? 1 : 0;
  }
  return sequence;
}

void Processor::fill(const rt::Sample& sample, const Encoded& encoded,
                     const std::vector<Image>& images, int64_t max_length) const {
  std::vector<Size> sizes;
  for (const Image& image : images) sizes.push_back({image.width, image.height});
  const Sequence sequence = expand(encoded, sizes, max_length);
  sample.set("input_ids", sequence.ids);
  sample.set("labels", sequence.labels);
  if (sequence.image_count == 0) return;

  std::vector<Image> tiles;
  for (size_t i = 0; i < sequence.image_count; ++i)
    std::ranges::move(tiles_of(settings.images, images[i]), std::back_inserter(tiles));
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

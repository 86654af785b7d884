#include "llava/image_files.h"

#include <algorithm>
#include <array>

#include "json_files.h"
#include "pixel_files.h"

namespace vlm {
namespace {

using keys::Json;
using rt::chat::ImageSettings;

constexpr int64_t kUsualSide = 224;  // the default of CLIP's and ViT's processors

enum class Kind : uint8_t { kClip, kLlava, kVit, kSiglip, kPixtral };

Kind kind_named(const std::string& name) {
  return name.starts_with("CLIP")      ? Kind::kClip
         : name.starts_with("ViT")     ? Kind::kVit
         : name.starts_with("Siglip")  ? Kind::kSiglip
         : name.starts_with("Pixtral") ? Kind::kPixtral
                                       : Kind::kLlava;
}

bool stretches(Kind kind) {
  return kind == Kind::kVit || kind == Kind::kSiglip;
}

// The processor's class decides the defaults. If the file names none, the encoder's type implies
// it.
Kind kind_of(const keys::JsonConfig& stored, const EncoderConfig& vision) {
  const char* usual = vision.family().image_processor;
  return kind_named(vision.takes_any_size()
                        ? image_processor_class(stored, usual, {usual})
                        : image_processor_class(stored, usual,
                                                {"CLIPImageProcessor", "CLIPFeatureExtractor",
                                                 "LlavaImageProcessor", "SiglipImageProcessor",
                                                 "ViTImageProcessor", "ViTFeatureExtractor"}));
}

struct Extent {
  int64_t side;
  bool is_square;  // if false, `side` is the length of one edge
};

// A size is a number, a height and a width that are equal, or the length of `edge`.
Extent extent_in(const keys::JsonConfig& stored, const char* key, const char* edge, Extent absent) {
  const Json* value = stored.find(key);
  Extent extent = absent;
  if (value == nullptr || value->is_number()) {
    extent.side = stored.get(key, absent.side);
  } else {
    const keys::JsonConfig sides = stored.part(key);
    extent.is_square = edge == nullptr || sides.find(edge) == nullptr;
    extent.side = sides.get<int64_t>(extent.is_square ? "height" : edge, 0);
    const auto given = std::count_if(value->begin(), value->end(),
                                     [](const Json& side) { return !side.is_null(); });
    if (extent.is_square ? given != 2 || sides.get<int64_t>("width", 0) != extent.side : given != 1)
      extent.side = 0;
  }
  if (extent.side < 1 || extent.side > 1 << 14)
    stored.refuse(rt::text("has a ", key, " that is not supported; expected a square",
                           edge != nullptr ? rt::text(" or a ", edge) : "", " of 1 to 16384"));
  return extent;
}

void use_defaults_of(Kind kind, ImageSettings& images) {
  const std::array half{0.5, 0.5, 0.5};
  images.is_bilinear = kind == Kind::kVit;
  images.mean = stretches(kind) ? half : ImageSettings().mean;
  images.deviation = stretches(kind) ? half : ImageSettings().deviation;
}

// With model.vision_image_size, the file's sizes are scaled to it.
void read_square(const keys::JsonConfig& stored, Kind kind, bool is_resized,
                 ImageSettings& images) {
  stored.expect({{"use_square_size", false}});
  const int64_t usual = is_resized ? kUsualSide : images.side;
  const bool has_crop = stored.find("crop_size") != nullptr;
  const Extent size =
      extent_in(stored, "size", "shortest_edge",
                {has_crop ? kUsualSide : usual, stored.get("default_to_square", stretches(kind))});
  // The other classes pad to the largest image of a batch, which does nothing when sizes are equal.
  images.pads_to_square = stored.get("do_pad", false) && kind == Kind::kLlava;
  const bool crops = stored.get("do_center_crop", !stretches(kind));
  if (!crops && !size.is_square && !images.pads_to_square)
    stored.refuse("has a shortest_edge without do_center_crop, but the encoder takes only squares");
  const int64_t last =
      crops ? extent_in(stored, "crop_size", nullptr, {usual, true}).side : size.side;
  if (size.side < last) stored.refuse("has a size below its crop_size, which is not supported");
  if (!is_resized && last != images.side)
    stored.refuse(rt::text("has a ", crops ? "crop_size" : "size", " of ", last,
                           ", but the encoder's image_size is ", images.side,
                           "; set model.vision_image_size to the one that is meant"));
  images.fit = size.is_square && !images.pads_to_square ? "stretch" : "crop";
  images.resize_to = size.side * images.side / last;
}

void expect_patch_size(const keys::JsonConfig& stored, const LlavaConfig& config) {
  const int64_t side = config.encoder.patch_size;
  if (extent_in(stored, "patch_size", nullptr, {side, true}).side != side &&
      !config.model.source.has("vision_patch_size"))
    stored.refuse(rt::text("has another patch_size than the encoder's ", side));
}

void read_image_processor(const keys::JsonConfig& stored, const LlavaConfig& config,
                          ImageSettings& images) {
  const Kind kind = kind_of(stored, config.encoder);
  const bool is_resized = config.model.source.has("vision_image_size");
  use_defaults_of(kind, images);
  read_levels(stored, images);
  if (kind == Kind::kPixtral) {
    stored.expect({{"do_center_crop", false}});
    const int64_t longest = extent_in(stored, "size", "longest_edge", {1024, true}).side;
    if (!is_resized) images.side = std::min(images.side, longest);
    stored.ignore("crop_size default_to_square do_pad");
  } else {
    read_square(stored, kind, is_resized, images);
  }
  finish_pixel_processor(stored);
}

void read_processor(const keys::JsonConfig& stored, const LlavaConfig& config) {
  const bool is_pixtral = config.encoder.takes_any_size();
  if (config.model.is_whole) {
    const char* usual = is_pixtral ? "PixtralProcessor" : "LlavaProcessor";
    stored.family("processor_class", {usual}, usual);
  }
  stored.expect({{"spatial_merge_size", 1},
                 {"image_break_token", rt::chat::kRowBreak},
                 {"image_end_token", rt::chat::kImageEnd}});
  expect_patch_size(stored, config);
  // The model's config decides the image token, and how many of them an image gets.
  stored.refuse_unknown(
      "processor_class image_processor chat_template image_token vision_feature_select_strategy "
      "num_additional_image_tokens");
}

}  // namespace

ImageSettings image_settings(const LlavaConfig& config) {
  const EncoderConfig& vision = config.encoder;
  const Kind usual = kind_named(vision.family().image_processor);
  ImageSettings images{.fit = vision.takes_any_size() ? "free"
                              : stretches(usual)      ? "stretch"
                                                      : "crop",
                       .side = vision.image_size,
                       .resize_to = vision.image_size,
                       .patch_size = vision.patch_size,
                       .token_id = config.image_token_index,
                       .extra_tokens = config.tokens_of(0, 0),
                       .max_tiles = config.num_tiles,
                       .adds_thumbnail = config.add_thumbnail,
                       .adds_tile_tags = config.add_tile_tag,
                       .adds_image_tags = config.add_image_start_end_tag};
  use_defaults_of(usual, images);
  if (config.encoder_path) {
    const ProcessorFiles files(config.model.source, config.encoder_key, *config.encoder_path);
    const auto &both = files.processor, own = files.part("image_processor", {kImageProcessorFile});
    if (both) read_processor(*both, config);
    if (own) {
      // The processor's patch size overrides the image processor's.
      if (!both || both->find("patch_size") == nullptr) expect_patch_size(*own, config);
      own->ignore("patch_size");
      read_image_processor(*own, config, images);
    }
  }
  images.pads_to_square =
      config.model.source.find<bool>("pad_to_square").value_or(images.pads_to_square);
  if (images.pads_to_square && (images.fit != "crop" || images.max_tiles > 1))
    config.model.source.refuse("pad_to_square",
                               "it is for CLIP's images without tiles; set it to false");
  return images;
}

void export_llava_processor(rt::Model& model, const LlavaConfig& config,
                            const ImageSettings& images, const std::string& image_token) {
  const auto square = [](int64_t side) { return Json{{"height", side}, {"width", side}}; };
  const bool is_free = images.fit == "free";
  Json image_processor = levels_of(images);
  Json processor{{"processor_class", is_free ? "PixtralProcessor" : "LlavaProcessor"},
                 {"patch_size", images.patch_size},
                 {"image_token", image_token}};
  if (is_free) {
    image_processor.update({{"image_processor_type", "PixtralImageProcessor"},
                            {"size", {{"longest_edge", images.side}}},
                            {"patch_size", square(images.patch_size)}});
  } else {
    image_processor.update(
        {{"image_processor_type",
          images.pads_to_square ? "LlavaImageProcessor" : "CLIPImageProcessor"},
         {"size", images.fit == "crop" ? Json{{"shortest_edge", images.resize_to}}
                                       : square(images.resize_to)},
         {"crop_size", square(images.side)},
         {"do_center_crop", true},
         {"do_pad", images.pads_to_square}});
    processor.update({{"vision_feature_select_strategy", config.vision_feature_select_strategy},
                      {"num_additional_image_tokens", config.encoder.class_tokens()}});
  }
  model.add_export_file("preprocessor_config.json", pretty(image_processor));
  model.add_export_file("processor_config.json", pretty(processor));
}

}  // namespace vlm

#include "image_files.h"

#include <algorithm>
#include <array>

#include "json_files.h"

namespace vlm {
namespace {

using keys::Json;
using rt::chat::ImageSettings;

constexpr int kBilinear = 2, kBicubic = 3;  // Pillow's resampling codes

constexpr int64_t kUsualSide = 224;  // the default of CLIP's and ViT's processors

enum class Kind : uint8_t { kClip, kLlava, kVit, kPixtral };

// The processor's class decides the defaults. If the file names none, the encoder's type implies
// it.
Kind kind_of(const keys::JsonConfig& stored, const VisionConfig& vision) {
  const char* key = stored.find("feature_extractor_type") != nullptr &&
                            stored.find("image_processor_type") == nullptr
                        ? "feature_extractor_type"
                        : "image_processor_type";
  const char* usual = vision.is_pixtral()          ? "PixtralImageProcessor"
                      : vision.model_type == "vit" ? "ViTImageProcessor"
                                                   : "CLIPImageProcessor";
  std::string name = stored.get<std::string>(key, usual);
  for (const std::string_view backend : {"Fast", "Pil"}) {
    if (name.ends_with(backend)) name.resize(name.size() - backend.size());
  }
  const keys::JsonConfig plain = stored.with({{key, name}});
  if (vision.is_pixtral()) {
    plain.family(key, {usual});
    return Kind::kPixtral;
  }
  plain.family(key, {"CLIPImageProcessor", "CLIPFeatureExtractor", "LlavaImageProcessor",
                     "ViTImageProcessor", "ViTFeatureExtractor"});
  return name.starts_with("CLIP")  ? Kind::kClip
         : name.starts_with("ViT") ? Kind::kVit
                                   : Kind::kLlava;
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

std::array<double, 3> channels_in(const keys::JsonConfig& stored, const char* key,
                                  const std::array<double, 3>& absent) {
  const Json* value = stored.find(key);
  if (value == nullptr) return absent;
  if (value->is_number()) return {*value, *value, *value};
  if (value->size() != 3) stored.refuse(rt::text("has an ", key, " of other than 3 channels"));
  return stored.get(key, absent);
}

void use_defaults_of(Kind kind, ImageSettings& images) {
  const std::array half{0.5, 0.5, 0.5};
  images.is_bilinear = kind == Kind::kVit;
  images.mean = kind == Kind::kVit ? half : ImageSettings().mean;
  images.deviation = kind == Kind::kVit ? half : ImageSettings().deviation;
}

void read_levels(const keys::JsonConfig& stored, ImageSettings& images) {
  stored.expect({{"do_resize", true},
                 {"do_rescale", true},
                 {"do_normalize", true},
                 {"resample", {kBilinear, kBicubic}}});
  if (std::abs(stored.get("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6)
    stored.refuse("has a rescale_factor other than 1/255");
  images.mean = channels_in(stored, "image_mean", images.mean);
  images.deviation = channels_in(stored, "image_std", images.deviation);
  if (std::ranges::min(images.deviation) <= 0) stored.refuse("needs a positive image_std");
  images.is_bilinear =
      stored.get("resample", images.is_bilinear ? kBilinear : kBicubic) == kBilinear;
}

// With model.vision_image_size, the file's sizes are scaled to it.
void read_square(const keys::JsonConfig& stored, Kind kind, bool is_resized,
                 ImageSettings& images) {
  stored.expect({{"use_square_size", false}});
  const int64_t usual = is_resized ? kUsualSide : images.side;
  const bool has_crop = stored.find("crop_size") != nullptr;
  const Extent size = extent_in(
      stored, "size", "shortest_edge",
      {has_crop ? kUsualSide : usual, stored.get("default_to_square", kind == Kind::kVit)});
  // The other classes pad to the largest image of a batch, which does nothing when sizes are equal.
  images.pads_to_square = stored.get("do_pad", false) && kind == Kind::kLlava;
  const bool crops = stored.get("do_center_crop", kind != Kind::kVit);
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

void expect_patch_size(const keys::JsonConfig& stored, const Config& config) {
  const int64_t side = config.vision->patch_size;
  if (extent_in(stored, "patch_size", nullptr, {side, true}).side != side &&
      !config.source.has("vision_patch_size"))
    stored.refuse(rt::text("has another patch_size than the encoder's ", side));
}

void read_image_processor(const keys::JsonConfig& stored, const Config& config,
                          ImageSettings& images) {
  const Kind kind = kind_of(stored, *config.vision);
  const bool is_resized = config.source.has("vision_image_size");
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
  // Images are always RGB here, and the other keys concern only Python's arrays.
  stored.refuse_unknown(
      "image_processor_type processor_class _processor_class _valid_processor_keys do_convert_rgb "
      "data_format input_data_format device return_tensors disable_grouping image_seq_length");
}

void read_processor(const keys::JsonConfig& stored, const Config& config) {
  const bool is_pixtral = config.vision->is_pixtral();
  if (config.is_whole) {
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

ImageSettings image_settings(const Config& config) {
  const VisionConfig& vision = *config.vision;
  ImageSettings images{.fit = vision.is_pixtral()          ? "free"
                              : vision.model_type == "vit" ? "stretch"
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
  if (vision.model_type == "vit") use_defaults_of(Kind::kVit, images);
  if (const MaybePath& weights = config.is_whole ? config.path : config.encoder_path) {
    const char* key = config.is_whole ? "from" : "encoder_from";
    const auto both =
        open_if_exists(config.source, key, keys::folder_of(*weights) / "processor_config.json");
    const auto own = both && both->find("image_processor") != nullptr
                         ? both->part("image_processor")
                         : open_if_exists(config.source, key,
                                          keys::folder_of(*weights) / "preprocessor_config.json");
    if (both) read_processor(*both, config);
    if (own) {
      // The processor's patch size overrides the image processor's.
      if (!both || both->find("patch_size") == nullptr) expect_patch_size(*own, config);
      own->ignore("patch_size");
      read_image_processor(*own, config, images);
    }
  }
  images.pads_to_square = config.source.find<bool>("pad_to_square").value_or(images.pads_to_square);
  if (images.pads_to_square && (images.fit != "crop" || images.max_tiles > 1))
    config.source.refuse("pad_to_square", "it is for CLIP's images without tiles; set it to false");
  return images;
}

void export_processor(rt::Model& model, const Config& config, const ImageSettings& images,
                      const std::string& image_token) {
  const auto square = [](int64_t side) { return Json{{"height", side}, {"width", side}}; };
  const bool is_free = images.fit == "free";
  Json image_processor{{"image_mean", images.mean},
                       {"image_std", images.deviation},
                       {"resample", images.is_bilinear ? kBilinear : kBicubic},
                       {"do_resize", true},
                       {"do_rescale", true},
                       {"do_normalize", true},
                       {"do_convert_rgb", true}};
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
                      {"num_additional_image_tokens", 1}});
  }
  model.add_export_file("preprocessor_config.json", pretty(image_processor));
  model.add_export_file("processor_config.json", pretty(processor));
}

}  // namespace vlm

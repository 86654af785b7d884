#include "image_files.h"

#include "json_files.h"

namespace vlm {
namespace {

using keys::Json;
using vlm_inputs::ImageSettings;

constexpr int kBilinear = 2, kBicubic = 3;  // Pillow's numbers

// A size is a number, or an object with one of several keys.
int64_t side_in(const keys::Stored& stored, const char* key, int64_t absent) {
  const Json* value = stored.find(key);
  if (value == nullptr || !value->is_object()) return stored.get(key, absent);
  const keys::Stored sides = stored.inner(key);
  return sides.get("shortest_edge", sides.get("longest_edge", sides.get("height", absent)));
}

void read_processor(const keys::Stored& stored, const Config& config, ImageSettings& images) {
  stored.expect({{"do_resize", true},
                 {"do_rescale", true},
                 {"do_normalize", true},
                 {"resample", {kBilinear, kBicubic}}});
  if (std::abs(stored.get("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6)
    stored.refuse("has a rescale_factor other than 1/255");
  images.mean = stored.get("image_mean", images.mean);
  images.deviation = stored.get("image_std", images.deviation);
  images.is_bilinear =
      stored.get("resample", images.is_bilinear ? kBilinear : kBicubic) == kBilinear;
  const int64_t size = side_in(stored, "size", images.side),
                crop = side_in(stored, "crop_size", size);
  if (std::ranges::min(images.deviation) <= 0 || crop < 1 || size < crop || size > 1 << 14)
    stored.refuse("needs a positive image_std, and a size from its crop_size to 16384");
  if (images.fit == "free" && !config.source.has("vision_image_size"))
    images.side = std::min(images.side, size);
  if (images.fit != "crop") return;
  if (stored.inner("size").find("height") != nullptr && size == crop) images.fit = "stretch";
  images.resize_to = size * images.side / crop;
  images.pads_to_square = stored.get("do_pad", false);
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
  if (vision.model_type == "vit") {
    images.is_bilinear = true;
    images.mean = images.deviation = {0.5, 0.5, 0.5};
  }
  if (const MaybePath& weights = config.is_whole ? config.path : config.encoder_path) {
    const char* key = config.is_whole ? "from" : "encoder_from";
    const auto both =
        if_there(config.source, key, keys::folder_of(*weights) / "processor_config.json");
    const auto own =
        if_there(config.source, key, keys::folder_of(*weights) / "preprocessor_config.json");
    if (both && both->find("image_processor") != nullptr) {
      read_processor(both->inner("image_processor"), config, images);
    } else if (own) {
      read_processor(*own, config, images);
    }
  }
  images.pads_to_square = config.source.find<bool>("pad_to_square").value_or(images.pads_to_square);
  if (images.pads_to_square && (images.fit != "crop" || images.max_tiles > 1))
    config.source.refuse("pad_to_square",
                         "it is for CLIP's pictures without tiles; set it to false");
  return images;
}

void export_processor(rt::Model& model, const Config& config, const ImageSettings& images,
                      const std::string& image_token) {
  const Json square{{"height", images.side}, {"width", images.side}};
  const bool is_free = images.fit == "free";
  Json pictures{{"image_mean", images.mean},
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
    pictures.update(
        {{"image_processor_type", "PixtralImageProcessor"},
         {"size", {{"longest_edge", images.side}}},
         {"patch_size", {{"height", images.patch_size}, {"width", images.patch_size}}}});
  } else {
    pictures.update(
        {{"image_processor_type",
          images.pads_to_square ? "LlavaImageProcessor" : "CLIPImageProcessor"},
         {"size", images.fit == "crop" ? Json{{"shortest_edge", images.resize_to}} : square},
         {"crop_size", square},
         {"do_center_crop", true},
         {"do_pad", images.pads_to_square}});
    processor.update({{"vision_feature_select_strategy", config.vision_feature_select_strategy},
                      {"num_additional_image_tokens", 1}});
  }
  model.add_export_file("preprocessor_config.json", pretty(pictures));
  model.add_export_file("processor_config.json", pretty(processor));
}

}  // namespace vlm

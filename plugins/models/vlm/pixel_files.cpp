#include "pixel_files.h"

#include "json_files.h"

namespace vlm {
namespace {

constexpr int kBilinear = 2, kBicubic = 3;  // Pillow's resampling codes

std::array<double, 3> channels_in(const keys::JsonConfig& stored, const char* key,
                                  const std::array<double, 3>& absent) {
  const keys::Json* value = stored.find(key);
  if (value == nullptr) return absent;
  if (value->is_number()) return {*value, *value, *value};
  if (value->size() != 3) stored.refuse(rt::text("has an ", key, " of other than 3 channels"));
  return stored.get(key, absent);
}

}  // namespace

ProcessorFiles::ProcessorFiles(const rt::Options& options, const char* key,
                               const std::string& weights)
    : options_(options), key_(key), folder_(keys::folder_of(weights)) {
  processor = open_if_exists(options, key, folder_ / "processor_config.json");
}

std::optional<keys::JsonConfig> ProcessorFiles::part(
    const char* name, std::initializer_list<const char*> files) const {
  if (processor && processor->find(name) != nullptr) return processor->part(name);
  for (const char* file : files) {
    if (auto stored = open_if_exists(options_, key_, folder_ / file)) return stored;
  }
  return std::nullopt;
}

std::string image_processor_class(const keys::JsonConfig& stored, const char* usual,
                                  const std::vector<std::string>& supported) {
  const char* key = stored.find("feature_extractor_type") != nullptr &&
                            stored.find("image_processor_type") == nullptr
                        ? "feature_extractor_type"
                        : "image_processor_type";
  std::string name = stored.get<std::string>(key, usual);
  for (const std::string_view backend : {"Fast", "Pil"}) {
    if (name.ends_with(backend)) name.resize(name.size() - backend.size());
  }
  return stored.with({{key, name}}).family(key, supported);
}

void read_levels(const keys::JsonConfig& stored, rt::chat::ImageSettings& images) {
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

keys::Json levels_of(const rt::chat::ImageSettings& images) {
  return {{"image_mean", images.mean},
          {"image_std", images.deviation},
          {"resample", images.is_bilinear ? kBilinear : kBicubic},
          {"do_resize", true},
          {"do_rescale", true},
          {"do_normalize", true},
          {"do_convert_rgb", true}};
}

// Images are always RGB here, and the other keys concern only Python's arrays.
void finish_pixel_processor(const keys::JsonConfig& stored) {
  stored.refuse_unknown(
      "image_processor_type processor_class _processor_class _valid_processor_keys do_convert_rgb "
      "data_format input_data_format device return_tensors disable_grouping image_seq_length");
}

}  // namespace vlm

#include "framing.h"

#include <algorithm>
#include <cmath>

namespace image_pairs {

using rt::images::Size;

std::vector<rt::Option> Framing::options() {
  using rt::Option;
  return {
      Option::integer("resolution",
                      "Images are resized and cropped to this side length, or to [height, width]")
          .list()
          .defaults_to("[512]")
          .at_least(1)
          .at_most(1 << 13),
      Option::boolean("aspect_buckets",
                      "Keep each image's aspect ratio as nearly as a bucket allows, at about the "
                      "area of resolution")
          .defaults_to("false"),
      Option::integer(
          "bucket_step",
          "The sides of a bucket are multiples of this. Default: the model's least multiple")
          .at_least(1)
          .at_most(1 << 13),
      Option::real("max_aspect_ratio", "The widest and the tallest bucket. Default: 4")
          .at_least(1)
          .at_most(64),
  };
}

Framing::Framing(const rt::Options& options, const rt::Blueprint& model) {
  const int64_t multiple = std::stoll(model.property("image_multiple").value_or("1"));
  const auto check_multiple = [&](const char* key, int64_t side) {
    if (side % multiple != 0)
      options.refuse(key, "got ", side, ", but the model needs a multiple of ", multiple);
    return side;
  };
  const auto sides = options.get<std::vector<int64_t>>("resolution");
  if (sides.empty() || sides.size() > 2)
    options.refuse("resolution", "got ", sides.size(),
                   " numbers, expected a side or [height, width]");
  resolution_.height = check_multiple("resolution", sides.front());
  resolution_.width = check_multiple("resolution", sides.back());
  if (!options.get<bool>("aspect_buckets")) {
    for (const char* key : {"bucket_step", "max_aspect_ratio"}) {
      if (options.has(key))
        options.refuse(key, "it needs aspect_buckets = true; set that, or remove this key");
    }
    buckets_ = {resolution_};
    return;
  }

  const int64_t step =
      check_multiple("bucket_step", options.find<int64_t>("bucket_step").value_or(multiple));
  const double max_ratio = options.find<double>("max_aspect_ratio").value_or(4);
  const int64_t area = resolution_.height * resolution_.width;
  if (step * step > area)
    options.refuse("bucket_step", "got ", step, ", expected at most the resolution");
  // Each short side gets the longest other side that fits. The largest square is always a bucket.
  int64_t side = step;
  for (; side * side <= area; side += step) {
    const int64_t longer = area / side / step * step;
    if (static_cast<double>(longer) <= max_ratio * static_cast<double>(side))
      buckets_.insert(buckets_.end(), {{longer, side}, {side, longer}});
  }
  buckets_.push_back({side - step, side - step});
}

Size Framing::size_for(Size image) const {
  return std::ranges::min(buckets_, {}, [&](Size bucket) {
    const auto across = static_cast<double>(bucket.width * image.height),
               down = static_cast<double>(bucket.height * image.width);
    return std::max(across / down, down / across);
  });
}

// Matches torchvision's Resize and CenterCrop: the long side rounds down, and the margin rounds to
// even.
rt::images::Image fitted(const rt::images::Image& whole, Size size, const std::string& name) {
  const int64_t width = std::max(size.width, size.height * whole.width / whole.height);
  const int64_t height = std::max(size.height, size.width * whole.height / whole.width);
  check_scaled_size(whole, {width, height}, name);
  const auto margin = [](int64_t spare) { return std::lrint(static_cast<double>(spare) / 2); };
  return rt::images::crop(rt::images::resize(whole, width, height, rt::images::Filter::kLanczos),
                          margin(width - size.width), margin(height - size.height), size.width,
                          size.height);
}

}  // namespace image_pairs

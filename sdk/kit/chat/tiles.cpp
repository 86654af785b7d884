#include <cmath>

#include <runtime/kit/chat/patches.hpp>
#include <runtime/kit/chat/tiles.hpp>

namespace rt::chat {
namespace {

using images::Image;
using images::Size;

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

// Picks the grid with the closest aspect ratio. In a tie, the larger grid wins if the image covers
// over half of it.
Size grid_for(const ImageSettings& settings, Size size) {
  Size best{1, 1};
  double least = INFINITY;
  for (int64_t count = 1; count <= settings.max_tiles; ++count) {
    for (int64_t across = 1; across <= count; ++across) {
      const double distance =
          std::abs(ratio(size.width, size.height) - ratio(across, count / across));
      const bool is_covered = 2 * size.width * size.height > settings.side * settings.side * count;
      if (count % across != 0 || distance > least || (distance == least && !is_covered)) continue;
      least = distance;
      best = {across, count / across};
    }
  }
  return best;
}

Size in_whole_patches(const ImageSettings& settings, Size size) {
  const double shrink = std::max(1.0, ratio(std::max(size.width, size.height), settings.side));
  const auto fitted = [&](int64_t side) {
    const auto scaled =
        std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(side) / shrink));
    return (scaled + settings.patch_size - 1) / settings.patch_size * settings.patch_size;
  };
  return {fitted(size.width), fitted(size.height)};
}

Image on_square(const ImageSettings& settings, const Image& image) {
  const int64_t side = std::max(image.width, image.height);
  check_scaled_size(image, {side, side}, "an image");
  images::Pixel background{};
  std::ranges::transform(settings.mean, background.begin(),
                         [](double mean) { return static_cast<uint8_t>(mean * 255); });
  Image square(side, side);
  std::ranges::fill(square.pixels, background);
  for (int64_t y = 0; y < image.height; ++y)
    std::copy_n(&image.at(0, y), image.width,
                &square.at((side - image.width) / 2, (side - image.height) / 2 + y));
  return square;
}

}  // namespace

bool sizes_vary(const ImageSettings& settings) {
  return settings.max_tiles > 1 || settings.fit == "free" || settings.fit == "area";
}

std::vector<Size> tile_sizes(const ImageSettings& settings, Size size) {
  if (settings.fit == "area") return {size_in_cells(settings, size)};
  const Size square{settings.side, settings.side};
  if (settings.max_tiles == 1)
    return {settings.fit == "free" ? in_whole_patches(settings, size) : square};
  const auto [across, down] = grid_for(settings, size);
  return std::vector(across * down + (across * down > 1 && settings.adds_thumbnail ? 1 : 0),
                     square);
}

std::vector<Image> tiles_of(const ImageSettings& settings, const Image& image) {
  const auto resized = [&](const Image& from, int64_t width, int64_t height) {
    check_scaled_size(from, {width, height}, "an image");
    return resize(from, width, height,
                  settings.is_bilinear ? images::Filter::kBilinear : images::Filter::kBicubic);
  };
  const int64_t side = settings.side;
  const std::vector<Size> sizes = tile_sizes(settings, {image.width, image.height});
  if (settings.max_tiles > 1) {
    const auto [across, down] = grid_for(settings, {image.width, image.height});
    const Image sheet = resized(image, across * side, down * side);
    std::vector<Image> tiles;
    for (int64_t i = 0; i < across * down; ++i)
      tiles.push_back(crop(sheet, i % across * side, i / across * side, side, side));
    if (tiles.size() < sizes.size()) tiles.push_back(resized(image, side, side));
    return tiles;
  }
  if (sizes_vary(settings)) return {resized(image, sizes[0].width, sizes[0].height)};
  const Image whole = settings.pads_to_square ? on_square(settings, image) : image;
  const int64_t shorter = std::min(whole.width, whole.height);
  const auto scaled_side = [&](int64_t length) {
    return settings.fit == "stretch" ? settings.resize_to : settings.resize_to * length / shorter;
  };
  const Image scaled = resized(whole, scaled_side(whole.width), scaled_side(whole.height));
  return {crop(scaled, (scaled.width - side) / 2, (scaled.height - side) / 2, side, side)};
}

std::vector<float> pixel_values(const ImageSettings& settings, const std::vector<Image>& tiles,
                                Size padded) {
  std::vector<float> values(tiles.size() * 3 * padded.height * padded.width);
  float* plane = values.data();
  for (const Image& tile : tiles) {
    for (size_t channel = 0; channel < 3; ++channel, plane += padded.height * padded.width) {
      const auto mean = static_cast<float>(settings.mean[channel]),
                 deviation = static_cast<float>(settings.deviation[channel]);
      for (int64_t y = 0; y < tile.height; ++y) {
        for (int64_t x = 0; x < tile.width; ++x)
          plane[y * padded.width + x] =
              (static_cast<float>(tile.at(x, y)[channel]) / 255 - mean) / deviation;
      }
    }
  }
  return values;
}

}  // namespace rt::chat

#include <algorithm>
#include <cstring>

#include <runtime/kit/images.hpp>
#include <runtime/ops.hpp>

namespace rt::images {

void check_scaled_size(const Image& image, Size scaled, const std::string& name) {
  if (scaled.width * scaled.height <= kMaxPixels) return;
  rt::refuse(name, " has ", image.width, " x ", image.height,
             " pixels, which is too narrow to scale and crop; crop or remove it");
}

Image crop(const Image& image, int64_t left, int64_t top, int64_t width, int64_t height) {
  if (left < 0 || top < 0 || left + width > image.width || top + height > image.height)
    rt::fail("a crop reaches outside its image");
  Image part(width, height);
  for (int64_t y = 0; y < height; ++y) std::copy_n(&image.at(left, top + y), width, &part.at(0, y));
  return part;
}

Image mirror(const Image& image) {
  Image mirrored = image;
  for (int64_t y = 0; y < image.height; ++y)
    std::ranges::reverse(std::span(&mirrored.at(0, y), image.width));
  return mirrored;
}

Image upright(Image stored, Orientation orientation) {
  const auto [from_right, from_bottom, transposed] = orientation;
  if (!from_right && !from_bottom && !transposed) return stored;
  Image rotated(transposed ? stored.height : stored.width,
                transposed ? stored.width : stored.height);
  for (int64_t y = 0; y < stored.height; ++y) {
    for (int64_t x = 0; x < stored.width; ++x) {
      (transposed ? rotated.at(y, x) : rotated.at(x, y)) =
          stored.at(from_right ? stored.width - 1 - x : x, from_bottom ? stored.height - 1 - y : y);
    }
  }
  return rotated;
}

Image grid(const std::vector<Image>& tiles, int64_t columns, int64_t gap) {
  const int64_t across = tiles[0].width + gap, down = tiles[0].height + gap;
  Image sheet(columns * across - gap, (std::ssize(tiles) + columns - 1) / columns * down - gap);
  std::ranges::fill(sheet.pixels, Pixel{255, 255, 255});
  for (int64_t i = 0; i < std::ssize(tiles); ++i) {
    const Image& tile = tiles[i];
    if (tile.width + gap != across || tile.height + gap != down)
      rt::fail("a grid's tiles differ in size");
    for (int64_t y = 0; y < tile.height; ++y)
      std::copy_n(&tile.at(0, y), tile.width,
                  &sheet.at(i % columns * across, i / columns * down + y));
  }
  return sheet;
}

std::vector<float> to_planes(const Image& image) {
  std::vector<float> values;
  values.reserve(3 * image.pixels.size());
  for (size_t channel = 0; channel < 3; ++channel) {
    for (const Pixel& pixel : image.pixels)
      values.push_back((static_cast<float>(pixel[channel]) / 255 - 0.5F) * 2);
  }
  return values;
}

rt::Tensor to_tensor(const std::vector<Image>& images) {
  std::vector<float> values;
  for (const Image& image : images) std::ranges::copy(to_planes(image), std::back_inserter(values));
  return rt::Tensor::of(values, {std::ssize(images), 3, images[0].height, images[0].width});
}

std::vector<Image> from_tensor(const rt::Tensor& values) {
  const rt::Tensor levels = rt::op<"clamp">()(rt::to(values, RT_FLOAT32) * 127.5 + 128, 0, 255);
  const rt::Tensor dense = rt::to(rt::permute(levels, {0, 2, 3, 1}), RT_UINT8).in_main_memory();
  const uint8_t* bytes = rt::elements<uint8_t>(dense.array()).data();
  std::vector<Image> images(values.size(0), {values.size(3), values.size(2)});
  for (Image& image : images) {
    std::memcpy(image.pixels.data(), bytes, 3 * image.pixels.size());
    bytes += 3 * image.pixels.size();
  }
  return images;
}

}  // namespace rt::images

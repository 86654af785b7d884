#include "pictures/pictures.h"

#include <runtime/ops.hpp>

#include <algorithm>
#include <cstring>

namespace pictures {

void check_scaled_size(const Picture& picture, Size scaled, const std::string& name) {
  if (scaled.width * scaled.height <= kMaxPixels) return;
  rt::refuse(name, " has ", picture.width, " x ", picture.height,
             " pixels, which is too narrow to scale and crop; cut or remove it");
}

Picture crop(const Picture& picture, int64_t left, int64_t top, int64_t width, int64_t height) {
  if (left < 0 || top < 0 || left + width > picture.width || top + height > picture.height)
    rt::fail("a crop reaches outside its image");
  Picture part(width, height);
  for (int64_t y = 0; y < height; ++y)
    std::copy_n(&picture.at(left, top + y), width, &part.at(0, y));
  return part;
}

Picture mirror(const Picture& picture) {
  Picture mirrored = picture;
  for (int64_t y = 0; y < picture.height; ++y)
    std::ranges::reverse(std::span(&mirrored.at(0, y), picture.width));
  return mirrored;
}

Picture grid(const std::vector<Picture>& tiles, int64_t columns, int64_t gap) {
  const int64_t across = tiles[0].width + gap, down = tiles[0].height + gap;
  Picture sheet(columns * across - gap, (std::ssize(tiles) + columns - 1) / columns * down - gap);
  std::ranges::fill(sheet.pixels, Pixel{255, 255, 255});
  for (int64_t i = 0; i < std::ssize(tiles); ++i) {
    const Picture& tile = tiles[i];
    if (tile.width + gap != across || tile.height + gap != down)
      rt::fail("a grid's tiles differ in size");
    for (int64_t y = 0; y < tile.height; ++y)
      std::copy_n(&tile.at(0, y), tile.width,
                  &sheet.at(i % columns * across, i / columns * down + y));
  }
  return sheet;
}

std::vector<float> to_planes(const Picture& picture) {
  std::vector<float> values;
  values.reserve(3 * picture.pixels.size());
  for (size_t channel = 0; channel < 3; ++channel) {
    for (const Pixel& pixel : picture.pixels)
      values.push_back((static_cast<float>(pixel[channel]) / 255 - 0.5F) * 2);
  }
  return values;
}

rt::Tensor to_tensor(const std::vector<Picture>& pictures) {
  std::vector<float> values;
  for (const Picture& picture : pictures)
    std::ranges::copy(to_planes(picture), std::back_inserter(values));
  return rt::Tensor::of(values, {std::ssize(pictures), 3, pictures[0].height, pictures[0].width});
}

std::vector<Picture> from_tensor(const rt::Tensor& values) {
  const rt::Tensor levels = rt::op<"clamp">()(rt::to(values, RT_FLOAT32) * 127.5 + 128, 0, 255);
  const rt::Tensor dense = rt::to(rt::permute(levels, {0, 2, 3, 1}), RT_UINT8).in_main_memory();
  const uint8_t* bytes = rt::elements<uint8_t>(dense.array()).data();
  std::vector<Picture> pictures(values.size(0), {values.size(3), values.size(2)});
  for (Picture& picture : pictures) {
    std::memcpy(picture.pixels.data(), bytes, 3 * picture.pixels.size());
    bytes += 3 * picture.pixels.size();
  }
  return pictures;
}

}  // namespace pictures

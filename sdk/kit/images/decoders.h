// The decoder of each image format. They throw from the error callbacks of libjpeg and libpng.
#pragma once

#include <runtime/kit/images.hpp>

namespace rt::images {

struct Source {
  const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(bytes.data()); }
  // Allocates the image to decode into, and refuses a size above the limit.
  Image blank(int64_t width, int64_t height) const;
  [[noreturn]] void refuse_damaged(std::string_view reason) const;

  std::string_view bytes;
  const std::string& name;
  int64_t max_pixels;
  bool header_only = false;  // the image then has a size, but no pixels
};

struct Decoded {
  Image image;
  std::string exif{};
};

// Composites an 8-bit RGBA pixel onto white.
inline Pixel on_white(const uint8_t* rgba) {
  const auto seen = [&](int i) {
    return static_cast<uint8_t>(255 - ((255 - rgba[i]) * rgba[3] + 127) / 255);
  };
  return {seen(0), seen(1), seen(2)};
}

Decoded decode_jpeg(const Source& source);
Decoded decode_png(const Source& source);
Decoded decode_webp(const Source& source);

}  // namespace rt::images

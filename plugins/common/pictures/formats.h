// The decoders. libjpeg and libpng report errors through callbacks, from which these throw.
#pragma once

#include "pictures/pictures.h"

namespace pictures {

struct Source {
  const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(bytes.data()); }
  // Refuses a size past the limit. Call it before anything of that size is allocated.
  void check_size(int64_t width, int64_t height) const;
  [[noreturn]] void refuse_damaged(std::string_view reason) const;

  std::string_view bytes;
  const std::string& name;
  int64_t max_pixels;
};

struct Decoded {
  Picture picture;
  std::string exif{};
};

Decoded decode_jpeg(const Source& source);
Decoded decode_png(const Source& source);
Decoded decode_webp(const Source& source);

}  // namespace pictures

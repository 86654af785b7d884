#include <libexif/exif-data.h>

#include <memory>

#include "decoders.h"

namespace rt::images {
namespace {

using namespace std::string_view_literals;

// Returns the EXIF orientation, from 1 (upright) to 8.
int orientation_tag(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with("Exif")) exif.insert(0, "Exif\0\0"sv);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(exif.data()), exif.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Orientation orientation_of(const std::string& exif) {
  const int tag = orientation_tag(exif);
  return {.from_right = tag == 2 || tag == 3 || tag == 7 || tag == 8,
          .from_bottom = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .transposed = tag >= 5 && tag <= 8};
}

Decoded decode_any(const Source& source) {
  const std::string_view bytes = source.bytes;
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(source);
  if (bytes.starts_with("\x89PNG")) return decode_png(source);
  if (bytes.starts_with("RIFF") && bytes.find("WEBP") == 8) return decode_webp(source);
  if (bytes.empty()) source.refuse_damaged("it is empty");
  rt::refuse(source.name, " is not a JPEG, PNG or WebP image; convert or remove it");
}

}  // namespace

rt::Option max_pixels_option() {
  static const std::string limit = std::to_string(kMaxPixels);
  return rt::Option::integer("max_pixels",
                             "An image with more pixels is refused before it is decoded")
      .defaults_to(limit.c_str())
      .at_least(1)
      .at_most(1 << 30);
}

Image Source::blank(int64_t width, int64_t height) const {
  if (width * height > max_pixels) {
    rt::refuse(name, " has ", width, " x ", height, " pixels, expected at most ", max_pixels,
               " in all; scale it down");
  }
  Image image(width, header_only ? 0 : height);
  image.height = height;
  return image;
}

void Source::refuse_damaged(std::string_view reason) const {
  rt::refuse(name, " is a damaged image (", reason, "); replace or remove it");
}

Image decode(std::string_view bytes, const std::string& name, int64_t max_pixels) {
  auto [image, exif] = decode_any({bytes, name, max_pixels});
  return upright(std::move(image), orientation_of(exif));
}

Size upright_size(std::string_view bytes, const std::string& name, int64_t max_pixels) {
  const auto [image, exif] = decode_any({bytes, name, max_pixels, /*header_only=*/true});
  return orientation_of(exif).transposed ? Size{image.height, image.width}
                                         : Size{image.width, image.height};
}

Image read(const files::Path& path, int64_t max_pixels) {
  return decode(files::read(path, kMaxFileBytes), path.string(), max_pixels);
}

}  // namespace rt::images

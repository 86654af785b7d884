#include "decoders.h"

// jpeglib.h needs FILE declared, and jerror.h needs jpeglib.h.
#include <cstdio>
//
#include <jpeglib.h>
//
#include <jerror.h>

#include <memory>

namespace rt::images {
namespace {

[[noreturn]] void on_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  static_cast<const Source*>(jpeg->client_data)->refuse_damaged(message.data());
}

// After these warnings libjpeg would invent pixels. The other warnings are harmless.
void on_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                    code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
    on_error(jpeg);
  }
}

// CMYK values are stored inverted, as Photoshop writes them.
Pixel from_cmyk(const uint8_t* cmyk) {
  const auto light = [&](int i) { return static_cast<uint8_t>((cmyk[i] * cmyk[3] + 127) / 255); };
  return {light(0), light(1), light(2)};
}

}  // namespace

Decoded decode_jpeg(const Source& source) {
  Source client = source;
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors), .client_data = &client};
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_mem_src(&jpeg, source.data(), source.bytes.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  Decoded decoded{source.blank(jpeg.image_width, jpeg.image_height)};
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (decoded.exif.empty() && data.starts_with("Exif")) decoded.exif = data;
  }
  if (source.header_only) return decoded;
  const bool is_cmyk = jpeg.num_components == 4;
  jpeg.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  Image& image = decoded.image;
  std::vector<uint8_t> cmyk(4 * image.width);
  for (int64_t y = 0; y < image.height; ++y) {
    JSAMPROW row = is_cmyk ? cmyk.data() : image.at(0, y).data();
    jpeg_read_scanlines(&jpeg, &row, 1);
    for (int64_t x = 0; is_cmyk && x < image.width; ++x) image.at(x, y) = from_cmyk(&cmyk[4 * x]);
  }
  return decoded;
}

}  // namespace rt::images

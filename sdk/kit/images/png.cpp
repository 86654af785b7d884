#include <png.h>

#include <algorithm>
#include <bitset>
#include <utility>

#include "decoders.h"

namespace rt::images {
namespace {

// Converts big-endian 16-bit RGBA to 8 bits, in place. White is 65,535, unless no value exceeds
// 255. In that case the values are kept as they are, as in Pillow.
void to_8_bits(std::vector<uint8_t>& rgba, const std::string& name) {
  constexpr size_t kEnoughLevels = 64;
  const size_t count = rgba.size() / 2;
  const auto value = [&](size_t i) { return rgba[2 * i] << 8 | rgba[2 * i + 1]; };
  const auto scaled = [](int level) { return (level + 128) / 257; };
  std::bitset<1 << 16> before;
  std::bitset<1 << 8> after;
  int darkest = UINT16_MAX, brightest = 0;
  for (size_t i = 0; i < count; ++i) {
    if (i % 4 == 3 || value(i | 3) == 0) continue;  // alpha, or a fully transparent pixel
    before[value(i)] = after[scaled(value(i))] = true;
    darkest = std::min(darkest, value(i));
    brightest = std::max(brightest, value(i));
  }
  const bool is_scaled = brightest > UINT8_MAX;
  if (is_scaled && after.count() < std::min(before.count(), kEnoughLevels)) {
    rt::refuse(name, " is a 16-bit image with values only from ", darkest, " to ", brightest,
               ", so 8 bits would keep ", after.count(), " of its ", before.count(),
               " levels; scale it so that white is 65535, or save it in 8 bits");
  }
  for (size_t i = 0; i < count; ++i)
    rgba[i] = static_cast<uint8_t>(is_scaled || i % 4 == 3 ? scaled(value(i)) : value(i));
}

// libpng's simplified reader would apply gamma, which Pillow does not.
class PngReader {
 public:
  explicit PngReader(const Source& source)
      : source_(source),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) rt::fail("libpng could not start");
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    png_set_read_fn(png_, this, on_read);
    png_read_info(png_, info_);
    Decoded decoded{
        source_.blank(png_get_image_width(png_, info_), png_get_image_height(png_, info_))};
    if (!source_.header_only) read_pixels(decoded.image);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) decoded.exif.assign(exif, exif + size);
    return decoded;
  }

 private:
  void read_pixels(Image& image) {
    const bool is_deep = png_get_bit_depth(png_, info_) == 16;
    const bool is_plain = !is_deep &&
                          (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) == 0 &&
                          png_get_valid(png_, info_, PNG_INFO_tRNS) == 0;
    png_set_expand(png_);  // also turns tRNS into alpha
    png_set_gray_to_rgb(png_);
    if (is_plain) return read_rows(image.pixels[0].data(), 3 * image.width, image.height);

    png_set_add_alpha(png_, UINT16_MAX, PNG_FILLER_AFTER);
    const int64_t row_bytes = (is_deep ? 8 : 4) * image.width;
    std::vector<uint8_t> rgba(row_bytes * image.height);
    read_rows(rgba.data(), row_bytes, image.height);
    if (is_deep) to_8_bits(rgba, source_.name);
    for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = on_white(&rgba[4 * i]);
  }

  void read_rows(uint8_t* bytes, int64_t row_bytes, int64_t height) {
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (std::cmp_not_equal(png_get_rowbytes(png_, info_), row_bytes))
      source_.refuse_damaged("its channels do not fit its colour type");
    std::vector<png_bytep> rows(height);
    for (int64_t y = 0; y < height; ++y) rows[y] = bytes + y * row_bytes;
    png_read_image(png_, rows.data());
    png_read_end(png_, info_);
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->source_.refuse_damaged(message);
  }
  static void on_read(png_structp png, png_bytep out, size_t size) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->source_.bytes;
    if (size > rest.size()) png_error(png, "it is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), size));
  }

  Source source_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(const Source& source) {
  return PngReader(source).decode();
}

void write_png(const files::Path& path, const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = PNG_FORMAT_RGB};
  if (png_image_write_to_file(&png, path.c_str(), 0, image.pixels.data(), 0, nullptr) == 0)
    rt::fail(path.string(), " cannot be written: ", png.message);
}

}  // namespace rt::images

#include <png.h>

#include "pictures/formats.h"

namespace pictures {
namespace {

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
    if (!source_.header_only) read_pixels(decoded.picture);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) decoded.exif.assign(exif, exif + size);
    return decoded;
  }

 private:
  void read_pixels(Picture& picture) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    std::vector<png_bytep> rows(picture.height);
    for (int64_t y = 0; y < picture.height; ++y) rows[y] = picture.at(0, y).data();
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

void write_png(const files::Path& path, const Picture& picture) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(picture.width),
                  .height = static_cast<png_uint_32>(picture.height),
                  .format = PNG_FORMAT_RGB};
  if (png_image_write_to_file(&image, path.c_str(), 0, picture.pixels.data(), 0, nullptr) == 0)
    rt::fail(path.string(), " cannot be written: ", image.message);
}

}  // namespace pictures

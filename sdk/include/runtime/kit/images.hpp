// Reading, cutting and writing images, with Pillow's results.
#pragma once

#include <array>

#include <runtime/kit/files.hpp>
#include <runtime/tensor.hpp>

namespace rt::images {

using Pixel = std::array<uint8_t, 3>;  // red, green, blue

struct Image {
  Image(int64_t width, int64_t height) : width(width), height(height), pixels(width * height) {}

  Pixel& at(int64_t x, int64_t y) { return pixels[y * width + x]; }
  const Pixel& at(int64_t x, int64_t y) const { return pixels[y * width + x]; }

  int64_t width, height;
  std::vector<Pixel> pixels;
};

inline const std::vector<std::string> kExtensions = {".jpg",  ".jpeg", ".jpe",
                                                     ".jfif", ".png",  ".webp"};
constexpr int64_t kMaxPixels = int64_t{1} << 27;
constexpr int64_t kMaxFileBytes = int64_t{1} << 30;

// `max_pixels`, for a dataset's options.
rt::Option limit_option();

// JPEG, PNG or WebP, told by its content and turned upright by its EXIF data. Transparent parts lie
// on white. Errors are bad input, and begin with `name`.
Image decode(std::string_view bytes, const std::string& name, int64_t max_pixels = kMaxPixels);
struct Size {
  int64_t width, height;
};
// What `decode` would give, from the header alone.
Size upright_size(std::string_view bytes, const std::string& name, int64_t max_pixels = kMaxPixels);
Image read(const files::Path& path, int64_t max_pixels = kMaxPixels);
void write_png(const files::Path& path, const Image& image);

enum class Filter : uint8_t { kBox, kBilinear, kBicubic, kLanczos };
Image resize(const Image& image, int64_t width, int64_t height, Filter filter);
// Refuses an image so long and thin that it would grow past kMaxPixels on the way to its crop.
void check_scaled_size(const Image& image, Size scaled, const std::string& name);
Image crop(const Image& image, int64_t left, int64_t top, int64_t width, int64_t height);
Image mirror(const Image& image);
// Images of one size, row by row.
Image grid(const std::vector<Image>& tiles, int64_t columns, int64_t gap);

// [3, height, width] from -1 to 1, in main memory.
std::vector<float> to_planes(const Image& image);
// Between images of one size and fp32 [images, 3, height, width] from -1 to 1, on the device.
rt::Tensor to_tensor(const std::vector<Image>& images);
std::vector<Image> from_tensor(const rt::Tensor& values);

}  // namespace rt::images

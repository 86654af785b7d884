// Decodes, resizes, crops and writes images, with the same results as Pillow.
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

// Declares a dataset's `max_pixels` option.
rt::Option max_pixels_option();

// Decodes JPEG, PNG or WebP, detected by content. It applies the EXIF orientation, and composites
// transparency onto white. Errors are bad input, and their messages begin with `name`.
Image decode(std::string_view bytes, const std::string& name, int64_t max_pixels = kMaxPixels);
struct Size {
  int64_t width, height;
};
// Returns the size that `decode` would give, from the header alone.
Size upright_size(std::string_view bytes, const std::string& name, int64_t max_pixels = kMaxPixels);
Image read(const files::Path& path, int64_t max_pixels = kMaxPixels);
void write_png(const files::Path& path, const Image& image);

enum class Filter : uint8_t { kBox, kBilinear, kBicubic, kLanczos };
// torchvision, which resizes the frames of videos, keeps fewer bits of the filter's weights.
enum class Rounding : uint8_t { kPillow, kTorchvision };
Image resize(const Image& image, int64_t width, int64_t height, Filter filter,
             Rounding rounding = Rounding::kPillow);
// Refuses an image so long and thin that resizing it before the crop would exceed kMaxPixels.
void check_scaled_size(const Image& image, Size scaled, const std::string& name);
Image crop(const Image& image, int64_t left, int64_t top, int64_t width, int64_t height);
Image mirror(const Image& image);
// How to turn a stored image upright: the flips come first, then the transposition.
struct Orientation {
  bool from_right = false, from_bottom = false, transposed = false;
};
Image upright(Image stored, Orientation orientation);
// Arranges images of equal size in row-major order.
Image grid(const std::vector<Image>& tiles, int64_t columns, int64_t gap);

// Returns [3, height, width] values in [-1, 1], in CPU memory.
std::vector<float> to_planes(const Image& image);
// These convert between images of equal size and an fp32 [images, 3, height, width] tensor in [-1,
// 1], on the device.
rt::Tensor to_tensor(const std::vector<Image>& images);
std::vector<Image> from_tensor(const rt::Tensor& values);

}  // namespace rt::images

// Separable resampling that rounds as Pillow does, since published weights were trained on its
// output.
#include <algorithm>
#include <cmath>
#include <numbers>

#include <runtime/kit/images.hpp>

namespace rt::images {
namespace {

constexpr int kFractionBits = 22;

double radius_of(Filter filter) {
  return filter == Filter::kBox        ? 0.5
         : filter == Filter::kBilinear ? 1
         : filter == Filter::kBicubic  ? 2
                                       : 3;
}

double weight_at(Filter filter, double offset) {
  const double d = std::abs(offset);
  if (filter == Filter::kBox) return offset > -0.5 && offset <= 0.5 ? 1 : 0;
  if (d >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - d;
  if (filter == Filter::kBicubic)  // Catmull-Rom
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : -0.5 * (((d - 5) * d + 8) * d - 4);
  const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(x) / x; };
  return sinc(std::numbers::pi * d) * sinc(std::numbers::pi * (d / 3));
}

// The weights of one output pixel, over the input pixels that start at `first`.
struct Taps {
  int64_t first;
  std::vector<double> exact{};
  std::vector<int32_t> weights{};
};

std::vector<Taps> taps_for(int64_t old_size, int64_t size, Filter filter) {
  const double step = static_cast<double>(old_size) / static_cast<double>(size);
  const double stretch = std::max(step, 1.0), radius = radius_of(filter) * stretch;
  std::vector<Taps> all;
  for (int64_t i = 0; i < size; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const auto edge = [&](double place) {
      return std::clamp(static_cast<int64_t>(std::floor(place + 0.5)), int64_t{0}, old_size);
    };
    Taps& taps = all.emplace_back(edge(centre - radius));
    std::vector<double>& weights = taps.exact;
    for (int64_t old = taps.first; old < edge(centre + radius); ++old)
      weights.push_back(
          weight_at(filter, (static_cast<double>(old) - centre + 0.5) * (1 / stretch)));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= total;
  }
  return all;
}

// Converts the weights to fixed point, and returns their number of fraction bits. torchvision's
// weights fit in 16 bits.
int quantize(std::vector<Taps>& all, Rounding rounding) {
  int bits = kFractionBits;
  for (const Taps& taps : all) {
    while (rounding == Rounding::kTorchvision &&
           std::lround(std::ldexp(std::ranges::max(taps.exact), bits)) > INT16_MAX)
      --bits;
  }
  for (Taps& taps : all) {
    for (const double weight : taps.exact)
      taps.weights.push_back(static_cast<int32_t>(std::lround(std::ldexp(weight, bits))));
  }
  return bits;
}

Image resample(const Image& old, bool across, int64_t size, Filter filter, Rounding rounding) {
  std::vector<Taps> all = taps_for(across ? old.width : old.height, size, filter);
  const int bits = quantize(all, rounding);
  const int64_t stride = across ? 1 : old.width;
  Image image(across ? size : old.width, across ? old.height : size);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const Taps& taps = all[across ? x : y];
      int64_t place = across ? y * old.width + taps.first : taps.first * old.width + x;
      std::array<int32_t, 3> sums{};
      for (const int32_t weight : taps.weights) {
        for (int c = 0; c < 3; ++c) sums[c] += weight * old.pixels[place][c];
        place += stride;
      }
      for (int c = 0; c < 3; ++c)
        image.at(x, y)[c] = std::clamp((sums[c] + (1 << (bits - 1))) >> bits, 0, 255);
    }
  }
  return image;
}

}  // namespace

Image resize(const Image& image, int64_t width, int64_t height, Filter filter, Rounding rounding) {
  Image resized = width == image.width ? image : resample(image, true, width, filter, rounding);
  if (height != image.height) resized = resample(resized, false, height, filter, rounding);
  return resized;
}

}  // namespace rt::images

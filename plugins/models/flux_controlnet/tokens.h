#pragma once

#include <runtime/model.hpp>

namespace flux {

// The rows of a micro-batch. Each sample has its text tokens, then its image tokens in row-major
// order.
struct Tokens {
  struct Grid {
    int64_t height, width;  // in tokens of 2 x 2 latents
  };

  rt::Tensor join(const rt::Tensor& text_rows, const rt::Tensor& image_rows) const {
    return rt::join(text, text_rows, image, image_rows);
  }

  rt::Stream all, text, image;
  std::vector<int64_t> text_lengths;
  std::vector<Grid> grids;
};

// These convert [channels, height, width] to [tokens, 4 * channels], and back.
inline rt::Tensor pack(const rt::Tensor& latents) {
  const rt::Tensor planes = rt::op<"pixel_unshuffle">()(latents, 2);
  return rt::permute(rt::reshape(planes, {planes.size(0), -1}), {1, 0});
}
inline rt::Tensor unpack(const rt::Tensor& rows, Tokens::Grid grid) {
  const rt::Tensor planes = rt::reshape(rt::permute(rows, {1, 0}), {-1, grid.height, grid.width});
  return rt::op<"pixel_shuffle">()(planes, 2);
}

}  // namespace flux

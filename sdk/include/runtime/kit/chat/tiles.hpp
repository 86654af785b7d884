// Preprocesses images as transformers' image processors do, with InternVL's tiling.
#pragma once

#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/images.hpp>

namespace rt::chat {

// Returns whether `tile_sizes` depends on the image's size.
bool sizes_vary(const ImageSettings& settings);
// Returns the sizes of the tiles that the encoder gets for an image: one tile, or several in
// row-major order and then the thumbnail.
std::vector<images::Size> tile_sizes(const ImageSettings& settings, images::Size size);
std::vector<images::Image> tiles_of(const ImageSettings& settings, const images::Image& image);

// Returns normalized [tiles, 3, height, width] values. Smaller tiles are zero-padded at the bottom
// and the right.
std::vector<float> pixel_values(const ImageSettings& settings,
                                const std::vector<images::Image>& tiles, images::Size padded);

}  // namespace rt::chat

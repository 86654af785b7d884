// Images as transformers' image processors prepare them, with tiling after InternVL.
#pragma once

#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/images.hpp>

namespace rt::chat {

// Whether `tile_sizes` looks at its argument.
bool sizes_vary(const ImageSettings& settings);
// Of what the encoder gets for an image: one tile, or several, row by row, and then the thumbnail.
std::vector<images::Size> tile_sizes(const ImageSettings& settings, images::Size size);
std::vector<images::Image> tiles_of(const ImageSettings& settings, const images::Image& image);

// [tiles, 3, height, width], normalised. Smaller tiles have zeros below and to the right.
std::vector<float> pixel_values(const ImageSettings& settings,
                                const std::vector<images::Image>& tiles, images::Size padded);

}  // namespace rt::chat

// Images as transformers' image processors prepare them, with tiling after InternVL.
#pragma once

#include "pictures/pictures.h"
#include "vlm_inputs/settings.h"

namespace vlm_inputs {

// Whether `tile_sizes` looks at its argument.
bool sizes_vary(const ImageSettings& settings);
// Of what the encoder gets for an image: one tile, or several, row by row, and then the thumbnail.
std::vector<pictures::Size> tile_sizes(const ImageSettings& settings, pictures::Size size);
std::vector<pictures::Picture> tiles_of(const ImageSettings& settings,
                                        const pictures::Picture& picture);

// [tiles, 3, height, width], normalised. Smaller tiles have zeros below and to the right.
std::vector<float> pixel_values(const ImageSettings& settings,
                                const std::vector<pictures::Picture>& tiles, pictures::Size padded);

}  // namespace vlm_inputs

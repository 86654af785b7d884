// Looks at the slices in an H.264 or HEVC packet, without decoding them.
#pragma once

#include <string_view>
#include <vector>

#include "ffmpeg.h"

namespace rt::video {

// Each starts with its NAL header. There are none for another codec, or for a malformed packet.
std::vector<std::string_view> slices_of(const AVCodecContext& codec, const AVPacket& packet);

bool is_h264_reference(std::string_view slice);
// Finds the zeros that an incomplete download or copy leaves, which can decode without an error.
bool has_hole(std::string_view slice);

}  // namespace rt::video

// Recognizes a container, and checks that it is whole. FFmpeg's demuxers are made for players: they
// skip what they cannot parse, and take a truncated file for a shorter video.
#pragma once

#include <map>

#include "source.h"

namespace rt::video {

struct Container {
  bool is_matroska;                               // MKV or WebM, as opposed to MP4 or MOV
  std::map<uint64_t, int64_t> packets_per_track;  // for Matroska only
};

Container inspect_container(const Source& source);

}  // namespace rt::video

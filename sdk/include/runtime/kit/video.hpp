// Reads frames from MP4, MOV, WebM and MKV files, with FFmpeg's libraries, which load on first use.
// Any number of threads may call these functions at once.
//
// A file that is damaged, unsupported or over a limit is bad input. A storage error or a missing
// FFmpeg is a failure, so that it never counts as a damaged sample.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <runtime/kit/images.hpp>

namespace rt::video {

inline const std::vector<std::string> kExtensions = {".mp4", ".m4v", ".mov", ".webm", ".mkv"};

// A whole file, or a byte range of one, such as a member of a tar, or else bytes in memory.
struct File {
  std::string name, path;         // `name` starts error messages
  int64_t offset = 0, size = -1;  // a size of -1 reaches to the end
  std::shared_ptr<const std::string> bytes{};
};

struct Limits {
  int64_t max_pixels = int64_t{1} << 25;  // of one frame; 8K video fits
  int64_t max_frames = 1'000'000;
  double max_seconds = 4 * 3600;
};

struct Info {
  int64_t width, height;  // after the rotation tag is applied
  int64_t frame_count;
  double frames_per_second;  // the average
};

// Counts the frames and checks the container and the limits. It decodes nothing.
Info probe(const File& file, const Limits& limits);

// Calls `visit` once for each entry of `frames`, with the upright RGB frame at the size that
// `probe` gives. `frames` are ascending indices in presentation order, and may repeat. If this
// throws, discard the frames that were visited, since damage can show after a frame that it spoils.
void decode(const File& file, const Limits& limits, const std::vector<int64_t>& frames,
            const std::function<void(const images::Image&)>& visit);

}  // namespace rt::video

// Takes the place of the other sources in a build without FFmpeg.
#include <runtime/kit/video.hpp>

namespace rt::video {

// Bad input would let a dataset skip every video as a damaged sample.
Info probe(const File& file, const Limits& /*limits*/) {
  rt::fail(file.name, " is a video, but this build reads none. Install FFmpeg 8 or later (`conda ",
           "install -c conda-forge ffmpeg`), and build again with -DRUNTIME_VIDEO=ON");
}

void decode(const File& file, const Limits& limits, const std::vector<int64_t>& /*frames*/,
            const std::function<void(const images::Image&)>& /*visit*/) {
  probe(file, limits);
}

}  // namespace rt::video

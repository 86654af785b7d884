// Converts decoded frames to RGB, by their own colour matrix and range.
#pragma once

#include "ffmpeg.h"
#include "source.h"

namespace rt::video {

class RgbConverter {
 public:
  // A frame of another size is scaled to `size`.
  RgbConverter(const Source& source, images::Size size);

  // This overwrites the tags of `frame` that the conversion ignores.
  images::Image convert(AVFrame& frame);

 private:
  const Source& source_;
  images::Size size_;
  Owned<SwsContext> scaler_ = own(ffmpeg().sws_alloc_context());
};

}  // namespace rt::video

#include "rgb.h"

#include <cstring>

namespace rt::video {

RgbConverter::RgbConverter(const Source& source, images::Size size) : source_(source), size_(size) {
  scaler_->flags = SWS_BILINEAR;  // as in PyAV and torchcodec
  scaler_->threads = 1;
}

images::Image RgbConverter::convert(AVFrame& frame) {
  // PyAV and torchcodec do no tone mapping or gamut mapping, which these tags would ask for.
  frame.color_primaries = AVCOL_PRI_UNSPECIFIED;
  frame.color_trc = AVCOL_TRC_UNSPECIFIED;

  // libswscale writes past the end of a row, so it gets a padded buffer of its own.
  const Owned<AVFrame> rgb = own(ffmpeg().av_frame_alloc());
  rgb->format = AV_PIX_FMT_RGB24;
  rgb->flags = frame.flags & AV_FRAME_FLAG_INTERLACED;  // Each field has its own chroma.
  rgb->width = static_cast<int>(size_.width);
  rgb->height = static_cast<int>(size_.height);
  if (const int code = ffmpeg().sws_scale_frame(scaler_.get(), rgb.get(), &frame); code < 0) {
    rt::refuse(source_.name(), " has frames that cannot be converted to RGB (",
               describe_error(code), "); encode it again as yuv420p, or remove it");
  }
  images::Image image(size_.width, size_.height);
  for (int64_t y = 0; y < size_.height; ++y)
    std::memcpy(&image.at(0, y), rgb->data[0] + y * rgb->linesize[0], 3 * size_.width);
  return image;
}

}  // namespace rt::video

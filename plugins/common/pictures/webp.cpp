#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "pictures/formats.h"

namespace pictures {

Decoded decode_webp(const Source& source) {
  const WebPData data{source.data(), source.bytes.size()};
  WebPBitstreamFeatures features{};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
    source.refuse_damaged("its WebP chunks are broken or truncated");
  if (features.has_animation != 0)
    rt::refuse(source.name, " is an animation, expected a still picture; save one frame of it");
  Decoded decoded{source.blank(features.width, features.height)};
  std::vector<Pixel>& pixels = decoded.picture.pixels;
  if (!source.header_only && WebPDecodeRGBInto(data.bytes, data.size, pixels[0].data(),
                                               3 * pixels.size(), 3 * features.width) == nullptr) {
    source.refuse_damaged("its WebP pixels do not decode");
  }
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0)
    decoded.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return decoded;
}

}  // namespace pictures

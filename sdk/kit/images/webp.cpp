#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "decoders.h"

namespace rt::images {

Decoded decode_webp(const Source& source) {
  const WebPData data{source.data(), source.bytes.size()};
  WebPBitstreamFeatures features{};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
    source.refuse_damaged("its WebP chunks are broken or truncated");
  if (features.has_animation != 0)
    rt::refuse(source.name, " is an animation, expected a still image; save one frame of it");
  Decoded decoded{source.blank(features.width, features.height)};
  if (!source.header_only) {
    std::vector<Pixel>& pixels = decoded.image.pixels;
    std::vector<uint8_t> rgba(4 * pixels.size());
    if (WebPDecodeRGBAInto(data.bytes, data.size, rgba.data(), rgba.size(), 4 * features.width) ==
        nullptr)
      source.refuse_damaged("its WebP pixels do not decode");
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = on_white(&rgba[4 * i]);
  }
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0)
    decoded.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return decoded;
}

}  // namespace rt::images

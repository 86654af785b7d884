#include "slices.h"

namespace rt::video {

std::vector<std::string_view> slices_of(const AVCodecContext& codec, const AVPacket& packet) {
  const bool is_hevc = codec.codec_id == AV_CODEC_ID_HEVC;
  if (!is_hevc && codec.codec_id != AV_CODEC_ID_H264) return {};
  // The avcC or hvcC record says how many bytes give the length of each NAL unit.
  const int field = is_hevc ? 21 : 4;
  if (codec.extradata_size <= field || codec.extradata[0] != 1) return {};
  const int length_bytes = (codec.extradata[field] & 3) + 1;

  std::vector<std::string_view> slices;
  for (int64_t position = 0; position + length_bytes < packet.size;) {
    int64_t length = 0;
    for (int i = 0; i < length_bytes; ++i) length = length << 8 | packet.data[position++];
    if (length > packet.size - position) return {};
    const int type = is_hevc ? packet.data[position] >> 1 : packet.data[position] & 0x1F;
    if (length > 0 && (is_hevc ? type < 32 : type >= 1 && type <= 5))
      slices.emplace_back(reinterpret_cast<const char*>(packet.data + position), length);
    position += length;
  }
  return slices;
}

bool is_h264_reference(std::string_view slice) {
  constexpr int kNalRefIdc = 0x60;
  return (slice[0] & kNalRefIdc) != 0;
}

// Encoders escape three zeros in a row. Some pad a slice, up to its end or to a stray start code.
bool has_hole(std::string_view slice) {
  static constexpr char kZeros[8] = {};
  const size_t end = slice.find_first_not_of('\0', slice.find({kZeros, sizeof(kZeros)}));
  return end != std::string_view::npos && slice[end] != 1;
}

}  // namespace rt::video

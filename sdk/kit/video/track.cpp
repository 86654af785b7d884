#include "track.h"

#include <cstring>

#include "decoder.h"
#include "demuxer.h"

namespace rt::video {
namespace {

// The display matrix takes (x, y) to (ax + cy, bx + dy). Other angles snap to a right angle.
images::Orientation orientation_of(const AVCodecParameters& codec) {
  const AVPacketSideData* tag = ffmpeg().av_packet_side_data_get(
      codec.coded_side_data, codec.nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  std::array<int32_t, 9> matrix{};
  if (tag == nullptr || tag->size < sizeof(matrix)) return {};
  std::memcpy(matrix.data(), tag->data, sizeof(matrix));
  const int64_t a = matrix[0], b = matrix[1], c = matrix[3], d = matrix[4];
  if (std::abs(b) > std::abs(a))
    return {.from_right = b < 0, .from_bottom = c < 0, .transposed = true};
  return {.from_right = a < 0, .from_bottom = d < 0};
}

// A container's size can differ from the codec's, and FFmpeg drops it altogether for MPEG-4.
images::Size stored_size_of(const AVCodecParameters& codec, const AVPacket& first) {
  const Ffmpeg& av = ffmpeg();
  const AVCodecID id = codec.codec_id;
  if (first.size == 0 ||
      (id != AV_CODEC_ID_H264 && id != AV_CODEC_ID_HEVC && id != AV_CODEC_ID_MPEG4))
    return {codec.width, codec.height};
  const Owned<AVCodecContext> context = context_for(codec, nullptr);
  const Owned<AVCodecParserContext> parser = own(av.av_parser_init(id));
  parser->flags |= PARSER_FLAG_COMPLETE_FRAMES;
  uint8_t* frame = nullptr;
  int frame_bytes = 0;
  av.av_parser_parse2(parser.get(), context.get(), &frame, &frame_bytes, first.data, first.size, 0,
                      0, 0);
  if (parser->width > 0) return {parser->width, parser->height};
  return {context->width, context->height};
}

// VP8 stores a frame that is only a reference as a packet of its own, with this bit clear.
bool is_shown_vp8(const AVPacket& packet) {
  constexpr uint8_t kShowFrame = 0x10;
  return packet.size > 0 && (packet.data[0] & kShowFrame) != 0;
}

// Fills in `stored_size` and `packets`, and lists the frames in decoding order. Returns the last
// frame's duration.
int64_t read_packets(Demuxer& demuxer, const Source& source, const Limits& limits, Track& track) {
  const AVCodecParameters& codec = *demuxer.stream().codecpar;
  const bool is_vp8 = codec.codec_id == AV_CODEC_ID_VP8;
  std::vector<Packet>& packets = track.packets;
  int64_t keyframe = Packet::kNoKeyframe, keyframe_before = Packet::kNoKeyframe;
  int64_t last_time = INT64_MIN, last_duration = 0, last_position = -1;
  while (const AVPacket* read = demuxer.next(/*with_data=*/is_vp8 || packets.empty())) {
    const int64_t number = std::ssize(packets);
    if (number == 0) {
      track.stored_size = stored_size_of(codec, *read);
      check_frame_size(source, track.stored_size, limits);
    }
    if (number >= limits.max_frames) {
      rt::refuse(source.name(), " has more than ", limits.max_frames,
                 " frames; cut it into shorter clips, or raise data.max_video_frames");
    }
    // FFmpeg gives no time to a Matroska frame from before time 0, which a cut leaves behind. Its
    // mark for that is the lowest integer, so it still compares as earlier.
    const int64_t time = read->pts != AV_NOPTS_VALUE ? read->pts : read->dts;
    const bool shares_block = std::exchange(last_position, read->pos) == read->pos;
    if (time == AV_NOPTS_VALUE && shares_block)
      source.refuse_damaged("packet ", number, " has no timestamp");
    const bool is_keyframe = (read->flags & AV_PKT_FLAG_KEY) != 0;
    if (is_keyframe) keyframe_before = std::exchange(keyframe, number);
    // In an open GOP, the frames that are shown before their keyframe need the GOP before.
    const bool is_leading = !is_keyframe && keyframe >= 0 && time < packets[keyframe].time;
    packets.push_back(
        {time, Packet::kHidden, is_leading ? keyframe_before : keyframe, is_keyframe});
    if (packets.back().keyframe == Packet::kNoKeyframe || time == AV_NOPTS_VALUE ||
        (read->flags & AV_PKT_FLAG_DISCARD) != 0 || (is_vp8 && !is_shown_vp8(*read)))
      continue;
    track.packet_of_frame.push_back(number);
    if (time >= last_time) std::tie(last_time, last_duration) = std::pair(time, read->duration);
  }
  demuxer.check_complete();
  return last_duration;
}

int reorder_depth_of(const Track& track) {
  constexpr int64_t kMaxDepth = 16;  // H.264 and HEVC allow no more.
  const std::vector<int64_t>& order = track.packet_of_frame;
  int64_t depth = 0;
  for (auto frame = order.begin(); frame != order.end(); ++frame) {
    const auto last = frame + std::min(4 * kMaxDepth, order.end() - frame);
    depth = std::max(depth, std::count_if(frame, last, [&](int64_t n) { return n < *frame; }));
  }
  return static_cast<int>(std::min(depth, kMaxDepth));
}

// Measures from the start of the first frame to the end of the last.
double rate_of(const Track& track, int64_t last_duration, const AVStream& stream) {
  constexpr double kAssumedRate = 24;  // as in transformers
  constexpr double kRoundingSeconds = 0.0015;
  const auto count = static_cast<double>(track.packet_of_frame.size());
  double ticks = static_cast<double>(track.packets[track.packet_of_frame.back()].time) -
                 static_cast<double>(track.packets[track.packet_of_frame[0]].time);
  ticks +=
      last_duration > 0 ? static_cast<double>(last_duration) : ticks / std::max(count - 1, 1.0);
  if (ticks <= 0) return kAssumedRate;
  const double measured = count * stream.time_base.den / (ticks * stream.time_base.num);
  // Matroska rounds times to milliseconds, so the rate that it declares is the more exact one.
  const double declared = stream.avg_frame_rate.den > 0 ? av_q2d(stream.avg_frame_rate) : 0;
  const bool agrees =
      declared > 0 && std::abs(count / declared - count / measured) < kRoundingSeconds;
  return agrees ? declared : measured;
}

}  // namespace

void check_frame_size(const Source& source, images::Size size, const Limits& limits) {
  if (size.width <= 0 || size.height <= 0) source.refuse_damaged("its frames have no size");
  if (size.width * size.height <= limits.max_pixels) return;
  rt::refuse(source.name(), " has frames of ", size.width, " x ", size.height,
             " pixels, expected at most ", limits.max_pixels, " in all; scale it down");
}

Track scan_track(const Source& source, const Container& container, const Limits& limits) {
  Demuxer demuxer(source, container);
  const AVCodecParameters& codec = *demuxer.stream().codecpar;
  find_decoder(source, codec.codec_id);
  Track track{.orientation = orientation_of(codec)};
  const int64_t last_duration = read_packets(demuxer, source, limits, track);
  std::vector<int64_t>& order = track.packet_of_frame;
  if (order.empty()) source.refuse_damaged("it has no frames");
  std::ranges::stable_sort(order, {}, [&](int64_t number) { return track.packets[number].time; });
  const int64_t count = std::ssize(order);
  for (int64_t frame = 0; frame < count; ++frame) track.packets[order[frame]].frame = frame;
  track.reorder_depth = reorder_depth_of(track);

  const double rate = rate_of(track, last_duration, demuxer.stream()),
               seconds = static_cast<double>(count) / rate;
  if (seconds > limits.max_seconds) {
    rt::refuse(source.name(), " lasts ", seconds, " seconds, expected at most ", limits.max_seconds,
               "; cut it into shorter clips, or raise data.max_video_seconds");
  }
  track.info = {track.stored_size.width, track.stored_size.height, count, rate};
  if (track.orientation.transposed) std::swap(track.info.width, track.info.height);
  return track;
}

}  // namespace rt::video

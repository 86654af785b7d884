#include "decoder.h"

#include "slices.h"

namespace rt::video {
namespace {

// Naming each decoder keeps files away from FFmpeg's hundreds of others, and from GPU wrappers.
constexpr std::array<std::pair<AVCodecID, const char*>, 9> kDecoders = {{
    {AV_CODEC_ID_H264, "h264"},
    {AV_CODEC_ID_HEVC, "hevc"},
    {AV_CODEC_ID_VP8, "vp8"},
    {AV_CODEC_ID_VP9, "vp9"},
    {AV_CODEC_ID_AV1, "libdav1d"},
    {AV_CODEC_ID_MPEG4, "mpeg4"},
    {AV_CODEC_ID_MJPEG, "mjpeg"},
    {AV_CODEC_ID_PRORES, "prores"},
    {AV_CODEC_ID_FFV1, "ffv1"},
}};

}  // namespace

const AVCodec& find_decoder(const Source& source, AVCodecID codec) {
  for (const auto& [id, name] : kDecoders) {
    if (id != codec) continue;
    if (const AVCodec* decoder = ffmpeg().avcodec_find_decoder_by_name(name)) return *decoder;
    rt::fail(source.name(), " needs the decoder ", name, ", which this FFmpeg lacks; install one ",
             "that has it");
  }
  rt::refuse(source.name(), " has the codec ", ffmpeg().avcodec_get_name(codec),
             ", expected H.264, HEVC, VP8, VP9, AV1, MPEG-4, Motion JPEG, ProRes or FFV1; convert "
             "or remove it");
}

Owned<AVCodecContext> context_for(const AVCodecParameters& codec, const AVCodec* decoder) {
  Owned<AVCodecContext> context = own(ffmpeg().avcodec_alloc_context3(decoder));
  if (ffmpeg().avcodec_parameters_to_context(context.get(), &codec) < 0) throw std::bad_alloc();
  return context;
}

Decoder::Decoder(const Source& source, const AVCodecParameters& codec, const Track& track,
                 const Limits& limits, Receive receive)
    : receive_(std::move(receive)) {
  const Ffmpeg& av = ffmpeg();
  const AVCodec& decoder = find_decoder(source, codec.codec_id);
  context_ = context_for(codec, &decoder);
  context_->thread_count = 1;
  context_->err_recognition = AV_EF_EXPLODE | AV_EF_CRCCHECK;
  if (is_h264()) {
    // This decoder would also stop at harmless things, such as the release of a reference frame
    // from before an open GOP. It flags a concealed frame, and `awaited_` finds a dropped one.
    context_->err_recognition = 0;
    // A stream need not state this, and the decoder drops frames while it finds it out.
    context_->has_b_frames = track.reorder_depth;
  }
  // This bounds memory if the header lies. FFmpeg applies it to padded sizes, hence the margin.
  const int64_t padding = 128 * (track.stored_size.width + track.stored_size.height + 128);
  context_->max_pixels =
      std::min<int64_t>(2 * std::min<int64_t>(limits.max_pixels, INT_MAX) + padding, INT_MAX);
  if (const int code = av.avcodec_open2(context_.get(), &decoder, nullptr); code < 0)
    source.refuse_damaged("its codec's header cannot be parsed: ", describe_error(code));
}

bool Decoder::has_parameter_sets() const {
  return is_h264() || context_->codec_id == AV_CODEC_ID_HEVC;
}

void Decoder::send(AVPacket& packet, int64_t number, AVDiscard skip) {
  if (packet.size == 0) return;  // FFmpeg would take it for the end.
  // A frame inherits its packet's timestamp, and unlike the real ones, these are unique.
  packet.pts = packet.dts = number;
  // Frames outside the edit list are references for the others, so their errors count too.
  packet.flags &= ~AV_PKT_FLAG_DISCARD;
  const std::vector<std::string_view> slices = slices_of(*context_, packet);
  if (skip != AVDISCARD_ALL && std::ranges::any_of(slices, has_hole))
    throw DecodingError("part of a frame is filled with zeros");
  if (is_h264()) {
    const bool is_reference = slices.empty() || std::ranges::any_of(slices, is_h264_reference);
    if (skip == AVDISCARD_NONREF && is_reference) skip = AVDISCARD_DEFAULT;
    if (skip == AVDISCARD_DEFAULT) awaited_.insert(number);
  }
  // The other codecs gain nothing, or carry state from frames that are not references.
  const bool can_skip = has_parameter_sets() || context_->codec_id == AV_CODEC_ID_MPEG4;
  context_->skip_frame = can_skip ? skip : AVDISCARD_DEFAULT;
  receive_frames(ffmpeg().avcodec_send_packet(context_.get(), &packet));
}

void Decoder::flush() {
  receive_frames(ffmpeg().avcodec_send_packet(context_.get(), nullptr));
  if (!awaited_.empty())
    throw DecodingError(rt::text("packet ", *awaited_.begin(), " has no frame"));
  ffmpeg().avcodec_flush_buffers(context_.get());
}

void Decoder::receive_frames(int code) {
  while (code >= 0 && (code = ffmpeg().avcodec_receive_frame(context_.get(), frame_.get())) >= 0) {
    if (frame_->decode_error_flags != 0 || (frame_->flags & AV_FRAME_FLAG_CORRUPT) != 0)
      throw DecodingError("part of a frame is missing");
    awaited_.erase(frame_->pts);
    receive_(*frame_, frame_->pts);
  }
  if (code != AVERROR(EAGAIN) && code != AVERROR_EOF) throw DecodingError(describe_error(code));
}

}  // namespace rt::video

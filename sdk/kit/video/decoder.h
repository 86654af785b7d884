// Turns packets into frames, on the caller's thread. It conceals no error.
#pragma once

#include <set>

#include "ffmpeg.h"
#include "track.h"

namespace rt::video {

// Refuses a codec that is not on the whitelist.
const AVCodec& find_decoder(const Source& source, AVCodecID codec);
Owned<AVCodecContext> context_for(const AVCodecParameters& codec, const AVCodec* decoder);

// The packets did not decode. The caller decides whether the file is to blame.
struct DecodingError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Decoder {
 public:
  // Receives each frame in the codec's output order, with the number of its packet.
  using Receive = std::function<void(AVFrame& frame, int64_t packet)>;

  Decoder(const Source& source, const AVCodecParameters& codec, const Track& track,
          const Limits& limits, Receive receive);

  // `skip` says under which condition the packet's frame is left out.
  void send(AVPacket& packet, int64_t number, AVDiscard skip);
  // Puts out the frames that are held back, and forgets all reference frames.
  void flush();

  bool reorders() const { return context_->has_b_frames > 0; }
  // Returns whether keyframes can hold parameter sets that stay in force for later GOPs.
  bool has_parameter_sets() const;

 private:
  bool is_h264() const { return context_->codec_id == AV_CODEC_ID_H264; }
  void receive_frames(int code);

  Owned<AVCodecContext> context_;
  Owned<AVFrame> frame_ = own(ffmpeg().av_frame_alloc());
  Receive receive_;
  std::set<int64_t> awaited_;  // the H.264 packets whose frames have not come out yet
};

}  // namespace rt::video

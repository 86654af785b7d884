// What the container says about a video track: its size, and which packet holds which frame.
#pragma once

#include "container.h"

namespace rt::video {

struct Packet {
  int64_t time;      // when it is presented, in the track's ticks
  int64_t frame;     // its index in presentation order, or kHidden
  int64_t keyframe;  // the last packet from which it can be decoded, or kNoKeyframe
  bool is_keyframe;

  // A hidden packet is outside the edit list, or serves only as a reference.
  static constexpr int64_t kHidden = -1, kNoKeyframe = -1;
};

struct Track {
  Info info;
  images::Size stored_size;
  images::Orientation orientation;
  std::vector<Packet> packets;           // in decoding order
  std::vector<int64_t> packet_of_frame;  // in presentation order
  int reorder_depth;                     // how many frames a decoder must hold back
};

// Refuses a track that is over the limits, or whose codec is not supported.
Track scan_track(const Source& source, const Container& container, const Limits& limits);
void check_frame_size(const Source& source, images::Size size, const Limits& limits);

}  // namespace rt::video

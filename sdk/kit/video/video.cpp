// Chooses the packets to decode, and matches the decoder's frames to the wanted ones.
#include <runtime/kit/video.hpp>

#include "decoder.h"
#include "demuxer.h"
#include "rgb.h"

namespace rt::video {
namespace {

using Visit = std::function<void(const images::Image&)>;

// Consecutive packets that start with a keyframe, so that they decode without any others.
struct Run {
  int64_t first, last;
};

std::vector<Run> runs_for(const Track& track, const std::vector<int64_t>& frames) {
  std::vector<Run> runs;
  for (const int64_t frame : frames) {
    const int64_t packet = track.packet_of_frame[frame];
    Run run{track.packets[packet].keyframe, packet};
    for (; !runs.empty() && run.first <= runs.back().last + 1; runs.pop_back())
      run = {std::min(run.first, runs.back().first), std::max(run.last, runs.back().last)};
    runs.push_back(run);
  }
  return runs;
}

class FrameReader {
 public:
  FrameReader(const File& file, const Limits& limits, const std::vector<int64_t>& frames,
              const Visit& visit)
      : source_(file), limits_(limits), frames_(frames), visit_(visit) {
    if (frames.back() >= track_.info.frame_count) {
      rt::fail(file.name, " has ", track_.info.frame_count, " frames, but frame ", frames.back(),
               " is wanted; if the file has changed, run the command again");
    }
  }

  // Skipping relies on the container's keyframe flags and timestamps, which can be wrong in a video
  // that plays well. Only an error that also occurs without skipping is damage.
  void read() {
    try {
      read_skipping();
    } catch (const DecodingError&) {
      try {
        read_from_start();
      } catch (const DecodingError& error) {
        source_.refuse_damaged("decoding fails near packet ", packets_read_ - 1, " of ",
                               track_.packets.size(), ": ", error.what());
      }
    }
  }

 private:
  // The packets between runs are passed over one by one. Unlike a seek by time, that is exact.
  void read_skipping() {
    Demuxer demuxer(source_, container_);
    Run run{};
    bool has_keyframe = false;
    const auto receive = [&](AVFrame& frame, int64_t packet, const Decoder& decoder) {
      if (track_.reorder_depth == 0 && decoder.reorders())
        throw DecodingError("the timestamps do not give the order of the frames");
      has_keyframe |= packet == run.first && (frame.flags & AV_FRAME_FLAG_KEY) != 0;
      if (has_keyframe) deliver(frame, frame_in(packet));
    };
    Decoder decoder(source_, *demuxer.stream().codecpar, track_, limits_,
                    [&](AVFrame& frame, int64_t packet) { receive(frame, packet, decoder); });
    packets_read_ = 0;
    for (const Run& next : runs_for(track_, frames_)) {
      run = next;
      has_keyframe = false;
      while (packets_read_ <= run.last) {
        const int64_t number = packets_read_;
        const Packet& packet = track_.packets[number];
        if (packet.keyframe >= run.first) {
          const bool is_needed =
              number == run.first || std::ranges::binary_search(frames_, packet.frame);
          send_next(demuxer, decoder, is_needed ? AVDISCARD_DEFAULT : AVDISCARD_NONREF);
        } else if (packet.is_keyframe && decoder.has_parameter_sets()) {
          // This reads only the parameter sets, which a later keyframe need not repeat.
          send_next(demuxer, decoder, AVDISCARD_ALL);
          decoder.flush();
        } else {
          next_packet(demuxer, /*with_data=*/false);
        }
      }
      decoder.flush();
    }
    check_all_delivered();
  }

  void read_from_start() {
    Demuxer demuxer(source_, container_);
    // Some muxers stamp B-frames in decoding order. Only counting the output then finds a frame.
    const bool is_counted = track_.reorder_depth == 0;
    int64_t received = 0, sent = 0;
    Decoder decoder(source_, *demuxer.stream().codecpar, track_, limits_,
                    [&](AVFrame& frame, int64_t packet) {
                      const int64_t index = frame_in(packet);
                      if (index != Packet::kHidden) deliver(frame, is_counted ? received++ : index);
                    });
    const int64_t last = runs_for(track_, frames_).back().last;
    for (packets_read_ = 0; packets_read_ < std::ssize(track_.packets);) {
      if (packets_read_ > last && delivered_ == frames_.size()) break;
      const Packet& packet = track_.packets[packets_read_];
      sent += packet.frame != Packet::kHidden;
      if (packet.keyframe == Packet::kNoKeyframe) {
        next_packet(demuxer, /*with_data=*/false);
      } else {
        send_next(demuxer, decoder, AVDISCARD_DEFAULT);
      }
    }
    decoder.flush();
    if (is_counted && received != sent)
      throw DecodingError(rt::text(sent, " packets gave ", received, " frames"));
    check_all_delivered();
  }

  AVPacket& next_packet(Demuxer& demuxer, bool with_data) {
    AVPacket* packet = demuxer.next(with_data);
    if (packet == nullptr)
      rt::fail(source_.name(), " changed while it was read; run the command again");
    ++packets_read_;
    return *packet;
  }

  void send_next(Demuxer& demuxer, Decoder& decoder, AVDiscard skip) {
    AVPacket& packet = next_packet(demuxer, /*with_data=*/true);
    decoder.send(packet, packets_read_ - 1, skip);
  }

  int64_t frame_in(int64_t packet) const {
    if (packet < 0 || packet >= packets_read_) throw DecodingError("a frame has no packet");
    return track_.packets[packet].frame;
  }

  void deliver(AVFrame& frame, int64_t index) {
    check_frame_size(source_, {frame.width, frame.height}, limits_);
    const auto is_wanted = [&] {
      return delivered_ < frames_.size() && frames_[delivered_] == index;
    };
    if (!is_wanted()) return;
    const images::Image image = images::upright(converter_.convert(frame), track_.orientation);
    for (; is_wanted(); ++delivered_) visit_(image);
  }

  void check_all_delivered() const {
    if (delivered_ < frames_.size())
      throw DecodingError(rt::text("frame ", frames_[delivered_], " is missing"));
  }

  const Source source_;
  const Limits& limits_;
  const std::vector<int64_t>& frames_;
  const Visit& visit_;
  const Container container_ = inspect_container(source_);
  const Track track_ = scan_track(source_, container_, limits_);
  RgbConverter converter_{source_, track_.stored_size};
  int64_t packets_read_ = 0;
  size_t delivered_ = 0;
};

}  // namespace

Info probe(const File& file, const Limits& limits) {
  const Source source(file);
  return scan_track(source, inspect_container(source), limits).info;
}

void decode(const File& file, const Limits& limits, const std::vector<int64_t>& frames,
            const Visit& visit) {
  if (frames.empty()) return;
  if (frames[0] < 0 || !std::ranges::is_sorted(frames))
    rt::fail(file.name, ": expected frame indices that ascend from 0 or more");
  FrameReader(file, limits, frames, visit).read();
}

}  // namespace rt::video

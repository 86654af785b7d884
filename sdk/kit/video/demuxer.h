// Reads the packets of a file's video track, from first to last. FFmpeg sees only `Source`'s bytes.
#pragma once

#include <exception>

#include "container.h"
#include "ffmpeg.h"

namespace rt::video {

class Demuxer {
 public:
  Demuxer(const Source& source, const Container& container);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVStream& stream() const { return *stream_; }
  // Returns the next packet, which lasts until the next call, or null after the last one. Without
  // `with_data`, its data is undefined, and an MP4's is not read from storage.
  AVPacket* next(bool with_data);
  // After the last packet, refuses a file whose container lists more of them than were read.
  void check_complete() const;

 private:
  static int read(void* self, uint8_t* out, int count);
  static int64_t seek(void* self, int64_t offset, int whence);
  void open();
  void choose_stream();
  void check(int code, const char* part) const;

  const Source& source_;
  const Container& container_;
  int64_t position_ = 0, packets_read_ = 0;
  int64_t unread_begin_ = 0, unread_end_ = 0;  // the bytes of a packet whose data is not wanted
  std::exception_ptr read_error_;              // An exception must not pass through FFmpeg.
  Owned<AVIOContext> io_;
  Owned<AVFormatContext> format_;
  Owned<AVPacket> packet_ = own(ffmpeg().av_packet_alloc());
  AVStream* stream_ = nullptr;
};

}  // namespace rt::video

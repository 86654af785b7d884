#include "demuxer.h"

#include <span>

namespace rt::video {

Demuxer::Demuxer(const Source& source, const Container& container)
    : source_(source), container_(container) {
  open();
  choose_stream();
  // Without a buffer, each read is exactly one packet, which `read` can then leave out.
  io_->direct = container.is_matroska ? 0 : 1;
}

void Demuxer::open() {
  constexpr int kBufferBytes = 1 << 16;
  const Ffmpeg& av = ffmpeg();
  auto* buffer = static_cast<uint8_t*>(av.av_malloc(kBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  io_ = own(av.avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seek));

  const char* name = container_.is_matroska ? "matroska" : "mov";
  const AVInputFormat* demuxer = av.av_find_input_format(name);
  if (demuxer == nullptr) rt::fail("this FFmpeg lacks the demuxer ", name, "; install a full one");
  format_ = own(av.avformat_alloc_context());
  format_->pb = io_.get();
  // These containers store whole frames with their timestamps, so no parser need read the data.
  format_->flags |= AVFMT_FLAG_CUSTOM_IO | AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
  format_->io_open = [](AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
    return AVERROR(EPERM);
  };
  if (av.av_opt_set(format_.get(), "format_whitelist", name, 0) < 0 ||
      av.av_opt_set(format_.get(), "protocol_whitelist", "none", 0) < 0)
    rt::fail("this FFmpeg cannot be kept from opening other files; install another");

  // FFmpeg frees the context if it fails to open it.
  AVFormatContext* format = format_.release();
  const int code = av.avformat_open_input(&format, "", demuxer, nullptr);
  format_.reset(format);
  check(code, "its header");
}

// Prefers the default track, and then the largest. Cover art comes last, even if it is stored as an
// ordinary track.
void Demuxer::choose_stream() {
  const auto rank = [](const AVStream* stream) {
    const AVCodecParameters& codec = *stream->codecpar;
    const bool may_be_art =
        codec.codec_id == AV_CODEC_ID_MJPEG || codec.codec_id == AV_CODEC_ID_PNG;
    return std::tuple(!may_be_art, stream->disposition & AV_DISPOSITION_DEFAULT,
                      int64_t{codec.width} * codec.height);
  };
  for (AVStream* stream : std::span(format_->streams, format_->nb_streams)) {
    stream->discard = AVDISCARD_ALL;
    if (stream->codecpar->codec_type != AVMEDIA_TYPE_VIDEO ||
        (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) != 0)
      continue;
    if (stream_ == nullptr || rank(stream) > rank(stream_)) stream_ = stream;
  }
  if (stream_ == nullptr) rt::refuse(source_.name(), " has no video track; replace or remove it");
  stream_->discard = AVDISCARD_DEFAULT;
}

AVPacket* Demuxer::next(bool with_data) {
  const Ffmpeg& av = ffmpeg();
  unread_begin_ = unread_end_ = 0;
  if (!with_data && !container_.is_matroska) {
    if (const auto* entry = av.avformat_index_get_entry(stream_, static_cast<int>(packets_read_))) {
      unread_begin_ = std::min(entry->pos, source_.size());
      unread_end_ = std::min(unread_begin_ + entry->size, source_.size());
    }
  }
  do {
    av.av_packet_unref(packet_.get());
    const int code = av.av_read_frame(format_.get(), packet_.get());
    if (code == AVERROR_EOF && !read_error_) return nullptr;
    check(code, "a packet");
  } while (packet_->stream_index != stream_->index);
  if ((packet_->flags & AV_PKT_FLAG_CORRUPT) != 0)
    source_.refuse_damaged("packet ", packets_read_, " is truncated");
  ++packets_read_;
  return packet_.get();
}

void Demuxer::check_complete() const {
  if (container_.is_matroska) {
    // FFmpeg does not tell which track number a stream has.
    for (const auto& [track, packets] : container_.packets_per_track) {
      if (packets == packets_read_) return;
    }
    source_.refuse_damaged("only ", packets_read_, " of its frames can be read");
  }
  const int64_t listed = ffmpeg().avformat_index_get_entries_count(stream_);
  if (packets_read_ < listed)
    source_.refuse_damaged("only ", packets_read_, " of its ", listed, " frames are in the file");
}

void Demuxer::check(int code, const char* part) const {
  if (read_error_) std::rethrow_exception(read_error_);
  if (code < 0) source_.refuse_damaged(part, " cannot be parsed: ", describe_error(code));
}

int Demuxer::read(void* self, uint8_t* out, int count) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  if (demuxer.read_error_) return AVERROR(EIO);
  int64_t& position = demuxer.position_;
  try {
    const bool is_unread =
        position >= demuxer.unread_begin_ && count <= demuxer.unread_end_ - position;
    const int64_t done = is_unread ? count : demuxer.source_.read_into(out, position, count);
    position += done;
    return done > 0 ? static_cast<int>(done) : AVERROR_EOF;
  } catch (...) {
    demuxer.read_error_ = std::current_exception();
    return AVERROR(EIO);
  }
}

// FFmpeg turns every relative seek into an absolute one.
int64_t Demuxer::seek(void* self, int64_t offset, int whence) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  if (whence == AVSEEK_SIZE) return demuxer.source_.size();
  if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  return demuxer.position_ = offset;
}

}  // namespace rt::video

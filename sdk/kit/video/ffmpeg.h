// FFmpeg's functions. They are loaded on first use, since its libraries slow down every start.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
}

#include <memory>
#include <new>
#include <string>

#if LIBSWSCALE_VERSION_MAJOR < 9
#error "runtime::video needs FFmpeg 8 or later. Install it, or set -DRUNTIME_VIDEO=OFF."
#endif

// clang-format off
#define RT_FFMPEG_FUNCTIONS(X) \
  X(av_find_input_format) X(av_frame_alloc) X(av_frame_free) X(av_free) X(av_log_set_level) \
  X(av_malloc) X(av_opt_set) X(av_packet_alloc) X(av_packet_free) X(av_packet_side_data_get) \
  X(av_parser_close) X(av_parser_init) X(av_parser_parse2) \
  X(av_packet_unref) X(av_read_frame) X(av_strerror) X(avcodec_alloc_context3) \
  X(avcodec_find_decoder_by_name) X(avcodec_flush_buffers) X(avcodec_free_context) \
  X(avcodec_get_name) X(avcodec_open2) X(avcodec_parameters_to_context) X(avcodec_receive_frame) \
  X(avcodec_send_packet) X(avcodec_version) X(avformat_alloc_context) X(avformat_close_input) \
  X(avformat_index_get_entries_count) X(avformat_index_get_entry) X(avformat_open_input) \
  X(avformat_version) X(avio_alloc_context) X(avio_context_free) X(avutil_version) \
  X(sws_alloc_context) X(sws_free_context) X(sws_scale_frame) X(swscale_version)
// clang-format on

namespace rt::video {

struct Ffmpeg {
#define RT_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  RT_FFMPEG_FUNCTIONS(RT_DECLARE)
#undef RT_DECLARE
};

// Fails if the libraries are missing, or are not of the major versions of the headers.
const Ffmpeg& ffmpeg();

// Describes one of FFmpeg's error codes. It throws std::bad_alloc if memory ran out.
std::string describe_error(int code);

struct Release {
  void operator()(AVCodecContext* codec) const { ffmpeg().avcodec_free_context(&codec); }
  void operator()(AVCodecParserContext* parser) const { ffmpeg().av_parser_close(parser); }
  void operator()(AVFormatContext* format) const { ffmpeg().avformat_close_input(&format); }
  void operator()(AVFrame* frame) const { ffmpeg().av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { ffmpeg().av_packet_free(&packet); }
  void operator()(SwsContext* scaler) const { ffmpeg().sws_free_context(&scaler); }
  void operator()(AVIOContext* io) const {
    ffmpeg().av_free(io->buffer);
    ffmpeg().avio_context_free(&io);
  }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Release>;

template <typename Object>
Owned<Object> own(Object* allocated) {
  if (allocated == nullptr) throw std::bad_alloc();
  return Owned<Object>(allocated);
}

}  // namespace rt::video

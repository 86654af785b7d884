#include "ffmpeg.h"

#include <dlfcn.h>
#include <fnmatch.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include <runtime/host.hpp>
#include <runtime/kit/files/storage.hpp>

namespace rt::video {
namespace {

[[noreturn]] void fail_to_load(const std::string& reason) {
  rt::fail("video needs FFmpeg's libraries, which do not load: ", reason,
           ". Install the FFmpeg that has libavformat ", LIBAVFORMAT_VERSION_MAJOR,
           ", and name its lib folder in RUNTIME_FFMPEG_DIR. For the wheel, install the `av` that "
           "`pip check` asks for, which needs Python 3.12");
}

// PyAV's wheel adds a hash to each name, as in libavformat-dd41c818.so.63.16.100.
void* open_library(const char* name, int major) {
  std::string path = rt::text(name, ".so.", major);
  if (const char* folder = std::getenv("RUNTIME_FFMPEG_DIR")) {
    const std::string pattern = rt::text(name, "?(-*).so.", major, "?(.*)");
    for (const std::string& file : files::names_in(folder)) {
      if (fnmatch(pattern.c_str(), file.c_str(), FNM_EXTMATCH) == 0)
        path = files::Path(folder) / file;
    }
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail_to_load(dlerror());
  return library;
}

// The layout of FFmpeg's structs changes with the major version.
void check_version(const char* name, unsigned version, unsigned major) {
  if (AV_VERSION_MAJOR(version) != major)
    fail_to_load(rt::text(name, " has version ", AV_VERSION_MAJOR(version), ", expected ", major));
}

Ffmpeg load_ffmpeg() {
  // dlsym also searches a library's dependencies, which here are libavcodec and libavutil.
  const std::array libraries = {open_library("libavformat", LIBAVFORMAT_VERSION_MAJOR),
                                open_library("libswscale", LIBSWSCALE_VERSION_MAJOR)};
  const auto find = [&](const char* name) {
    for (void* library : libraries) {
      if (void* function = dlsym(library, name)) return function;
    }
    fail_to_load(rt::text("they lack ", name));
  };
  Ffmpeg loaded{};
#define RT_FIND(name) loaded.name = reinterpret_cast<decltype(loaded.name)>(find(#name));
  RT_FFMPEG_FUNCTIONS(RT_FIND)
#undef RT_FIND
  check_version("libavcodec", loaded.avcodec_version(), LIBAVCODEC_VERSION_MAJOR);
  check_version("libavformat", loaded.avformat_version(), LIBAVFORMAT_VERSION_MAJOR);
  check_version("libavutil", loaded.avutil_version(), LIBAVUTIL_VERSION_MAJOR);
  check_version("libswscale", loaded.swscale_version(), LIBSWSCALE_VERSION_MAJOR);
  loaded.av_log_set_level(AV_LOG_QUIET);
  return loaded;
}

}  // namespace

const Ffmpeg& ffmpeg() {
  static const Ffmpeg loaded = load_ffmpeg();
  return loaded;
}

std::string describe_error(int code) {
  // FFmpeg also gives this code for an absurd size in a header, but then malloc has not failed.
  if (code == AVERROR(ENOMEM) && errno == ENOMEM) throw std::bad_alloc();
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  ffmpeg().av_strerror(code, text.data(), text.size());
  return text.data();
}

}  // namespace rt::video

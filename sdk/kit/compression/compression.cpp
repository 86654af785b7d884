#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include <runtime/kit/compression.hpp>
#include <runtime/kit/files/file_types.hpp>

namespace rt::compression {

// A file may consist of several members or frames, one after another.
class Input::Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  // Consumes some of `packed`, and fills some of `out`. Returns an error message, or null.
  virtual const char* decode(std::string_view& packed, std::span<char>& out) = 0;
  // Returns whether the file may end here.
  virtual bool is_complete() const = 0;
};

class Input::Gzip : public Decoder {
 public:
  explicit Gzip(std::string_view start) {
    // Without the FEXTRA flag, the bytes at that offset belong to the stored file name.
    constexpr size_t kFlagsAt = 3, kMarkAt = 12;
    constexpr int kExtraFlag = 4;
    is_bgzip_ = start.find("BC", kMarkAt) == kMarkAt && (start[kFlagsAt] & kExtraFlag) != 0;
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) rt::fail("zlib could not start");
  }
  ~Gzip() override { inflateEnd(&stream_); }

  const char* decode(std::string_view& packed, std::span<char>& out) override {
    if (is_between_members_) inflateReset(&stream_);
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream_.avail_in = packed.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    packed.remove_prefix(packed.size() - stream_.avail_in);
    out = out.last(stream_.avail_out);
    is_between_members_ = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) return nullptr;
    return stream_.msg != nullptr ? stream_.msg : "it is not valid gzip data";
  }

  // bgzip ends with an empty block. Without it, the file was truncated between blocks.
  bool is_complete() const override {
    return is_between_members_ && !(is_bgzip_ && stream_.total_out > 0);
  }

 private:
  z_stream stream_{};
  bool is_bgzip_, is_between_members_ = false;
};

class Input::Zstd : public Decoder {
 public:
  Zstd() {
    constexpr int kLargestWindowBits = 31;  // as with zstd --long=31
    if (!context_) rt::fail("zstd could not start");
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kLargestWindowBits);
  }

  const char* decode(std::string_view& packed, std::span<char>& out) override {
    ZSTD_inBuffer input{packed.data(), packed.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
    packed.remove_prefix(input.pos);
    out = out.subspan(output.pos);
    is_between_frames_ = result == 0;
    return ZSTD_isError(result) != 0 ? ZSTD_getErrorName(result) : nullptr;
  }

  bool is_complete() const override { return is_between_frames_; }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_between_frames_ = false;
};

files::Path plain_name(const files::Path& path) {
  return files::has_suffix(path, kSuffixes) ? files::Path(path).replace_extension() : path;
}

Input::Input(const files::Path& path, const char* expected) : file_(path) {
  const std::string start = file_.read(0, 16);
  if (start.starts_with("\x1F\x8B")) {
    decoder_ = std::make_unique<Gzip>(start);
  } else if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("P*M\x18")) {
    decoder_ = std::make_unique<Zstd>();  // pzstd starts with a skippable frame.
  } else if (const auto format = files::describe_non_text(file_)) {
    rt::refuse(path.string(), ": expected ", expected,
               ", plain or compressed with gzip or zstd, but it is ", *format);
  }
}

Input::~Input() = default;

size_t Input::read(std::span<char> out) {
  constexpr int64_t kPackedBytes = 1 << 17;
  if (!decoder_) {
    const int64_t count = file_.read_into(out.data(), stored_offset_, std::ssize(out));
    stored_offset_ += count;
    return count;
  }
  std::span<char> rest = out;
  while (rest.size() == out.size()) {
    if (unused_.empty()) {
      unused_ = packed_ = file_.read(stored_offset_, kPackedBytes);
      stored_offset_ += std::ssize(packed_);
    }
    const bool has_ended = unused_.empty();
    if (has_ended && decoder_->is_complete()) break;
    const char* problem = decoder_->decode(unused_, rest);
    if (has_ended && rest.size() == out.size() && !decoder_->is_complete())
      problem = "its compressed data ends early";
    if (problem != nullptr) {
      rt::refuse(file_.path().string(), ": the file is damaged or cut short (", problem,
                 "); copy it again");
    }
  }
  return out.size() - rest.size();
}

void Input::skip(int64_t count) {
  if (!decoder_) {
    stored_offset_ += std::min(count, file_.size() - stored_offset_);
    return;
  }
  std::string dropped(std::min<int64_t>(count, 1 << 18), '\0');
  for (size_t got = 1; count > 0 && got > 0; count -= static_cast<int64_t>(got))
    got = read(std::span(dropped).first(std::min<size_t>(count, dropped.size())));
}

double Input::fraction_read() const {
  return static_cast<double>(stored_offset_) /
         static_cast<double>(std::max<int64_t>(file_.size(), 1));
}

}  // namespace rt::compression

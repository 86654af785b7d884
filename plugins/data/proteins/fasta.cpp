#include <zlib.h>

#include <algorithm>
#include <vector>

#include <runtime/kit/files/file_types.hpp>

#include "readers.h"

namespace proteins {
namespace {

// Streams a file's text, which is either plain or inflated from gzip members such as bgzip's
// blocks.
class Text {
 public:
  explicit Text(const rt::files::Path& path) : file_(path), start_(file_.read(0, 16)) {
    if (const auto format = rt::files::describe_non_text(file_); format && !is_gzip())
      rt::refuse(path.string(), ": expected FASTA, plain or gzipped, but it is ", *format);
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) rt::fail("zlib could not start");
  }
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() { inflateEnd(&stream_); }

  // Returns the number of bytes written to `out`, which is 0 at the end of the file.
  size_t fill(std::vector<unsigned char>& out) {
    if (!is_gzip()) return read(out);
    stream_.next_out = out.data();
    stream_.avail_out = out.size();
    while (stream_.avail_out == out.size()) {
      if (stream_.avail_in == 0) {
        stream_.next_in = packed_.data();
        stream_.avail_in = read(packed_);
      }
      if (is_between_members_ && stream_.avail_in == 0) {
        // bgzip ends with an empty block. Without it, the file was truncated between blocks.
        if (is_bgzip() && stream_.total_out > 0) refuse();
        break;
      }
      if (is_between_members_) inflateReset(&stream_);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) refuse();
      is_between_members_ = status == Z_STREAM_END;
    }
    return out.size() - stream_.avail_out;
  }

 private:
  bool is_gzip() const { return start_.starts_with("\x1F\x8B"); }

  // Without the FEXTRA flag, the bytes at that offset belong to the stored file name.
  bool is_bgzip() const {
    constexpr size_t kFlagsAt = 3, kMarkAt = 12;
    constexpr int kExtraFlag = 4;
    return start_.find("BC", kMarkAt) == kMarkAt && (start_[kFlagsAt] & kExtraFlag) != 0;
  }

  size_t read(std::vector<unsigned char>& out) {
    const int64_t count = file_.read_into(out.data(), offset_, std::ssize(out));
    offset_ += count;
    return count;
  }

  [[noreturn]] void refuse() const {
    rt::refuse(file_.path().string(), ": the file is damaged or cut short (",
               stream_.msg != nullptr ? stream_.msg : "its gzip data ends early",
               "); copy it again");
  }

  rt::files::InputFile file_;
  std::string start_;
  int64_t offset_ = 0;
  std::vector<unsigned char> packed_ = std::vector<unsigned char>(1 << 16);
  z_stream stream_{};
  bool is_between_members_ = false;
};

// Reads lines that end in LF, CRLF or CR.
class Lines {
 public:
  explicit Lines(const rt::files::Path& path) : path_(path.string()), text_(path) {}

  bool next(std::string& line) {
    line.clear();
    ++number_;
    int letter = next_byte();
    if (letter == '\n' && after_return_) letter = next_byte();
    for (; letter >= 0 && letter != '\n' && letter != '\r'; letter = next_byte()) {
      if (letter == 0) {
        refuse(
            "got a NUL byte, expected FASTA text; save UTF-16 as UTF-8, and unpack anything but "
            "gzip");
      }
      if (line.size() > kMaxResidues)
        refuse("a line is longer than the limit of ", kMaxResidues, " bytes");
      line += static_cast<char>(letter);
    }
    after_return_ = letter == '\r';

    return letter >= 0 || !line.empty();
  }

  int64_t number() const { return number_; }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    rt::refuse(path_, ":", number_, ": ", parts...);
  }

 private:
  // Returns -1 at the end of the file.
  int next_byte() {
    if (taken_ == filled_) {
      taken_ = 0;
      filled_ = text_.fill(buffer_);
    }
    return taken_ < filled_ ? buffer_[taken_++] : -1;
  }

  std::string path_;
  Text text_;
  std::vector<unsigned char> buffer_ = std::vector<unsigned char>(1 << 18);
  size_t taken_ = 0, filled_ = 0;
  int64_t number_ = 0;
  bool after_return_ = false;
};

}  // namespace

void read_fasta(const rt::files::Path& path, const Visit& visit) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  Lines lines(path);
  Residues residues;
  int64_t header_line = 0;
  const auto finish_record = [&] {
    if (header_line == 0) return;
    const std::string protein = residues.take();
    if (protein.empty()) {
      rt::refuse(path.string(), ":", header_line, ": this record has no residues; remove it");
    }
    visit(protein);
  };

  for (std::string text; lines.next(text);) {
    std::string_view line = text;
    // Any line may start with a byte-order mark, since concatenated files keep theirs.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    if (line.empty() || line.starts_with(';') || line.starts_with('#')) continue;
    if (line.starts_with('>')) {
      finish_record();
      header_line = lines.number();
    } else if (header_line == 0) {
      lines.refuse("not FASTA: expected a line that starts with \">\" before any sequence");
    } else if (const auto problem = residues.append(line)) {
      lines.refuse(*problem);
    }
  }
  finish_record();
}

}  // namespace proteins

#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "readers.h"

namespace proteins {
namespace {

// Lines that end in LF, CRLF or CR. zlib passes a plain file through, and joins bgzip's blocks.
class Lines {
 public:
  explicit Lines(const files::Path& path)
      : path_(path.string()), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) rt::refuse(path_, ": cannot read it: ", std::strerror(errno));
  }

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
  // -1 at the end.
  int next_byte() {
    if (taken_ == filled_) {
      taken_ = 0;
      filled_ = gzread(file_.get(), buffer_.data(), buffer_.size());
      // After every read, since the next one forgets that the file was cut short.
      int status = Z_OK;
      const char* message = gzerror(file_.get(), &status);  // it starts with the path
      if (status != Z_OK) rt::refuse(message, "; the file is damaged or cut short");
      if (filled_ == 0 && gzdirect(file_.get()) == 0) check_gzip_end();
    }
    return taken_ < filled_ ? buffer_[taken_++] : -1;
  }

  // zlib ends quietly where a further member does not start as one, or after any whole member.
  void check_gzip_end() const {
    constexpr int kBgzipMarkAt = 12, kBgzipEndSize = 28;
    std::ifstream raw(path_, std::ios::binary);
    std::string start(kBgzipEndSize, '\0'), end = start;
    raw.read(start.data(), kBgzipEndSize)
        .seekg(-kBgzipEndSize, std::ios::end)
        .read(end.data(), kBgzipEndSize);
    // bgzip closes with an empty block, whose checksum and length are zero.
    const bool lacks_end =
        start.substr(kBgzipMarkAt, 2) == "BC" && !end.ends_with(std::string(8, '\0'));
    if (lacks_end || gzoffset(file_.get()) < raw.tellg())
      rt::refuse(path_, ": the file is damaged or cut short");
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::vector<unsigned char> buffer_ = std::vector<unsigned char>(1 << 18);
  int taken_ = 0, filled_ = 0;
  int64_t number_ = 0;
  bool after_return_ = false;
};

}  // namespace

void read_fasta(const files::Path& path, const Visit& visit) {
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
    // On any line, since joining files keeps the mark of each.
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

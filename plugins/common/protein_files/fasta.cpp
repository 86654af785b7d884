#include <algorithm>
#include <vector>

#include <runtime/kit/compression.hpp>

#include "protein_files/readers.h"

namespace proteins {
namespace {

constexpr size_t kMaxRecordBytes = 4 * kMaxResidues;

// Any line may start with a byte-order mark, since concatenated files keep theirs.
std::string_view without_indent(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line.substr(std::min(line.size(), line.find_first_not_of(" \t")));
}

// Lines end in LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const auto* const end =
      std::ranges::find_if(text, [](char byte) { return byte == '\n' || byte == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

int64_t count_lines(std::string_view text) {
  int64_t count = std::ranges::count(text, '\n');
  for (size_t at = 0; (at = text.find('\r', at)) != std::string_view::npos;)
    count += text.substr(++at, 1) != "\n" ? 1 : 0;
  return count;
}

// Returns where the last header starts, or 0. No line before `from` is looked at.
size_t last_header(std::string_view text, size_t from) {
  for (size_t end = text.size(); end > from;) {
    const size_t before = text.substr(from, end - from).find_last_of("\r\n");
    if (before == std::string_view::npos) break;
    const size_t start = from + before + 1;
    if (without_indent(text.substr(start, end - start)).starts_with('>')) return start;
    end = start - 1;
  }
  return 0;
}

std::vector<Protein> parse_fasta(std::string_view text, const std::string& path, int64_t number) {
  std::vector<Protein> proteins;
  Residues residues;
  int64_t header_line = 0;
  std::string_view header;
  const auto refuse = [&](const auto&... reason) {
    rt::refuse(path, ":", number, ": ", reason...);
  };
  const auto finish_record = [&] {
    if (header_line == 0) return;
    if (proteins.emplace_back(residues.take()).residues.empty())
      rt::refuse(path, ":", header_line, ": this record has no residues; remove it");
    proteins.back().id = header.substr(0, header.find_first_of(" \t"));
  };
  while (!text.empty()) {
    const std::string_view line = without_indent(take_line(text));
    ++number;
    if (line.find('\0') != std::string_view::npos) {
      refuse(
          "got a NUL byte, expected FASTA text; save UTF-16 as UTF-8, and unpack anything but "
          "gzip and zstd");
    }
    if (line.size() > kMaxResidues)
      refuse("a line is longer than the limit of ", kMaxResidues, " bytes");
    if (line.empty() || line.starts_with(';') || line.starts_with('#')) continue;
    if (line.starts_with('>')) {
      finish_record();
      header_line = number;
      header = without_indent(line.substr(1));
    } else if (header_line == 0) {
      refuse("not FASTA: expected a line that starts with \">\" before any sequence");
    } else if (const auto problem = residues.append(line)) {
      refuse(*problem);
    }
  }
  finish_record();
  return proteins;
}

// Cuts the text before headers, so that each block has whole records.
class FastaBlocks {
 public:
  FastaBlocks(const rt::files::Path& path, Place place)
      : path_(path), input_(path, "FASTA"), place_(place) {
    input_.skip(place.start);
  }

  Block next(int64_t bytes) {
    size_t cut = 0;
    bool has_ended = false;
    while (cut == 0 && !has_ended) {
      if (text_.size() > kMaxRecordBytes) {
        parse_fasta(text_, path_, place_.lines_before);  // It may find a better reason.
        rt::refuse(path_, ":", place_.lines_before + 1, ": a record has over ", kMaxRecordBytes,
                   " bytes");
      }
      const size_t old_size = text_.size();
      has_ended = !read_more(bytes);
      cut = has_ended ? text_.size() : last_header(text_, old_size);
    }
    std::string block = std::exchange(text_, text_.substr(cut));
    block.resize(cut);
    const int64_t lines_before = place_.lines_before;
    place_ = {place_.start + std::ssize(block), lines_before + count_lines(block)};
    return {[block = std::move(block), path = path_, lines_before] {
              return parse_fasta(block, path, lines_before);
            },
            has_ended ? std::nullopt : std::optional(place_), input_.fraction_read()};
  }

 private:
  // Returns false if the file has ended.
  bool read_more(int64_t bytes) {
    size_t filled = text_.size();
    text_.resize(filled + bytes);
    for (size_t got = 1; filled < text_.size() && got > 0; filled += got)
      got = input_.read(std::span(text_).subspan(filled));
    const bool is_full = filled == text_.size();
    text_.resize(filled);
    return is_full;
  }

  std::string path_;
  rt::compression::Input input_;
  Place place_;       // of the text
  std::string text_;  // that has been read, but is in no block yet
};

}  // namespace

ReadBlock read_fasta(const rt::files::Path& path, Place place) {
  return std::bind_front(&FastaBlocks::next, std::make_shared<FastaBlocks>(path, place));
}

}  // namespace proteins

// A part of a file has the lines that start in its range of bytes.
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/streaming.hpp>

#include "text_input.h"

namespace text {
namespace {

class JsonLines : public DocumentReader {
 public:
  explicit JsonLines(const Reading& reading) : path_(reading.path), input_(reading, "JSON lines") {
    const auto [first, end] = reading.part.range(rt::records::size_of(path_));
    // The stored size says nothing of a compressed file's end.
    end_ = reading.part.number + 1 < reading.part.count ? end : INT64_MAX;
    offset_ = reading.start;
    if (reading.start == 0 && first > 0) {
      offset_ = first - 1;
      take_line();
    }
    if (offset_ > 0) return;
    line_ = 0;
    const std::string_view start = input_.window(0, 512);
    const size_t first_sign = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (first_sign != std::string_view::npos && start[first_sign] == '[') {
      rt::refuse(path_.string(), ": it starts with an array, expected one JSON object on each ",
                 "line; convert it, as with jq -c '.[]'");
    }
  }

  Batch next(int64_t bytes) override {
    Batch batch{Format::kJsonLines, path_, line_ ? "line" : "the line at byte"};
    for (const int64_t first = offset_; has_more() && offset_ - first < bytes;) {
      const int64_t place = line_ ? ++*line_ : offset_;
      const std::string_view line = take_line();
      if (line.find_first_not_of(" \t\r\n\xEF\xBB\xBF") != std::string_view::npos)
        batch.documents.push_back({place, std::string(line)});
    }
    if (has_more()) batch.next = offset_;
    batch.fraction_read = input_.fraction_read();
    return batch;
  }

 private:
  bool has_more() { return offset_ < end_ && !input_.window(offset_, 1).empty(); }

  std::string_view take_line() {
    for (int64_t count = 1 << 12;; count *= 2) {
      std::string_view text = input_.window(offset_, count);
      const size_t end = text.find('\n');
      if (end != std::string_view::npos || std::ssize(text) < count) {
        text = text.substr(0, end != std::string_view::npos ? end + 1 : end);
        offset_ += std::ssize(text);
        return text;
      }
      if (count >= rt::records::kMaxRecordBytes) {
        rt::refuse(path_.string(), ": the line at byte ", offset_, " has over ",
                   rt::records::kMaxRecordBytes, " bytes; save such a document as a .txt file");
      }
    }
  }

  rt::files::Path path_;
  TextInput input_;
  int64_t offset_, end_;
  std::optional<int64_t> line_;  // the latest, if the reader has started at the file's start
};

}  // namespace

std::unique_ptr<DocumentReader> read_json_lines(const Reading& reading) {
  return std::make_unique<JsonLines>(reading);
}

}  // namespace text

// A plain file is cut into cells, so that a document of any length takes little memory and many
// cores. Cell k starts at the first good place after k * kCellBytes, which any reader can find.
#include <runtime/kit/records/streaming.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "text_input.h"

namespace text {
namespace {

constexpr int64_t kCellBytes = 256 << 10;
// A cut looks this far ahead for a separator, and half as far for the start of a word.
constexpr int64_t kLookAhead = 16 << 10;
constexpr int64_t kLookBehind = 2 * kMaxSeparatorBytes;  // A separator may have CRLF endings.

bool is_space(char byte) {
  return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

class PlainText : public DocumentReader {
 public:
  PlainText(const Reading& reading, const std::string& separator)
      : path_(reading.path), input_(reading, "text"), separator_(separator) {
    const auto [first, end] = reading.part.range(rt::records::size_of(path_) / kCellBytes + 1);
    cell_ = reading.start > 0 ? reading.start : first;
    // The stored size says nothing of a compressed file's end.
    end_cell_ = reading.part.number + 1 < reading.part.count ? end : INT64_MAX;
    if (!separator.empty())
      spellings_ = {separator, rt::tokenizers::replace_all(separator, "\n", "\r\n")};
  }

  Batch next(int64_t bytes) override {
    Batch batch{Format::kPlain, path_, "the text near byte"};
    for (int64_t left = bytes; cell_ < end_cell_ && left > 0; left -= kCellBytes) read_cell(batch);
    if (cell_ < end_cell_) batch.next = cell_;
    batch.fraction_read = input_.fraction_read();
    return batch;
  }

 private:
  struct Cut {
    size_t at;
    bool is_between_documents;
  };

  // `text` reaches kLookAhead past `from`, unless the file ends sooner.
  Cut cut_after(std::string_view text, size_t from) const {
    if (text.size() < from + kLookAhead) return {text.size(), true};
    text = text.substr(0, from + kLookAhead);
    size_t end = std::string_view::npos;
    for (const std::string& spelling : spellings_) {
      const size_t found = text.find(spelling, from + 1 - spelling.size());
      if (found != std::string_view::npos) end = std::min(end, found + spelling.size());
    }
    if (end != std::string_view::npos) return {end, true};
    const size_t last = from + kLookAhead / 2;
    // Tokenizers join a space to the word after it.
    for (size_t at = from; at < last; ++at) {
      if (text[at] == ' ' && !is_space(text[at - 1]) && !is_space(text[at + 1])) return {at, false};
    }
    for (size_t at = from; at < last; ++at) {
      if (text[at - 1] == '\n' && !is_space(text[at])) return {at, false};
    }
    while (from < last &&
           (!rt::tokenizers::starts_character(text[from]) || text.substr(from - 1, 2) == "\r\n"))
      ++from;
    return {from, false};
  }

  void read_cell(Batch& batch) {
    const int64_t behind = cell_ > 0 ? kLookBehind : 0, offset = cell_ * kCellBytes - behind;
    const std::string_view text = input_.window(offset, behind + kCellBytes + kLookAhead);
    const Cut first = cell_ > 0 ? cut_after(text, behind) : Cut{0, true};
    const Cut last = cut_after(text, behind + kCellBytes);
    if (std::ssize(text) < behind + kCellBytes + kLookAhead) end_cell_ = cell_ + 1;
    ++cell_;
    std::string cell(text.substr(first.at, last.at - first.at));
    unify_line_endings(cell);
    for (size_t begin = 0; begin < cell.size();) {
      const size_t end = separator_.empty() ? std::string::npos : cell.find(separator_, begin);
      batch.documents.push_back({offset + static_cast<int64_t>(first.at + begin),
                                 cell.substr(begin, end - begin),
                                 begin > 0 || first.is_between_documents,
                                 end != std::string::npos || last.is_between_documents});
      begin = end != std::string::npos ? end + separator_.size() : end;
    }
  }

  rt::files::Path path_;
  TextInput input_;
  std::string separator_;
  std::vector<std::string> spellings_;  // of the separator, in the file
  int64_t cell_, end_cell_;
};

}  // namespace

std::unique_ptr<DocumentReader> read_plain_text(const Reading& reading,
                                                const std::string& separator) {
  return std::make_unique<PlainText>(reading, separator);
}

}  // namespace text

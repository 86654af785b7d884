// Finds the delimiter and the header of a CSV or TSV file. Arrow splits its rows.
#include <algorithm>
#include <tuple>

#include <runtime/kit/compression.hpp>

#include "tables/arrow_library.h"
#include "tables/sheet.h"

namespace tables {
namespace {

constexpr size_t kReadBytes = 1 << 20, kMaxRowBytes = 1 << 25;
constexpr int kMaxRowsAboveHeader = 100;

class CsvRows : public Sheet::Source {
 public:
  CsvRows(const rt::files::Path& path, const std::vector<Choice>& choices)
      : path_(path),
        split_(reinterpret_cast<SplitCsvRow*>(
            arrow_function("runtime_split_csv_row", path, "CSV", "FASTA"))),
        input_(path, "CSV or TSV") {
    while (text_.size() < kReadBytes && read_more()) continue;
    if (text_.starts_with("\xEF\xBB\xBF")) start_ = 3;
    find_header(choices);
  }

  bool next() override {
    // Files that were joined repeat the header.
    do {
      if (!take_row()) return false;
    } while (filled_cells() == 0 || is_header());
    damage = filled_cells() <= header.size()
                 ? ""
                 : rt::text("it has ", filled_cells(), " cells, but the header has ", header.size(),
                            "; put quotes around a cell that contains the delimiter, such as a "
                            "number with a decimal comma");
    return true;
  }

  TextCell cell(size_t column) override { return {column < cells_.size() ? cells_[column] : ""}; }
  double fraction_read() const override { return input_.fraction_read(); }

 private:
  // The header is the first of the rows that have the most wanted columns, with any delimiter.
  void find_header(const std::vector<Choice>& choices) {
    const size_t first = start_;
    std::tuple<int64_t, bool, int64_t, size_t> best{-1, false, 0, 0};
    std::tuple<char, size_t, int64_t> chosen{',', first, 0};
    for (const char tried : {',', '\t', ';'}) {
      delimiter = tried;
      start_ = first;
      for (row = 0; row < kMaxRowsAboveHeader && split_row() > 0;) {
        const int64_t found = std::ranges::count_if(
            choices, [&](const Choice& choice) { return !find_columns(cells_, choice).empty(); });
        const std::tuple rank(found, filled_cells() > 1, -row, filled_cells());
        if (filled_cells() == 0 || rank <= best) continue;
        best = rank;
        header = cells_;
        chosen = {tried, start_, row};
      }
    }
    std::tie(delimiter, start_, row) = chosen;
    while (!header.empty() && header.back().empty()) header.pop_back();
  }

  // Returns the number of cells up to the last one that is not empty.
  size_t filled_cells() const {
    return cells_.rend() - std::find_if(cells_.rbegin(), cells_.rend(),
                                        [](const std::string& cell) { return !cell.empty(); });
  }
  bool is_header() const {
    return filled_cells() == header.size() &&
           std::equal(header.begin(), header.end(), cells_.begin());
  }

  // Splits the next row, if it is whole in `text_`. Returns what SplitCsvRow does. Arrow allocates
  // as much as it is given, so it gets one line, and twice as much whenever that is not enough.
  int64_t split_row() {
    const std::string_view rest = std::string_view(text_).substr(start_);
    for (size_t least = 0;;) {
      size_t end = std::find_if(rest.begin() + std::min(least, rest.size()), rest.end(),
                                [](char byte) { return byte == '\n' || byte == '\r'; }) -
                   rest.begin();
      // The line feed of a CRLF may not have been read yet.
      if (end + (has_ended_ ? 0 : 1) >= rest.size()) return 0;
      end += rest.substr(end).starts_with("\r\n") ? 2 : 1;
      const int64_t length = split_(rest.substr(0, end), delimiter, cells_);
      if (length < 0 || (length == 0 && end == rest.size())) return length;
      least = std::min(2 * end, rest.size() - 1);
      if (length == 0) continue;
      for (std::string& cell : cells_) cell = std::string(trimmed(cell));
      start_ += length;
      ++row;
      return length;
    }
  }

  bool take_row() {
    for (int64_t length = 0; (length = split_row()) <= 0;) {
      const auto refuse = [&](const auto&... reason) {
        rt::refuse(path_.string(), ": row ", row + 1, ": ", reason...);
      };
      if (length < 0) refuse("it has too many cells to be read as CSV");
      if (has_ended_ && start_ == text_.size()) return false;
      if (has_ended_) refuse("it opens a quote that is never closed");
      text_.erase(0, std::exchange(start_, 0));
      if (text_.size() > kMaxRowBytes)
        refuse("it has over ", kMaxRowBytes, " bytes; is a quote left open?");
      read_more();
    }
    return true;
  }

  // Returns false at the end of the file, whose last line then gets an ending.
  bool read_more() {
    const size_t old_size = text_.size();
    text_.resize(old_size + std::max(kReadBytes, old_size));
    text_.resize(old_size + input_.read(std::span(text_).subspan(old_size)));
    has_ended_ = text_.size() == old_size;
    if (has_ended_ && !text_.ends_with('\n')) text_ += '\n';
    return !has_ended_;
  }

  rt::files::Path path_;
  SplitCsvRow* split_;
  rt::compression::Input input_;
  std::string text_;  // that has been read
  size_t start_ = 0;  // of the next row in it
  bool has_ended_ = false;
  std::vector<std::string> cells_;
};

}  // namespace

std::unique_ptr<Sheet::Source> open_csv_rows(const rt::files::Path& path,
                                             const std::vector<Choice>& choices) {
  return std::make_unique<CsvRows>(path, choices);
}

}  // namespace tables

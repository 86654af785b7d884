// Reads columns by name from CSV, TSV or Parquet, as text. A CSV file may be as a spreadsheet saves
// it: with semicolons, a byte-order mark, empty rows, or titles above the header.
#pragma once

#include <memory>
#include <optional>

#include <runtime/kit/files.hpp>

namespace tables {

inline const std::vector<std::string> kCsvSuffixes{".csv", ".tsv", ".tab"};

// Asks for the column with the first of `names` that the table has, in any letter case.
struct Choice {
  const char* key;  // the option that names the column
  std::vector<std::string> names;
  bool is_required = true;
};

struct TextCell {
  std::string text{};  // without surrounding white space; empty for a null
  std::optional<std::vector<std::string>> items{};  // of a list in Parquet
};

class Sheet {
 public:
  // Gives the rows of one format. Columns are numbered as in `header`.
  struct Source {
    virtual ~Source() = default;
    virtual bool next() = 0;
    virtual TextCell cell(size_t column) = 0;
    virtual double fraction_read() const = 0;

    std::vector<std::string> header;
    int64_t row = 0;  // as a spreadsheet numbers it, or from 0 in Parquet
    std::string damage;
    char delimiter = '\0';  // of CSV
  };

  // The functions below number the columns as `choices` does.
  Sheet(rt::files::Path path, const std::vector<Choice>& choices);

  bool has(size_t column) const { return columns_.at(column).has_value(); }
  const std::string& name(size_t column) const {
    return source_->header[columns_.at(column).value()];
  }
  char delimiter() const { return source_->delimiter; }

  // Moves to the next row that is not empty. Returns false at the end.
  bool next();
  const TextCell& cell(size_t column) const { return cells_.at(column); }
  int64_t row() const { return source_->row; }
  std::string where() const;  // for messages
  // Returns the error message if the row does not fit the header, and otherwise "".
  std::string damage() const {
    return source_->damage.empty() ? "" : where() + ": " + source_->damage;
  }
  double fraction_read() const { return source_->fraction_read(); }

 private:
  rt::files::Path path_;
  std::unique_ptr<Source> source_;
  std::vector<std::optional<size_t>> columns_;
  std::vector<TextCell> cells_;
};

// Returns the header's columns that have the choice's first name that occurs. An exact match wins
// over one in another letter case.
std::vector<size_t> find_columns(const std::vector<std::string>& header, const Choice& choice);
std::string_view trimmed(std::string_view text);
// Returns true for an empty cell, and for what R, pandas or a spreadsheet writes in its place.
bool is_missing(std::string_view cell);
// Returns true for UTF-8 without control characters.
bool is_line_of_text(const std::string& text);
// Quotes a cell for a message.
std::string shown(std::string_view cell);
// Quotes the first names for a message.
std::string listed(const std::vector<std::string>& names, const char* separator);

std::unique_ptr<Sheet::Source> open_csv_rows(const rt::files::Path& path,
                                             const std::vector<Choice>& choices);
std::unique_ptr<Sheet::Source> open_parquet_rows(const rt::files::Path& path);

}  // namespace tables

// Reads the rows of Parquet files as JSON records, the way Hugging Face datasets store them.
#pragma once

#include <optional>

#include <nlohmann/json.hpp>

#include "tables/parts.h"

namespace tables {

using Json = nlohmann::ordered_json;

// The top-level columns to read, or all of them. A file need not have every one.
using Columns = std::optional<std::vector<std::string>>;

// The bytes of a file, such as an image or a video, that a row holds.
struct Embedded {
  std::string name;  // which stands for it in the record, such as embedded:images/1.png
  int64_t number;    // in the EmbeddedFiles of the same files and columns
  std::string bytes;
};

// In `record`, fields keep their order and null fields are left out. A struct of `bytes` and `path`
// becomes the name of an embedded file, or the path if it has no bytes. So does a binary value that
// is not UTF-8. JSON columns are parsed, class labels become their names, and dates become ISO 8601
// text. A type that JSON lacks, such as a decimal, becomes an empty binary value.
struct Row {
  // Returns the embedded file that this text of the record stands for, or null.
  const Embedded* find(std::string_view name) const;
  // Refuses a text of the record that only stands for an embedded file.
  void check_text(std::string_view text) const;

  size_t file = 0;
  int64_t number = 0;  // in its file, from 0
  Json record{};
  std::vector<Embedded> embedded{};
  std::string damage{};  // the error message, if a value is invalid
  double fraction = 0;   // the share of its file that comes before it
};

std::string row_name(const rt::files::Path& file, int64_t number);  // for messages

// Reads a part of one file, a run of rows at a time.
class RowReader {
 public:
  struct Run {
    std::vector<Row> rows;
    std::optional<int64_t> next;  // the `skipped` with which another reader continues
  };

  // It starts after `skipped` rows of the part.
  RowReader(const rt::files::Path& path, const Columns& columns, const Part& part, int64_t skipped);
  ~RowReader();

  // Reads until it has about that many bytes or rows.
  Run next(int64_t bytes, int64_t rows);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Visits the rows in order. One row, and one page of each column, is in memory at a time.
void for_each_row(const std::vector<rt::files::Path>& files, const Columns& columns,
                  const std::function<void(Row)>& visit);
// Like `for_each_row`, but reads only the columns that can hold embedded files.
void for_each_embedded(const std::vector<rt::files::Path>& files, const Columns& columns,
                       const std::function<void(const Row&, const Embedded&)>& visit);

}  // namespace tables

// Cuts Parquet files into shards for streaming, and reads a column of text from one.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "tables/parquet_file.h"

namespace tables {

// Part `number` of a file that is cut into `count` equal parts.
struct Part {
  size_t file;
  int64_t number = 0, count = 1;

  // Returns where it begins and ends among `total` items.
  std::pair<int64_t, int64_t> range(int64_t total) const {
    return {static_cast<int64_t>(__int128_t{total} * number / count),
            static_cast<int64_t>(__int128_t{total} * (number + 1) / count)};
  }
  // Returns its first row and its end. It has whole row groups, and perhaps none.
  std::pair<int64_t, int64_t> rows(const std::vector<int64_t>& group_starts) const {
    const auto [first, end] = range(std::ssize(group_starts) - 1);
    return {group_starts[first], group_starts[end]};
  }
};

// Adds parts of at least `bytes` for that file.
void add_parts(std::vector<Part>& parts, size_t file, int64_t size, int64_t bytes);
// Returns the bytes that a part needs to have a row group, going by this file's footer.
int64_t group_bytes_of(const rt::files::Path& path);
// Cuts Parquet files into parts. It reads only the first one's footer.
std::vector<Part> parts_of(const std::vector<rt::files::Path>& files);

// Counts the rows of parts, and keeps what it needs of each footer. Any thread may use it.
class RowCounts {
 public:
  int64_t of(const rt::files::Path& path, const Part& part) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<size_t, std::vector<int64_t>> group_starts_;  // by file
};

// Reads a column that has one string in each row.
class TextColumn {
 public:
  // It starts after `skipped` rows of the part. An exact match of the column's name wins over a
  // case-insensitive one. `alternative` is as for open_parquet.
  TextColumn(const rt::files::Path& path, const std::string& column, const char* alternative,
             const Part& part, int64_t skipped);

  bool has_ended() const { return row_ >= end_; }
  // Returns nothing for a null. The string is valid until the next call.
  std::optional<std::string_view> next();

  int64_t row() const { return row_; }  // the next one, in the file
  // Returns the `skipped` with which another reader continues, or nothing at the part's end.
  std::optional<int64_t> position() const {
    return has_ended() ? std::nullopt : std::optional(row_ - first_);
  }
  double fraction_read() const {
    return has_ended() ? 1 : double(row_ - first_) / double(end_ - first_);
  }

 private:
  rt::files::Path path_;
  std::unique_ptr<ParquetFile> file_;
  std::unique_ptr<Cursor> cursor_;
  int64_t first_ = 0, end_ = 0, row_ = 0;
  std::optional<std::string> last_;  // the value of the last row in the file
};

}  // namespace tables

// A Parquet file's schema and columns, without any of Arrow's types.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <variant>

#include <runtime/kit/files.hpp>

namespace tables {

// A node of the schema. The types from kText on are those of leaves, which each have a column.
struct Field {
  enum class Type : uint8_t {
    kStruct,
    kList,
    kMap,
    kText,
    kJson,
    kBinary,
    kNumber,  // or a boolean
    kDate,
    kTimestamp,
    kOther
  };

  std::string name;
  Type type = Type::kStruct;
  bool is_repeated = false;
  // These are the Dremel levels at which the field is present, and at which it repeats.
  int definition = 0, repetition = 0;
  int first_column = 0, end_column = 0;  // the leaves at or below it
  int64_t ticks_per_second = 1;          // of a timestamp
  std::vector<Field> children{};
};

struct Column {
  std::string path;  // with dots between the names
  bool has_one_string_per_row;
};

struct Cell {
  int16_t definition = 0, repetition = 0;
  std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string_view> value;
};

// Reads one column through the row groups, with one page in memory.
class Cursor {
 public:
  virtual ~Cursor() = default;
  // Returns false at the column's end. A string is valid until the next call.
  virtual bool next(Cell& cell) = 0;
};

class ParquetFile {
 public:
  virtual ~ParquetFile() = default;
  // The cursor must not outlive the file.
  virtual std::unique_ptr<Cursor> read(int column, int first_group) const = 0;
  // Returns the row group of that row, or the number of groups for the end.
  int group_of(int64_t row) const {
    return static_cast<int>(std::ranges::upper_bound(group_starts, row) - group_starts.begin() - 1);
  }

  int64_t rows = 0;
  std::vector<int64_t> group_starts{0};  // each row group's first row, followed by `rows`
  Field schema;
  std::vector<Column> columns;
  std::string hugging_face_metadata;  // JSON, or empty
};

inline const std::vector<std::string> kSuffixes{".parquet", ".parq", ".pq"};

// Goes by the file's suffix, or else by its signature.
bool is_parquet(const rt::files::Path& file);
// If the reader's library is unusable, the error advises the format `alternative`.
std::unique_ptr<ParquetFile> open_parquet(const rt::files::Path& path, const char* alternative);

// The plugin passes this to the library that links Arrow, which cannot reach the host's log.
struct Input {
  rt::files::Path path;
  int64_t size;
  std::function<int64_t(void* out, int64_t offset, int64_t count)> read_into;
};
using OpenParquet = ParquetFile*(const Input& input);

}  // namespace tables

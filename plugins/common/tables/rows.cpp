#include "tables/rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/files/json_depth.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "tables/fields.h"

namespace tables {
namespace {

constexpr int64_t kMaxEmbeddedBytes = int64_t{1} << 31;  // in one row
// A few bytes can encode billions of nulls, so every value counts towards the row's size.
constexpr int64_t kBytesPerValue = 8;

Json iso_8601(int64_t ticks, int64_t per_second, const char* format) {
  const int64_t fraction = (ticks % per_second + per_second) % per_second;
  const time_t seconds = ticks / per_second - (ticks % per_second < 0 ? 1 : 0);
  std::tm parts{};
  if (gmtime_r(&seconds, &parts) == nullptr) return Json::binary({});
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), format, &parts);
  return text.data() + (fraction > 0 ? "." + std::to_string(per_second + fraction).substr(1) : "");
}

// Readers of records tell a video's frames from video files by their suffixes.
const char* image_suffix(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xD8\xFF")) return ".jpg";
  if (bytes.starts_with("\x89PNG")) return ".png";
  return bytes.starts_with("RIFF") && bytes.substr(0, 12).ends_with("WEBP") ? ".webp" : "";
}

bool is_among(const Field& field, const Columns& columns) {
  return !columns || std::ranges::count(*columns, field.name) > 0;
}

}  // namespace

// Puts rows together from their columns, by the definition and repetition level of each value.
class Assembler {
 public:
  Assembler(const rt::files::Path& path, const std::function<bool(const Field&)>& is_wanted,
            int64_t& embedded_count)
      : path_(path), file_(open_parquet(path, "JSON lines")), embedded_count_(embedded_count) {
    check_schema(*file_, path);
    class_names_ = class_names(*file_, path);
    leaves_.resize(file_->columns.size());
    for (const Field& field : file_->schema.children) {
      if (is_wanted(field)) wanted_.push_back(&field);
    }
    start_at(0);
  }

  void start_at(int64_t row) {
    const int group = file_->group_of(row);
    for (const Field* field : wanted_) {
      for (int column = field->first_column; column < field->end_column; ++column)
        leaves_[column] = {file_->read(column, group)};
    }
    for (int64_t number = file_->group_starts[group]; number < row; ++number) read_row(0, number);
  }

  int64_t rows() const { return file_->rows; }
  const std::vector<int64_t>& group_starts() const { return file_->group_starts; }
  int64_t bytes_of_last_row() const { return record_bytes_ + embedded_bytes_; }
  bool has_columns() const { return !wanted_.empty(); }

  // Reads the next row, which has this number.
  Row read_row(size_t file, int64_t number) {
    row_ = {file, number, Json::object()};
    row_.fraction = static_cast<double>(number) / static_cast<double>(rows());
    record_bytes_ = embedded_bytes_ = 0;
    by_hash_.clear();
    for (const Field* field : wanted_) {
      top_ = field;
      for (int column = field->first_column; column < field->end_column; ++column) {
        const Cell* first = peek(column);
        if (first == nullptr || first->repetition > 0) refuse_levels();
      }
      set(row_.record, field->name, read_field(*field));
      if (number + 1 < rows()) continue;
      for (int column = field->first_column; column < field->end_column; ++column) {
        if (peek(column) != nullptr) refuse_levels();
      }
    }
    return std::move(row_);
  }

 private:
  struct Leaf {
    std::unique_ptr<Cursor> cursor;
    Cell cell;
    bool is_peeked = false;
  };

  [[noreturn]] void refuse_row(const auto&... parts) const {
    rt::refuse(row_name(path_, row_.number), ": ", parts...);
  }
  [[noreturn]] void refuse_levels() const {
    refuse_row("the file is damaged: the values of \"", top_->name, "\" do not add up to its ",
               rows(), " rows; download or write it again");
  }
  Json damaged(const auto&... parts) {
    if (row_.damage.empty()) row_.damage = rt::text("its \"", top_->name, "\" ", parts...);
    return nullptr;
  }

  // Returns the column's next cell without consuming it, or null at the column's end.
  const Cell* peek(int column) {
    Leaf& leaf = leaves_[column];
    try {
      leaf.is_peeked = leaf.is_peeked || leaf.cursor->next(leaf.cell);
    } catch (const rt::Error& error) {
      throw rt::Error(error.code(), rt::text(error.what(), " (in \"", top_->name, "\", at row ",
                                             row_.number, " from 0)"));
    }
    return leaf.is_peeked ? &leaf.cell : nullptr;
  }

  const Cell& take(int column) {
    const Cell* cell = peek(column);
    if (cell == nullptr) refuse_levels();
    leaves_[column].is_peeked = false;
    count_record_bytes(kBytesPerValue);
    return *cell;
  }

  void count_record_bytes(int64_t bytes) {
    record_bytes_ += bytes;
    if (record_bytes_ > rt::records::kMaxRecordBytes)
      refuse_row("it has over ", rt::records::kMaxRecordBytes, " bytes besides embedded files");
  }

  static void set(Json& object, const std::string& key, Json value) {
    if (!value.is_null()) object[key] = std::move(value);
  }

  // Reads a field that may be null or repeated. `inner` gives the value of each repetition.
  Json read_field(const Field& field, const Field* inner = nullptr) {
    const Cell* cell = peek(field.first_column);
    if (cell == nullptr) refuse_levels();
    Json items = field.is_repeated ? Json::array() : Json();
    if (cell->definition < field.definition) {
      for (int column = field.first_column; column < field.end_column; ++column) {
        if (take(column).definition >= field.definition) refuse_levels();
      }
      return items;
    }
    if (!field.is_repeated) return read_value(field);
    while (cell != nullptr && (items.empty() || cell->repetition == field.repetition)) {
      items.push_back(inner != nullptr ? read_field(*inner) : read_value(field));
      cell = peek(field.first_column);
    }
    return items;
  }

  Json read_value(const Field& field) {
    if (field.children.empty()) return read_leaf(field);
    const Field& first = field.children[0];
    if (field.type == Field::Type::kList)
      return read_field(first, wraps_element(field) ? first.children.data() : nullptr);
    if (field.type == Field::Type::kMap) return read_map(first);
    if (is_file_struct(field)) return read_file(field);
    Json object = Json::object();
    for (const Field& child : field.children) set(object, child.name, read_field(child));
    return object;
  }

  // Only string keys make an object. Any other map stays a list of its entries.
  Json read_map(const Field& entry) {
    Json entries = read_field(entry);
    if (entry.children.size() != 2 || entry.children[0].type != Field::Type::kText) return entries;
    Json object = Json::object();
    for (const Json& pair : entries) {
      const Json key = pair.value(entry.children[0].name, Json());
      if (key.is_string())
        object[key.get<std::string>()] = pair.value(entry.children[1].name, Json());
    }
    return object;
  }

  // As in Hugging Face, the bytes win. The path beside them is only the file's former name.
  Json read_file(const Field& field) {
    std::optional<std::string_view> bytes, path;
    for (const Field& child : field.children) {
      const auto* value = std::get_if<std::string_view>(&take(child.first_column).value);
      if (value != nullptr && child.type != Field::Type::kOther)
        (child.name == "bytes" ? bytes : path) = *value;
    }
    if (bytes) return embed(*bytes);
    return path ? text_of(*path) : nullptr;
  }

  // Equal files get one name, since a record may give an image both in a turn and in a list.
  Json embed(std::string_view bytes) {
    embedded_bytes_ += std::ssize(bytes);
    if (embedded_bytes_ > kMaxEmbeddedBytes)
      refuse_row("its embedded files have over ", kMaxEmbeddedBytes, " bytes; store them as paths");
    const size_t count = row_.embedded.size();
    const size_t same = by_hash_.emplace(rt::files::Hash().add(bytes).value(), count).first->second;
    if (same < count && row_.embedded[same].bytes == bytes) return row_.embedded[same].name;
    row_.embedded.push_back({rt::text("embedded:", top_->name, "/", count + 1, image_suffix(bytes)),
                             embedded_count_++, std::string(bytes)});
    return row_.embedded.back().name;
  }

  Json text_of(std::string_view bytes) {
    count_record_bytes(std::ssize(bytes));
    return rt::tokenizers::is_utf8(bytes) ? Json(bytes) : damaged("has text that is not UTF-8");
  }

  Json parse_json(std::string_view bytes) {
    count_record_bytes(std::ssize(bytes));
    rt::files::JsonDepth nesting(rt::files::kMaxOrderedKeys);
    if (!std::ranges::all_of(bytes, [&](char byte) { return nesting.accepts(byte); }))
      return damaged("is nested over ", rt::files::JsonDepth::kMaxDepth,
                     " deep, or has an object with over ", rt::files::kMaxOrderedKeys, " keys");
    Json value = Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
    if (value.is_discarded()) return damaged("has the type JSON, but is not valid JSON in UTF-8");
    return value;
  }

  Json integer_of(const Field& field, int64_t value) {
    constexpr int64_t kSecondsPerDay = 86400;
    if (field.type == Field::Type::kDate) return iso_8601(value * kSecondsPerDay, 1, "%F");
    if (field.type == Field::Type::kTimestamp)
      return iso_8601(value, field.ticks_per_second, "%FT%T");
    const auto names = class_names_.find(field.first_column);
    if (names == class_names_.end()) return value;
    if (value < 0) return nullptr;  // Hugging Face's mark for an unlabelled row
    if (value < std::ssize(names->second)) return names->second[value];
    return damaged("has the class ", value, ", but only ", names->second.size(), " have names");
  }

  Json read_leaf(const Field& field) {
    const auto& value = take(field.first_column).value;
    if (std::holds_alternative<std::monostate>(value)) refuse_levels();
    if (field.type == Field::Type::kOther) return Json::binary({});
    if (const auto* bytes = std::get_if<std::string_view>(&value)) {
      if (field.type == Field::Type::kJson) return parse_json(*bytes);
      // Some writers do not mark their strings as text.
      const bool is_text = field.type == Field::Type::kText || rt::tokenizers::is_utf8(*bytes);
      return is_text ? text_of(*bytes) : embed(*bytes);
    }
    if (const auto* integer = std::get_if<int64_t>(&value)) return integer_of(field, *integer);
    if (const auto* natural = std::get_if<uint64_t>(&value)) return *natural;
    // pandas stores a missing number as NaN.
    if (const auto* real = std::get_if<double>(&value))
      return std::isnan(*real) ? Json() : Json(*real);
    return std::get<bool>(value);
  }

  rt::files::Path path_;
  std::unique_ptr<ParquetFile> file_;
  int64_t& embedded_count_;
  std::map<int, std::vector<std::string>> class_names_;
  std::vector<const Field*> wanted_;
  std::vector<Leaf> leaves_;  // by column

  Row row_;
  const Field* top_ = nullptr;  // the top-level field that is being read
  int64_t record_bytes_ = 0, embedded_bytes_ = 0;
  std::map<uint64_t, size_t> by_hash_;  // positions in row_.embedded
};

const Embedded* Row::find(std::string_view name) const {
  const auto found = std::ranges::find(embedded, name, &Embedded::name);
  return found != embedded.end() ? &*found : nullptr;
}

void Row::check_text(std::string_view text) const {
  if (find(text) != nullptr) rt::refuse("got the bytes of ", text, ", expected text in UTF-8");
}

std::string row_name(const rt::files::Path& file, int64_t number) {
  return rt::text(file.string(), ": row ", number, " (from 0)");
}

struct RowReader::State {
  State(const rt::files::Path& path, const Columns& columns)
      : table(path, [&](const Field& field) { return is_among(field, columns); }, embedded_count) {}

  int64_t embedded_count = 0;
  Assembler table;
  size_t file = 0;
  int64_t first = 0, row = 0, end = 0;
};

RowReader::RowReader(const rt::files::Path& path, const Columns& columns, const Part& part,
                     int64_t skipped)
    : state_(std::make_unique<State>(path, columns)) {
  auto& [embedded_count, table, file, first, row, end] = *state_;
  file = part.file;
  std::tie(first, end) = part.rows(table.group_starts());
  table.start_at(row = std::min(first + skipped, end));
}

RowReader::~RowReader() = default;

RowReader::Run RowReader::next(int64_t bytes, int64_t rows) {
  auto& [embedded_count, table, file, first, row, end] = *state_;
  Run run;
  for (; row < end && bytes > 0 && std::ssize(run.rows) < rows; bytes -= table.bytes_of_last_row())
    run.rows.push_back(table.read_row(file, row++));
  if (row < end) run.next = row - first;
  return run;
}

void for_each_row(const std::vector<rt::files::Path>& files, const Columns& columns,
                  const std::function<void(Row)>& visit) {
  const auto is_wanted = [&](const Field& field) { return is_among(field, columns); };
  int64_t embedded_count = 0;
  for (size_t file = 0; file < files.size(); ++file) {
    Assembler table(files[file], is_wanted, embedded_count);
    if (table.rows() <= 0) rt::refuse(files[file].string(), ": it is empty, with no row in it");
    for (int64_t number = 0; number < table.rows(); ++number) visit(table.read_row(file, number));
  }
}

void for_each_embedded(const std::vector<rt::files::Path>& files, const Columns& columns,
                       const std::function<void(const Row&, const Embedded&)>& visit) {
  const auto is_wanted = [&](const Field& field) {
    return is_among(field, columns) && has_binary_leaf(field);
  };
  int64_t embedded_count = 0;
  for (size_t file = 0; file < files.size(); ++file) {
    Assembler table(files[file], is_wanted, embedded_count);
    for (int64_t number = 0; table.has_columns() && number < table.rows(); ++number) {
      const Row row = table.read_row(file, number);
      for (const Embedded& embedded : row.embedded) visit(row, embedded);
    }
  }
}

}  // namespace tables

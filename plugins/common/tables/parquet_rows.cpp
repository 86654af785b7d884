// Gives the top-level columns of a Parquet file as text: single values, or lists of them.
#include <array>
#include <charconv>
#include <map>

#include <nlohmann/json.hpp>

#include "tables/parquet_file.h"
#include "tables/sheet.h"

namespace tables {
namespace {

constexpr size_t kMaxListItems = 1 << 24;

// Hugging Face stores a ClassLabel as its number, and the names in the file's metadata.
std::vector<std::string> class_names_of(const ParquetFile& file, const std::string& column) {
  using nlohmann::json;
  const json metadata =
      json::parse(file.hugging_face_metadata, nullptr, /*allow_exceptions=*/false);
  const json::json_pointer feature = json::json_pointer("/info/features") / column;
  for (const json::json_pointer& names : {feature / "names", feature / "feature" / "names"}) {
    if (metadata.contains(names) && metadata[names].is_array() &&
        std::ranges::all_of(metadata[names], &json::is_string))
      return metadata[names];
  }
  return {};
}

class TextCursor {
 public:
  TextCursor(const ParquetFile& file, const Field& field, const rt::files::Path& path)
      : path_(path), leaf_(&field), class_names_(class_names_of(file, field.name)) {
    while (leaf_->children.size() == 1) leaf_ = &leaf_->children[0];
    using enum Field::Type;
    if (leaf_->repetition > 1 ||
        (leaf_->type != kText && leaf_->type != kBinary && leaf_->type != kNumber)) {
      rt::refuse(path.string(), ": the column ", shown(field.name),
                 " holds neither text nor numbers, nor a list of those; convert it");
    }
    cursor_ = file.read(leaf_->first_column, 0);
    advance();
  }

  TextCell next_row() {
    if (!has_cell_) rt::refuse(path_.string(), ": it is damaged: a column has too few rows");
    std::vector<std::string> items;
    do {
      items.push_back(text_of(cell_));
      advance();
      if (items.size() > kMaxListItems)
        rt::refuse(path_.string(), ": a list has over ", kMaxListItems, " items");
    } while (has_cell_ && cell_.repetition > 0);
    if (leaf_->repetition == 0 || items == std::vector<std::string>{""}) return {items[0]};
    return {items.size() == 1 ? items[0] : rt::text("a list of ", items.size()), std::move(items)};
  }

 private:
  void advance() { has_cell_ = cursor_->next(cell_); }

  std::string text_of(const Cell& cell) const {
    if (const auto* text = std::get_if<std::string_view>(&cell.value))
      return std::string(trimmed(*text));
    if (const auto* flag = std::get_if<bool>(&cell.value)) return *flag ? "True" : "False";
    if (const auto* number = std::get_if<uint64_t>(&cell.value)) return std::to_string(*number);
    if (const auto* number = std::get_if<int64_t>(&cell.value)) {
      if (*number >= 0 && *number < std::ssize(class_names_)) return class_names_[*number];
      // A ClassLabel of -1 is missing.
      return *number == -1 && !class_names_.empty() ? "" : std::to_string(*number);
    }
    const auto* real = std::get_if<double>(&cell.value);
    if (real == nullptr) return "";
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), *real).ptr};
  }

  const rt::files::Path& path_;
  const Field* leaf_;
  std::vector<std::string> class_names_;
  std::unique_ptr<Cursor> cursor_;
  Cell cell_;  // the next one
  bool has_cell_ = false;
};

class ParquetRows : public Sheet::Source {
 public:
  explicit ParquetRows(const rt::files::Path& path)
      : path_(path), file_(open_parquet(path, "FASTA")) {
    for (const Field& field : file_->schema.children) header.push_back(field.name);
    row = -1;
  }

  bool next() override {
    cells_.clear();
    return ++row < file_->rows;
  }

  // A column that is read at all is read in every row.
  TextCell cell(size_t column) override {
    if (!cells_.contains(column)) {
      cells_[column] = cursors_.try_emplace(column, *file_, file_->schema.children[column], path_)
                           .first->second.next_row();
    }
    return cells_[column];
  }

  double fraction_read() const override { return double(row + 1) / double(file_->rows + 1); }

 private:
  rt::files::Path path_;
  std::unique_ptr<ParquetFile> file_;
  std::map<size_t, TextCursor> cursors_;
  std::map<size_t, TextCell> cells_;
};

}  // namespace

std::unique_ptr<Sheet::Source> open_parquet_rows(const rt::files::Path& path) {
  return std::make_unique<ParquetRows>(path);
}

}  // namespace tables

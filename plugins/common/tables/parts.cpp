#include "tables/parts.h"

#include <algorithm>

#include <runtime/kit/records/streaming.hpp>

namespace tables {
namespace {

constexpr const char* kOtherFormat = "another format";

int find_column(const rt::files::Path& path, const std::vector<Column>& columns,
                const std::string& wanted) {
  std::vector<int> found;
  std::string present;
  for (int i = 0; i < std::ssize(columns); ++i) {
    const std::string& name = columns[i].path;
    if (name == wanted) return i;
    if (rt::files::lower_case(name) == rt::files::lower_case(wanted)) found.push_back(i);
    present += (i == 0 ? "" : ", ") + name;
  }
  if (found.size() != 1) {
    rt::refuse(path.string(),
               found.empty() ? ": it has no column \"" : ": several columns spell \"", wanted,
               "\". Its columns are: ", present, ". Choose one with data.column");
  }
  return found.front();
}

}  // namespace

void add_parts(std::vector<Part>& parts, size_t file, int64_t size, int64_t bytes) {
  const int64_t count = std::max<int64_t>(1, size / bytes);
  for (int64_t number = 0; number < count; ++number) parts.push_back({file, number, count});
}

int64_t group_bytes_of(const rt::files::Path& path) {
  const int64_t groups = std::ssize(open_parquet(path, kOtherFormat)->group_starts) - 1;
  return rt::records::size_of(path) / std::max<int64_t>(groups, 1);
}

std::vector<Part> parts_of(const std::vector<rt::files::Path>& files) {
  std::vector<Part> parts;
  if (files.empty()) return parts;
  const int64_t bytes =
      std::max(rt::records::shard_bytes_for(files), group_bytes_of(files.front()));
  for (size_t file = 0; file < files.size(); ++file)
    add_parts(parts, file, rt::records::size_of(files[file]), bytes);
  return parts;
}

int64_t RowCounts::of(const rt::files::Path& path, const Part& part) const {
  std::unique_lock lock(mutex_);
  if (!group_starts_.contains(part.file)) {
    lock.unlock();
    std::vector<int64_t> starts = open_parquet(path, kOtherFormat)->group_starts;
    lock.lock();
    group_starts_.try_emplace(part.file, std::move(starts));
  }
  const auto [first, end] = part.rows(group_starts_.at(part.file));
  return end - first;
}

TextColumn::TextColumn(const rt::files::Path& path, const std::string& column,
                       const char* alternative, const Part& part, int64_t skipped)
    : path_(path), file_(open_parquet(path, alternative)) {
  const int index = find_column(path, file_->columns, column);
  if (!file_->columns[index].has_one_string_per_row) {
    rt::refuse(path.string(), ": the column \"", column,
               "\" does not hold one string per row; choose another with data.column");
  }
  std::tie(first_, end_) = part.rows(file_->group_starts);
  const int64_t start = std::min(first_ + skipped, end_);
  const int group = file_->group_of(start);
  cursor_ = file_->read(index, group);
  for (row_ = file_->group_starts[group]; row_ < start;) next();
}

std::optional<std::string_view> TextColumn::next() {
  const auto refuse = [&] {
    rt::refuse(path_.string(), ": damaged: the values of a column do not add up to its ",
               file_->rows, " rows; download or write it again");
  };
  Cell cell;
  if (!cursor_->next(cell)) refuse();
  const auto* text = std::get_if<std::string_view>(&cell.value);
  if (++row_ < file_->rows) return text != nullptr ? std::optional(*text) : std::nullopt;
  // Looking for more values would end the string's life.
  last_ = text != nullptr ? std::optional<std::string>(*text) : std::nullopt;
  if (cursor_->next(cell)) refuse();
  return last_;
}

}  // namespace tables

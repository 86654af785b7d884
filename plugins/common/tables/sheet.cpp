#include "tables/sheet.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "tables/parquet_file.h"

namespace tables {

Sheet::Sheet(rt::files::Path path, const std::vector<Choice>& choices)
    : path_(std::move(path)),
      source_(is_parquet(path_) ? open_parquet_rows(path_) : open_csv_rows(path_, choices)),
      cells_(choices.size()) {
  if (source_->header.empty())
    rt::refuse(path_.string(), ": it is empty, expected a table with a header");
  for (const Choice& choice : choices) {
    const std::vector<size_t> found = find_columns(source_->header, choice);
    if (found.size() > 1) {
      rt::refuse(path_.string(), ": ", found.size(), " columns are named ",
                 shown(source_->header[found[0]]), "; rename all but one");
    }
    if (found.empty() && choice.is_required) {
      rt::refuse(path_.string(), ": it has no column ", listed(choice.names, " or "), ", but ",
                 listed(source_->header, ", "), "; name the one that is meant with the key ",
                 choice.key);
    }
    columns_.push_back(found.empty() ? std::nullopt : std::optional(found[0]));
  }
}

bool Sheet::next() {
  if (!source_->next()) return false;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (const std::optional<size_t> column = columns_[i]) cells_[i] = source_->cell(*column);
  }
  return true;
}

std::string Sheet::where() const {
  return rt::text(path_.string(), ": row ", row(), delimiter() == '\0' ? " (from 0)" : "");
}

std::vector<size_t> find_columns(const std::vector<std::string>& header, const Choice& choice) {
  std::vector<size_t> exact, alike;
  for (const std::string& name : choice.names) {
    for (size_t column = 0; column < header.size(); ++column) {
      if (header[column] == name) exact.push_back(column);
      if (header[column].size() == name.size() &&
          rt::files::lower_case(header[column]) == rt::files::lower_case(name))
        alike.push_back(column);
    }
    if (!alike.empty()) break;
  }
  return exact.empty() ? alike : exact;
}

std::string_view trimmed(std::string_view text) {
  // The last two are a no-break space and a byte-order mark.
  constexpr std::array<std::string_view, 6> kSpaces{" ",  "\t",       "\r",
                                                    "\n", "\xC2\xA0", "\xEF\xBB\xBF"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 12> kMarks{
      "", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#NV", "#NAME?"};
  return std::ranges::count(kMarks, cell) > 0 || (cell.starts_with('#') && cell.ends_with('!'));
}

bool is_line_of_text(const std::string& text) {
  try {
    return !nlohmann::json(text).dump().empty() &&
           std::ranges::none_of(text, [](unsigned char byte) { return byte < ' '; });
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

std::string shown(std::string_view cell) {
  constexpr size_t kMaxShownBytes = 60;
  const std::string start =
      std::string(cell.substr(0, kMaxShownBytes)) + (cell.size() > kMaxShownBytes ? "..." : "");
  return nlohmann::json(start).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string listed(const std::vector<std::string>& names, const char* separator) {
  constexpr size_t kMaxListed = 30;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMaxListed); ++i)
    text += (i > 0 ? separator : "") + shown(names[i]);
  return names.size() > kMaxListed ? text + ", ..." : text;
}

}  // namespace tables

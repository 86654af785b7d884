#include "tables/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

namespace tables {
namespace {

// Returns true for a text such as 12,345.
bool may_be_thousands(std::string_view text, size_t mark) {
  const size_t first = text.starts_with('-') ? 1 : 0;
  return mark > first && mark - first <= 3 && text[first] != '0' && text.size() == mark + 4 &&
         text.find_first_of("eE") == std::string_view::npos;
}

}  // namespace

float NumberColumn::parse(const Sheet& sheet, size_t column) {
  const std::string& cell = sheet.cell(column).text;
  std::string text = cell.substr(cell.starts_with('+') && !cell.starts_with("+-") ? 1 : 0);
  if (constexpr std::string_view kMinus = "\xE2\x88\x92"; text.starts_with(kMinus))
    text.replace(0, kMinus.size(), "-");
  const size_t at = text.find_first_of(".,");
  const char mark = at != std::string::npos ? std::exchange(text[at], '.') : '\0';
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() ||
      !(std::abs(value) <= std::numeric_limits<float>::max())) {
    rt::refuse(sheet.where(), ": its ", shown(sheet.name(column)), " is ", shown(cell),
               ", expected a finite number with no unit and no thousands separator");
  }
  if (mark == '\0') return static_cast<float>(value);
  if (mark_ == '\0')
    std::tie(mark_, first_marked_) = std::pair(mark, rt::text(sheet.where(), " has ", shown(cell)));
  if (mark != mark_) {
    rt::refuse(first_marked_, " and row ", sheet.row(), " has ", shown(cell),
               "; use either decimal points or decimal commas, and no thousands separator");
  }
  is_ambiguous_ = is_ambiguous_ && may_be_thousands(text, at);
  return static_cast<float>(value);
}

void NumberColumn::finish(const Sheet& sheet, size_t column) const {
  // Spreadsheets use semicolons where the comma is the decimal mark.
  const char usual = sheet.delimiter() == ';' ? ',' : '.';
  if (mark_ == '\0' || mark_ == usual || !is_ambiguous_) return;
  rt::refuse(first_marked_, ", and no number in ", shown(sheet.name(column)), " shows whether \"",
             mark_, "\" is a decimal mark or separates thousands; save them with \"", usual,
             "\" as the decimal mark, and no thousands separator");
}

}  // namespace tables

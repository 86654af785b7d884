#include "predict/result_files.h"

#include <array>
#include <charconv>
#include <cstring>
#include <iomanip>
#include <sstream>

namespace esm2 {
namespace {

// A signed number is no formula.
bool starts_a_formula(std::string_view text) {
  if (text.find_first_of("=+-@\t\r") != 0) return false;
  return text.size() == 1 || text.find_first_of("+-") != 0 ||
         text.find_first_not_of("0123456789.", 1) != std::string_view::npos;
}

}  // namespace

ResultFile::ResultFile(rt::files::Path path)
    : path_(std::move(path)), file_(partial(path_), std::ios::binary) {}

void ResultFile::finish() {
  file_.close();
  if (!file_) rt::fail(partial(path_).string(), ": cannot write it: ", std::strerror(errno));
  std::filesystem::rename(partial(path_), path_);
}

CsvFile::CsvFile(rt::files::Path path, bool is_ascii) : file_(std::move(path)) {
  if (!is_ascii) file_.write("\xEF\xBB\xBF");
}

CsvFile& CsvFile::operator<<(std::string_view text) {
  const std::string cell = (starts_a_formula(text) ? "'" : "") + std::string(text);
  return add(cell.find_first_of(",;\"\t\r\n") == std::string::npos
                 ? cell
                 : rt::text(std::quoted(cell, '"', '"')));
}

CsvFile& CsvFile::operator<<(float number) {
  std::array<char, 32> digits{};
  return add(
      {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr});
}

CsvFile& CsvFile::add(std::string_view cell) {
  if (std::exchange(has_cell_, true)) file_.write(",");
  file_.write(cell);
  return *this;
}

void CsvFile::end_row() {
  file_.write("\n");
  has_cell_ = false;
}

}  // namespace esm2

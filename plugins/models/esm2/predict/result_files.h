// The files that `runtime predict` writes.
#pragma once

#include <fstream>
#include <span>

#include <runtime/kit/files.hpp>

namespace esm2 {

// Has its final name only once it is whole.
class ResultFile {
 public:
  static rt::files::Path partial(const rt::files::Path& path) { return path.string() + ".partial"; }

  explicit ResultFile(rt::files::Path path);

  void write(std::string_view bytes) { file_ << bytes; }
  void write(std::span<const float> values) {
    write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  void finish();

 private:
  rt::files::Path path_;
  std::ofstream file_;
};

// Writes CSV that a spreadsheet opens without running anything in it.
class CsvFile {
 public:
  // Excel reads a file as UTF-8 only after a byte-order mark, so one is written unless `is_ascii`.
  CsvFile(rt::files::Path path, bool is_ascii);

  CsvFile& operator<<(std::string_view text);
  CsvFile& operator<<(int64_t number) { return add(std::to_string(number)); }
  CsvFile& operator<<(float number);
  void end_row();
  void finish() { file_.finish(); }

 private:
  CsvFile& add(std::string_view cell);

  ResultFile file_;
  bool has_cell_ = false;
};

}  // namespace esm2

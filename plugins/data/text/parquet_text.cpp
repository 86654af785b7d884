#include "documents.h"

namespace text {
namespace {

class ParquetText : public DocumentReader {
 public:
  ParquetText(const Reading& reading, const std::string& column)
      : path_(reading.path),
        column_(reading.path, column, "JSON lines", reading.part, reading.start) {}

  Batch next(int64_t bytes) override {
    Batch batch{Format::kParquet, path_, "row (from 0)"};
    while (!column_.has_ended() && bytes > 0) {
      const int64_t row = column_.row();
      const std::optional<std::string_view> text = column_.next();
      batch.documents.push_back({row, std::string(text.value_or(""))});
      if (!text) batch.documents.back().damage = "its text is null";
      bytes -= std::ssize(batch.documents.back().bytes) + kBytesPerRow;
    }
    batch.next = column_.position();
    batch.fraction_read = column_.fraction_read();
    return batch;
  }

 private:
  static constexpr int64_t kBytesPerRow = 16;  // A few bytes can encode billions of empty rows.

  rt::files::Path path_;
  tables::TextColumn column_;
};

}  // namespace

std::unique_ptr<DocumentReader> read_parquet(const Reading& reading, const std::string& column) {
  return std::make_unique<ParquetText>(reading, column);
}

}  // namespace text

// Like arrow_file.cpp, this links against Arrow. arrow_library.h says why they are apart.
#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>

#include "tables/arrow_library.h"

namespace tables {

extern "C" __attribute__((visibility("default"))) SplitCsvRow runtime_split_csv_row;

// A parser expects rows of one width, which those of a spreadsheet lack. So each row gets its own.
int64_t runtime_split_csv_row(std::string_view text, char delimiter,
                              std::vector<std::string>& cells) {
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter;
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  const auto new_parser = [&] {
    return arrow::csv::BlockParser(options, /*num_cols=*/-1, /*first_row=*/-1, /*max_num_rows=*/1);
  };
  arrow::csv::BlockParser parser = new_parser();
  uint32_t length = 0;
  // Parse also fails for a first row that ends inside quotes, which ParseFinal accepts.
  if (!parser.Parse(text, &length).ok())
    return new_parser().ParseFinal(text, &length).ok() ? 0 : -1;
  if (parser.num_rows() == 0) return 0;
  cells.clear();
  const arrow::Status status =
      parser.VisitLastRow([&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
        cells.emplace_back(reinterpret_cast<const char*>(data), size);
        return arrow::Status::OK();
      });
  return status.ok() ? int64_t{length} : -1;
}

}  // namespace tables

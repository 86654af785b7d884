// Arrow's library comes from the user's pyarrow, and its name changes with each release. It is
// therefore loaded only for Parquet and CSV files, and other runs do not depend on it.
#pragma once

#include <runtime/kit/files.hpp>

namespace tables {

// Returns a function of the library that links Arrow. If that is unusable, the error says that
// `path` has the `format`, and advises the format `alternative`.
void* arrow_function(const char* name, const rt::files::Path& path, const char* format,
                     const char* alternative);

// Splits the first row of `text` into `cells`, and returns its length with its line ending. Returns
// 0 if the row does not end within `text`, and -1 if it cannot be parsed.
using SplitCsvRow = int64_t(std::string_view text, char delimiter, std::vector<std::string>& cells);

}  // namespace tables

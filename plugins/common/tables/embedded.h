#pragma once

#include <runtime/kit/records.hpp>

#include "tables/rows.h"

namespace tables {

// Gives random access to embedded files. Parquet compresses many rows together, so the files are
// copied into the cache folder once. That copy outlives changes to the model and the settings.
class EmbeddedFiles {
 public:
  // `files` and `columns` must be those with which `for_each_row` numbered the embedded files.
  EmbeddedFiles(const rt::Options& options, const std::vector<rt::files::Path>& files,
                const Columns& columns);

  // Returns a range of one file, which must lie within it. Any thread may call this.
  std::string read(int64_t number, int64_t offset, int64_t count) const;

 private:
  std::optional<rt::records::Store> store_;  // absent without Parquet files
};

}  // namespace tables

#include "tables/embedded.h"

#include <runtime/kit/records/json.hpp>

namespace tables {

EmbeddedFiles::EmbeddedFiles(const rt::Options& options, const std::vector<rt::files::Path>& files,
                             const Columns& columns) {
  constexpr int kFormat = 1;
  if (files.empty()) return;
  const auto copy = [&](const rt::records::Store::Add& add) {
    const nlohmann::json state = add.resumed();
    const int64_t copied = state.is_null() ? 0 : state.get<int64_t>();
    for_each_embedded(files, columns, [&](const Row& row, const Embedded& file) {
      if (file.number == 0) rt::log("copying the embedded files into data.cache_dir");
      add.progress(row.file, row.fraction);
      if (file.number < copied) return;
      add(file.bytes, "");
      add.mark([&] { return file.number + 1; });
    });
  };
  const nlohmann::json settings{kFormat, columns ? nlohmann::json(*columns) : nlohmann::json()};
  store_.emplace(options, "embedded", rt::records::to_msgpack(settings), files, copy);
}

std::string EmbeddedFiles::read(int64_t number, int64_t offset, int64_t count) const {
  if (!store_ || number >= store_->size() || offset + count > store_->length(number))
    rt::fail("a Parquet file changed while it was indexed; run the command again");
  return store_->part(number, offset, count);
}

}  // namespace tables

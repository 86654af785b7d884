#include "tables/parquet_file.h"

#include "tables/arrow_library.h"

namespace tables {

bool is_parquet(const rt::files::Path& file) {
  return rt::files::has_suffix(file, kSuffixes) || rt::files::InputFile(file).read(0, 4) == "PAR1";
}

std::unique_ptr<ParquetFile> open_parquet(const rt::files::Path& path, const char* alternative) {
  void* function = arrow_function("runtime_open_parquet", path, "Parquet", alternative);
  const auto file = std::make_shared<const rt::files::InputFile>(path);
  return std::unique_ptr<ParquetFile>(reinterpret_cast<OpenParquet*>(function)(
      {path, file->size(), std::bind_front(&rt::files::InputFile::read_into, file)}));
}

}  // namespace tables

// Arrow's library comes from the user's pyarrow, and its name changes with each release. It is
// therefore loaded only for Parquet files, and other runs do not depend on it.
#include "tables/parquet_file.h"

#include <dlfcn.h>

namespace tables {

bool is_parquet(const rt::files::Path& file) {
  return rt::files::has_suffix(file, kSuffixes) || rt::files::InputFile(file).read(0, 4) == "PAR1";
}

std::unique_ptr<ParquetFile> open_parquet(const rt::files::Path& path, const char* alternative) {
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&open_parquet), &plugin);
  const rt::files::Path reader =
      rt::files::Path(plugin.dli_fname).parent_path() / ".." / "parquet_reader.so";
  if (!std::filesystem::exists(reader)) {
    rt::refuse(path.string(), ": Parquet needs ", reader.lexically_normal().string(),
               ", which is missing; build with Arrow's Parquet library and RUNTIME_PARQUET=ON, or "
               "use ",
               alternative);
  }
  void* library = dlopen(reader.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "runtime_open_parquet") : nullptr;
  if (function == nullptr) {
    rt::refuse(path.string(), ": Arrow's Parquet library does not load: ", dlerror(),
               ". Install the pyarrow that `pip check` asks for, or use ", alternative);
  }
  const auto file = std::make_shared<const rt::files::InputFile>(path);
  return std::unique_ptr<ParquetFile>(reinterpret_cast<OpenParquet*>(function)(
      {path, file->size(), std::bind_front(&rt::files::InputFile::read_into, file)}));
}

}  // namespace tables

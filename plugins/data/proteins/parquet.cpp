// Arrow's library comes from the user's pyarrow, and its name changes with each release. It is
// therefore loaded only for Parquet files, and FASTA runs do not depend on it.
#include <dlfcn.h>

#include "readers.h"

namespace proteins {

void read_parquet(const rt::files::Path& path, const std::string& column, const Visit& visit) {
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&read_parquet), &plugin);
  const rt::files::Path reader =
      rt::files::Path(plugin.dli_fname).parent_path() / ".." / "proteins_parquet.so";
  if (!std::filesystem::exists(reader)) {
    rt::refuse(path.string(), ": Parquet needs ", reader.lexically_normal().string(),
               ", which is missing; build with Arrow's Parquet library and RUNTIME_PARQUET=ON, or "
               "use FASTA");
  }
  void* library = dlopen(reader.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "proteins_read_parquet") : nullptr;
  if (function == nullptr) {
    rt::refuse(path.string(), ": Arrow's Parquet library does not load: ", dlerror(),
               ". Install the pyarrow that `pip check` asks for, or use FASTA");
  }
  const rt::files::InputFile file(path);
  reinterpret_cast<ReadParquet*>(function)(
      {path, file.size(), std::bind_front(&rt::files::InputFile::read_into, &file)}, column, visit);
}

}  // namespace proteins

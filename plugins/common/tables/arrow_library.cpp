#include "tables/arrow_library.h"

#include <dlfcn.h>

namespace tables {

void* arrow_function(const char* name, const rt::files::Path& path, const char* format,
                     const char* alternative) {
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&arrow_function), &plugin);
  const rt::files::Path reader =
      rt::files::Path(plugin.dli_fname).parent_path() / ".." / "parquet_reader.so";
  if (!std::filesystem::exists(reader)) {
    rt::refuse(path.string(), ": ", format, " needs ", reader.lexically_normal().string(),
               ", which is missing; build with Arrow's Parquet library and RUNTIME_PARQUET=ON, or "
               "use ",
               alternative);
  }
  void* library = dlopen(reader.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    rt::refuse(path.string(), ": Arrow's ", format, " library does not load: ", dlerror(),
               ". Install the pyarrow that `pip check` asks for, or use ", alternative);
  }
  return function;
}

}  // namespace tables

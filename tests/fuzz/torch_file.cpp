// An input that starts with PK is a file. Others are pickles, which get a zip with right checksums.
#include "formats/torch_file.h"

#include <caffe2/serialize/inline_container.h>

#include "stored_tensors.h"

namespace {

void write_zip(const std::string& path, std::string_view pickle) {
  const std::string storage(256, '\0');
  caffe2::serialize::PyTorchStreamWriter zip(path);
  zip.writeRecord("data.pkl", pickle.data(), pickle.size());
  for (const char* name : {"data/0", "data/1", "data/2"})
    zip.writeRecord(name, storage.data(), storage.size());
  zip.writeEndOfFile();
}

}  // namespace

// LibTorch's reader keeps the zip's directory when its constructor throws, which ends a real run.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:mz_zip_reader_";
}

void fuzz::try_input(std::string_view input) {
  const std::filesystem::path path = file_with("a.pt", input);
  if (!input.starts_with("PK")) write_zip(path, input);
  if (!runtime::is_torch_file(path)) return;
  accepts<runtime::Error>("a.pt", [&] {
    check_index(runtime::index_torch_file(path), static_cast<int64_t>(file_size(path)));
  });
}

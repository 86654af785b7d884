// An input that starts with { is a header, which gets its length and some data. Others are files.
#include "formats/safetensors.h"

#include "stored_tensors.h"

void fuzz::try_input(std::string_view input) {
  std::string bytes(input);
  if (const uint64_t length = input.size(); input.starts_with('{'))
    bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof(length)).append(256, '\0');
  accepts<runtime::Error>("a.safetensors", [&] {
    check_index(runtime::index_safetensors(file_with("a.safetensors", bytes)), std::ssize(bytes));
  });
}

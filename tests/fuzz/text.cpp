// An input that starts like Megatron's index is one, with its .bin after the first "|bin|". Others
// are read as JSON lines and as plain text, which may be compressed.
#include "harness.h"
#include "text/documents.h"

namespace {

using Open = std::function<std::unique_ptr<text::DocumentReader>(const text::Reading&)>;

// Reads each batch of each part with a new reader, as resumed runs would.
std::vector<std::string> documents_in(const rt::files::Path& path, int64_t parts, int64_t bytes,
                                      const Open& open) {
  std::vector<std::string> all;
  for (int64_t part = 0; part < parts; ++part) {
    for (std::optional<int64_t> start = 0; start;) {
      const text::Batch batch = open({path, {0, part, parts}, *start, true})->next(bytes);
      for (const text::Document& document : batch.documents)
        all.push_back(document.bytes + rt::text(document.ids.size()));
      fuzz::require(!batch.next || batch.next > start, "a reader moves on");
      start = batch.next;
    }
  }
  return all;
}

void read(const char* name, std::string_view bytes, const Open& open) {
  constexpr int64_t kAll = 1 << 20, kFew = 512;
  const auto path = fuzz::file_with(name, bytes);
  const bool is_packed =
      bytes.starts_with("\x1F\x8B") || bytes.starts_with("\x28\xB5") || bytes.starts_with("P*M");
  fuzz::accepts<rt::Error>("a.", [&] {
    const auto whole = documents_in(path, 1, kAll, open);
    if (!is_packed)
      fuzz::require(documents_in(path, 3, kFew, open) == whole, "parts hold each document once");
  });
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  if (input.starts_with("MMIDIDX")) {
    const size_t cut = std::min(input.find("|bin|"), input.size());
    file_with("a.idx", input.substr(0, cut));
    return read("a.bin", input.substr(std::min(cut + 5, input.size())), text::read_megatron);
  }
  read("a.jsonl", input, text::read_json_lines);
  read("a.txt", input,
       [](const text::Reading& reading) { return read_plain_text(reading, "\n\n"); });
}

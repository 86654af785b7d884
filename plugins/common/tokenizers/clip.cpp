#include "tokenizers/bpe.h"
#include "tokenizers/captions.h"

namespace tokenizers {
namespace {

constexpr int64_t kMaxMergesBytes = 1 << 28;

Bpe read_vocabulary(const files::Path& folder) {
  Bpe bpe;
  if (exists(folder / "tokenizer.json")) {
    with_json(folder / "tokenizer.json", [&](const Json& file) {
      bpe = {file.at("model").at("vocab"), file.at("model").at("merges")};
    });
    return bpe;
  }
  if (!exists(folder / "vocab.json"))
    rt::refuse(folder.string(),
               " has neither vocab.json nor tokenizer.json; name CLIP's tokenizer");
  Json merges = Json::array();
  std::istringstream lines(files::read(folder / "merges.txt", kMaxMergesBytes));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && line.find("#version") == std::string::npos) merges.push_back(line);
  }
  with_json(folder / "vocab.json", [&](const Json& vocabulary) { bpe = {vocabulary, merges}; });
  return bpe;
}

}  // namespace

CaptionTokenizer open_clip(const files::Path& folder) {
  Bpe bpe = read_vocabulary(folder);
  const std::optional<int64_t> start = bpe.find("<|startoftext|>"), end = bpe.find("<|endoftext|>");
  if (!start || !end)
    rt::refuse(folder.string(), " has no <|startoftext|> and <|endoftext|>; name CLIP's tokenizer");
  const Regex words(R"('(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+)");
  return [=, bpe = std::move(bpe)](std::string_view text, int64_t length) {
    const std::string normal = lower_case(nfc(text));
    Ids ids{*start};
    for (const std::string_view word : words.matches(normal)) {
      if (std::ssize(ids) >= length) break;
      std::vector<std::string> symbols = byte_symbols(word);
      symbols.back() += "</w>";
      Ids parts;
      for (const std::string& symbol : symbols) parts.push_back(bpe.find(symbol).value_or(*end));
      std::ranges::copy(bpe.merge(parts), std::back_inserter(ids));
    }
    ids.resize(length, *end);
    ids.back() = *end;
    return ids;
  };
}

}  // namespace tokenizers

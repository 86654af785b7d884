#include <runtime/kit/captions.hpp>
#include <runtime/kit/tokenizers/added_tokens.hpp>
#include <runtime/kit/tokenizers/bpe.hpp>

namespace rt::tokenizers {
namespace {

constexpr int64_t kMaxMergesBytes = 1 << 28;

using UseFile = std::function<void(Json file)>;

// Passes tokenizer.json to `use`, or its equivalent built from vocab.json and merges.txt.
void read_vocabulary(const files::Path& folder, const UseFile& use) {
  if (exists(folder / "tokenizer.json")) {
    return with_json(folder / "tokenizer.json", [&](const Json& file) {
      check_bpe_keys(model_of(file));
      check_step_types(file, {"NFC", "Replace", "Lowercase", "Split", "ByteLevel"});
      if (const Json suffix = file.at("model").value("end_of_word_suffix", Json("</w>"));
          suffix != "</w>")
        rt::refuse("its end_of_word_suffix is ", suffix, ", expected </w>");
      use(file);
    });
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
  with_json(folder / "vocab.json", [&](const Json& vocabulary) {
    use({{"model", {{"vocab", vocabulary}, {"merges", merges}}}});
  });
}

}  // namespace

CaptionTokenizer open_clip(const files::Path& folder) {
  Config config = caption_config(folder, "CLIPTokenizer", /*adds_prefix_space=*/false);
  Bpe bpe;
  std::optional<AddedTokens> added;
  int64_t start = 0, end = 0, unknown = 0, padding = 0;
  read_vocabulary(folder, [&](Json file) {
    bpe = {file.at("model").at("vocab"), file.at("model").at("merges")};
    config.apply(file);
    start = config.id("bos_token"), end = config.id("eos_token");
    unknown = config.id("unk_token"), padding = config.id("pad_token");
    // OpenCLIP pads with "!", which is that same token in a caption.
    for (Json& token : file["added_tokens"]) {
      if (token.at("id") == padding && padding != end)
        token.update({{"special", false}, {"normalized", false}});
    }
    added.emplace(file["added_tokens"],
                  [](const std::string& text) { return lower_case(nfc(text)); });
  });
  const Regex words(R"('(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+)");
  return [=, bpe = std::move(bpe), most = config.max_length()](std::string_view text,
                                                               int64_t length) {
    Ids ids = added->encode(text, true, [&](std::string_view rest, bool /*is_first*/, Ids& found) {
      for (const std::string_view word : words.matches(rest)) {
        if (std::ssize(found) >= length) break;
        std::vector<std::string> symbols = byte_symbols(word);
        symbols.back() += "</w>";
        Ids parts;
        for (const std::string& symbol : symbols)
          parts.push_back(bpe.find(symbol).value_or(unknown));
        std::ranges::copy(bpe.merge(parts), std::back_inserter(found));
      }
    });
    ids.insert(ids.begin(), start);
    ids.resize(std::min({std::ssize(ids), length - 1, most - 1}));
    ids.push_back(end);
    ids.resize(length, padding);
    return ids;
  };
}

}  // namespace rt::tokenizers

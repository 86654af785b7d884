#include <runtime/kit/captions.hpp>
#include <runtime/kit/tokenizers.hpp>

namespace rt::tokenizers {
namespace {

constexpr int64_t kMaxMergesBytes = 1 << 28;

// transformers takes only the vocabulary from the files, and always builds these steps.
constexpr const char* kClipSteps = R"({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Removed", "invert": true,
     "pattern": {"Regex": "'(?:[stmd]|re|ve|ll)|\\p{L}+|\\p{N}|[^\\s\\p{L}\\p{N}]+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "post_processor": null,
  "decoder": null
})";

using UseFile = std::function<void(Json file)>;

// Passes tokenizer.json to `use`, or its equivalent built from vocab.json and merges.txt.
void read_vocabulary(const files::Path& folder, const UseFile& use) {
  if (exists(folder / "tokenizer.json")) {
    return with_json(folder / "tokenizer.json", [&](const Json& file) {
      check_step_types(file, {"NFC", "Replace", "Lowercase", "Split", "ByteLevel"});
      if (const Json suffix = model_of(file).value("end_of_word_suffix", Json("</w>"));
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
  std::shared_ptr<const Tokenizer> tokenizer;
  int64_t start = 0, end = 0, padding = 0;
  read_vocabulary(folder, [&](Json file) {
    config.apply(file);
    start = config.id("bos_token"), end = config.id("eos_token"), padding = config.id("pad_token");
    file["model"].update({{"type", "BPE"},
                          {"end_of_word_suffix", "</w>"},
                          {"unk_token", config.named_tokens()["unk_token"]}});
    file.update(Json::parse(kClipSteps));
    // OpenCLIP pads with "!", which is that same token in a caption.
    for (Json& token : file["added_tokens"]) {
      if (token.at("id") == padding && padding != end)
        token.update({{"special", false}, {"normalized", false}});
    }
    tokenizer = std::make_shared<Tokenizer>(file);
  });
  return [=, most = config.max_length()](std::string_view text, int64_t length) {
    Ids ids = tokenizer->encode(text, /*is_first=*/true);
    ids.insert(ids.begin(), start);
    ids.resize(std::min({std::ssize(ids), length - 1, most - 1}));
    ids.push_back(end);
    ids.resize(length, padding);
    return ids;
  };
}

}  // namespace rt::tokenizers

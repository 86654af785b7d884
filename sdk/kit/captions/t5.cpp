#include <runtime/kit/captions.hpp>
#include <runtime/kit/tokenizers.hpp>

#include "spiece.h"

namespace rt::tokenizers {
namespace {

constexpr int64_t kMaxModelBytes = 1 << 28;

// transformers takes only the vocabulary and the character map from the files, and always builds
// these steps.
constexpr const char* kT5Steps = R"({
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]},
  "post_processor": null,
  "decoder": null
})";

Json precompiled_step(const Json& normalizer) {
  if (!normalizer.is_object()) return nullptr;
  if (normalizer.at("type") == "Precompiled") return normalizer;
  for (const Json& step : normalizer.value("normalizers", Json::array())) {
    if (Json found = precompiled_step(step); !found.is_null()) return found;
  }
  return nullptr;
}

// The sentinel tokens follow the model's own, in reverse order.
void add_sentinels(Json& file, int64_t count) {
  const TokenIds known = vocabulary_of(file.at("model"));
  Json& vocabulary = file["model"]["vocab"];
  while (count-- > 0) {
    const std::string token = rt::text("<extra_id_", count, ">");
    if (known.contains(token)) continue;
    file["added_tokens"].push_back(
        {{"id", vocabulary.size()}, {"content", token}, {"special", true}});
    vocabulary.push_back(Json::array({token, 0}));
  }
}

std::shared_ptr<const Tokenizer> t5_tokenizer(Json file, Config& config) {
  if (!model_of(file).at("vocab").is_array()) rt::refuse("its model is not Unigram");
  if (file.at("model").value("byte_fallback", false)) rt::refuse("byte_fallback is not supported");
  check_step_types(file, {"Precompiled", "Strip", "Replace", "WhitespaceSplit", "Metaspace"});
  file["normalizer"] = precompiled_step(file["normalizer"]);
  file.update(Json::parse(kT5Steps));
  config.apply(file);
  return std::make_shared<Tokenizer>(file);
}

}  // namespace

CaptionTokenizer open_t5(const files::Path& folder) {
  Config config = caption_config(folder, "T5Tokenizer", /*adds_prefix_space=*/true);
  std::shared_ptr<const Tokenizer> tokenizer;
  if (exists(folder / "tokenizer.json")) {
    with_json(folder / "tokenizer.json",
              [&](const Json& file) { tokenizer = t5_tokenizer(file, config); });
  } else if (const files::Path path = folder / "spiece.model"; exists(path)) {
    const std::string bytes = files::read(path, kMaxModelBytes);
    const int64_t sentinels = config.sentinel_count();
    with_file_context(path, [&] {
      Json file = parse_spiece(bytes);
      add_sentinels(file, sentinels);
      tokenizer = t5_tokenizer(std::move(file), config);
    });
  } else {
    rt::refuse(folder.string(),
               " has neither spiece.model nor tokenizer.json; name T5's tokenizer");
  }
  return [tokenizer, end = config.id("eos_token"), padding = config.id("pad_token")](
             std::string_view text, int64_t length) {
    Ids ids = tokenizer->encode(text, /*is_first=*/true);
    ids.resize(std::min(std::ssize(ids), length - 1));
    ids.push_back(end);
    ids.resize(length, padding);
    return ids;
  };
}

}  // namespace rt::tokenizers

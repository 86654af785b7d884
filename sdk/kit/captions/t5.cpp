#include <sentencepiece_processor.h>

#include <set>

#include <boost/beast/core/detail/base64.hpp>

#include <runtime/kit/captions.hpp>
#include <runtime/kit/tokenizers/added_tokens.hpp>

namespace rt::tokenizers {
namespace {

constexpr int64_t kMaxModelBytes = 1 << 28;

// These encode the fields of SentencePiece's model, which is a protocol buffer.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
std::string integer_field(uint64_t number, uint64_t value) {
  return varint(number << 3) + varint(value);
}
std::string float_field(uint64_t number, float value) {
  return varint(number << 3 | 5) +
         std::string(reinterpret_cast<const char*>(&value), sizeof(value));
}
std::string bytes_field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string character_map(const Json& normalizer) {
  if (!normalizer.is_object()) return "";
  if (normalizer.contains("precompiled_charsmap")) {
    namespace base64 = boost::beast::detail::base64;
    const std::string encoded = normalizer.at("precompiled_charsmap");
    std::string bytes(encoded.size(), '\0');
    bytes.resize(base64::decode(bytes.data(), encoded.data(), encoded.size()).first);
    return bytes;
  }
  std::string bytes;
  for (const Json& step : normalizer.value("normalizers", Json::array()))
    bytes += character_map(step);
  return bytes;
}

// Builds a SentencePiece model from tokenizer.json, the only file that newer transformers save.
std::string model_from(const Json& file) {
  enum Kind : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3 };
  check_keys(model_of(file), "its model", {"type", "vocab", "unk_id", "byte_fallback"});
  if (file.at("model").value("byte_fallback", false)) rt::refuse("byte_fallback is not supported");
  check_step_types(file, {"Precompiled", "Strip", "Replace", "WhitespaceSplit", "Metaspace"});
  std::set<int64_t> special;
  for (const Json& token : file.at("added_tokens")) special.insert(id_of(token.at("id")));
  std::string model;
  int64_t id = 0;
  for (const Json& piece : file.at("model").at("vocab")) {
    const Kind kind = id == file.at("model").at("unk_id") ? kUnknown
                      : special.contains(id)              ? kControl
                                                          : kNormal;
    model += bytes_field(
        1, bytes_field(1, piece.at(0)) + float_field(2, piece.at(1)) + integer_field(3, kind));
    ++id;
  }
  return model + bytes_field(3, bytes_field(2, character_map(file.at("normalizer"))));
}

// Returns the vocabulary in tokenizer.json's format, followed by the sentinel tokens in reverse
// order.
Json file_from(const sentencepiece::SentencePieceProcessor& processor, int64_t sentinels) {
  Json vocabulary = Json::object();
  int id = 0;
  for (; id < processor.GetPieceSize(); ++id) vocabulary[processor.IdToPiece(id)] = id;
  while (sentinels-- > 0) {
    if (vocabulary.emplace(rt::text("<extra_id_", sentinels, ">"), id).second) ++id;
  }
  return {{"model", {{"vocab", vocabulary}}}};
}

}  // namespace

CaptionTokenizer open_t5(const files::Path& folder) {
  Config config = caption_config(folder, "T5Tokenizer", /*adds_prefix_space=*/true);
  const bool is_original = !exists(folder / "tokenizer.json");
  const files::Path path = folder / (is_original ? "spiece.model" : "tokenizer.json");
  std::string model;
  Json file;
  if (!is_original) {
    with_json(path, [&](const Json& stored) { model = model_from(file = stored); });
  } else if (exists(path)) {
    model = files::read(path, kMaxModelBytes);
  } else {
    rt::refuse(folder.string(),
               " has neither spiece.model nor tokenizer.json; name T5's tokenizer");
  }
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  try {
    const auto status = processor->LoadFromSerializedProto(model);
    if (!status.ok()) rt::refuse(status.message());
  } catch (const std::exception& error) {  // SentencePiece also throws, for a piece with a NUL byte
    rt::refuse(path.string(), " is not a SentencePiece model (", error.what(),
               "); download it again");
  }
  if (is_original) file = file_from(*processor, config.sentinel_count());
  std::optional<AddedTokens> added;
  with_file_context(path, [&] {
    config.apply(file);
    // A model without a character map splits words only at spaces.
    added.emplace(file["added_tokens"], [](std::string text) {
      std::ranges::replace_if(
          text, [](char c) { return c == '\t' || c == '\r' || c == '\n'; }, ' ');
      return text;
    });
  });
  return [processor, added, end = config.id("eos_token"), padding = config.id("pad_token")](
             std::string_view text, int64_t length) {
    Ids ids = added->encode(text, true, [&](std::string_view rest, bool /*is_first*/, Ids& found) {
      std::ranges::copy(processor->EncodeAsIds(std::string(rest)), std::back_inserter(found));
    });
    ids.resize(std::min(std::ssize(ids), length - 1));
    ids.push_back(end);
    ids.resize(length, padding);
    return ids;
  };
}

}  // namespace rt::tokenizers

#include <sentencepiece_processor.h>

#include <boost/beast/core/detail/base64.hpp>
#include <set>

#include "tokenizers/captions.h"

namespace tokenizers {
namespace {

constexpr int64_t kMaxModelBytes = 1 << 28;
constexpr int64_t kPadding = 0, kEnd = 1;

// Fields of SentencePiece's model, a protocol buffer.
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

// Newer transformers save only tokenizer.json, which has all that the model is made of.
std::string model_from(const Json& file) {
  enum Kind : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3 };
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

}  // namespace

CaptionTokenizer open_t5(const files::Path& folder) {
  const bool is_original = exists(folder / "spiece.model");
  const files::Path path = folder / (is_original ? "spiece.model" : "tokenizer.json");
  std::string model;
  if (is_original) {
    model = files::read(path, kMaxModelBytes);
  } else if (exists(path)) {
    with_json(path, [&](const Json& file) { model = model_from(file); });
  } else {
    rt::refuse(folder.string(),
               " has neither spiece.model nor tokenizer.json; name T5's tokenizer");
  }
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  try {
    const auto status = processor->LoadFromSerializedProto(model);
    if (!status.ok()) rt::refuse(status.message());
  } catch (const std::exception& error) {  // also the library's own, for a piece with a NUL byte
    rt::refuse(path.string(), " is no SentencePiece model (", error.what(), "); download it again");
  }
  return [processor](std::string_view text, int64_t length) {
    std::string line(text);  // a model without a character map takes only spaces as gaps
    std::ranges::replace_if(line, [](char c) { return c == '\t' || c == '\r' || c == '\n'; }, ' ');
    const std::vector<int> pieces = processor->EncodeAsIds(line);
    Ids ids(pieces.begin(), pieces.begin() + std::min(std::ssize(pieces), length - 1));
    ids.push_back(kEnd);
    ids.resize(length, kPadding);
    return ids;
  };
}

}  // namespace tokenizers

#include <algorithm>
#include <iomanip>

#include "models.h"

namespace rt::tokenizers {
namespace {

// Old files name no type.
std::string model_type(const Json& model) {
  if (model.contains("type")) return model.at("type");
  if (model.contains("merges")) return "BPE";
  if (model.at("vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

WordEncoder word_level_of(const Json& model, TokenIds tokens, const Fallback& fallback) {
  check_keys(model, "its model", {"type", "vocab", "unk_token"});
  return [tokens = std::move(tokens), fallback](const std::string& word, Ids& ids) {
    const auto found = tokens.find(word);
    ids.push_back(found != tokens.end() ? found->second : fallback.unknown_id(word));
  };
}

}  // namespace

std::string text_or_empty(const Json& object, const char* key) {
  const Json value = object.value(key, Json());
  return value.is_null() ? "" : value.get<std::string>();
}

Fallback::Fallback(const Json& model, const TokenIds& vocabulary) {
  const auto find = [&](const std::string& token) {
    const auto found = vocabulary.find(token);
    return found != vocabulary.end() ? std::optional(found->second) : std::nullopt;
  };
  if (model.value("byte_fallback", false)) {
    for (int byte = 0; byte < 256; ++byte)
      byte_ids_[byte] = find(
          rt::text("<0x", std::hex, std::uppercase, std::setfill('0'), std::setw(2), byte, ">"));
  }
  if (const Json token = model.value("unk_token", Json()); !token.is_null()) {
    names_unknown_ = true;
    unknown_id_ = find(token);
  } else if (const Json id = model.value("unk_id", Json()); !id.is_null()) {
    names_unknown_ = true;
    unknown_id_ = id_of(id);
    if (*unknown_id_ >= std::ssize(model.at("vocab")))
      rt::refuse("its unk_id is ", id, ", expected less than ", model.at("vocab").size());
  }
}

bool Fallback::add_bytes(std::string_view text, Ids& ids) const {
  if (!std::ranges::all_of(text, [&](uint8_t byte) { return byte_ids_[byte].has_value(); }))
    return false;
  for (const uint8_t byte : text) ids.push_back(*byte_ids_[byte]);
  return true;
}

int64_t Fallback::unknown_id(std::string_view text) const {
  if (!unknown_id_) {
    rt::refuse("the tokenizer's vocabulary has neither ", Json(to_valid_utf8(text.substr(0, 40))),
               " nor an unknown token; remove that text, or set the model's unk_token or unk_id "
               "in tokenizer.json");
  }
  return *unknown_id_;
}

TokenIds vocabulary_of(const Json& model) {
  const Json& listed = model.at("vocab");
  TokenIds vocabulary(listed.size());
  if (listed.is_array()) {
    for (int64_t id = 0; id < std::ssize(listed); ++id) vocabulary[listed[id].at(0)] = id;
  } else {
    for (const auto& [token, id] : listed.get_ref<const Json::object_t&>())
      vocabulary.emplace(token, id_of(id));
  }
  return vocabulary;
}

WordEncoder word_encoder_of(const Json& model, const std::set<int64_t>& special) {
  const std::string type = model_type(model);
  if (!is_among(type, {"BPE", "Unigram", "WordPiece", "WordLevel"}))
    rt::refuse("its model is ", Json(type), ", expected BPE, Unigram, WordPiece or WordLevel");
  TokenIds tokens = vocabulary_of(model);
  const Fallback fallback(model, tokens);
  if (type == "BPE") return bpe_of(model, std::move(tokens), fallback, special);
  std::erase_if(tokens, [&](const auto& entry) { return special.contains(entry.second); });
  if (type == "Unigram") return unigram_of(model, tokens, fallback);
  if (type == "WordPiece") return word_piece_of(model, tokens, fallback);
  return word_level_of(model, std::move(tokens), fallback);
}

}  // namespace rt::tokenizers

#include "tokenizers/tokenizer.h"

#include <iomanip>

namespace tokenizers {
namespace {

constexpr size_t kMaxOpening = 64;

std::string byte_token(unsigned char byte) {
  return rt::text("<0x", std::uppercase, std::hex, std::setw(2), std::setfill('0'), int{byte}, ">");
}

const Json& checked_model(const Json& file) {
  const Json& model = file.at("model");
  if (model.value("type", "BPE") != "BPE")
    rt::refuse("its model is ", model.at("type"), ", expected BPE");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.contains(key) && !model.at(key).is_null() &&
        !model.at(key).get<std::string>().empty())
      rt::refuse("its BPE sets ", key, ", which is not supported");
  }
  return model;
}

}  // namespace

Tokenizer::Tokenizer(const Json& file, const std::set<int64_t>& also_special)
    : bpe_(checked_model(file).at("vocab"), file.at("model").at("merges")),
      normalize_(normalizer_of(file.value("normalizer", Json()))),
      split_(splitter_of(file.value("pre_tokenizer", Json()))),
      has_byte_fallback_(file.at("model").value("byte_fallback", false)),
      fuses_unknown_(file.at("model").value("fuse_unk", false)),
      takes_whole_words_(file.at("model").value("ignore_merges", false)),
      is_byte_level_(file.value("pre_tokenizer", Json()).dump().find("\"ByteLevel\"") !=
                     std::string::npos) {
  if (const Json unknown = file.at("model").value("unk_token", Json()); unknown.is_string())
    unknown_ = bpe_.find(unknown);
  for (const auto& [text, id] : bpe_.vocabulary()) tokens_[id] = text;
  for (const Json& token : file.value("added_tokens", Json::array())) {
    const int64_t id = id_of(token.at("id"));
    if (token.value("single_word", false))
      rt::refuse("its token ", token.at("content"), " is single_word, which is not supported");
    (token.value("special", false) || also_special.contains(id) ? special_ : ordinary_)
        .add(tokens_[id] = token.at("content"),
             {id, token.value("lstrip", false), token.value("rstrip", false)});
  }
  read_opening(file.value("post_processor", Json()));
}

void Tokenizer::read_opening(const Json& step) {
  if (step.is_null()) return;
  for (const Json& inner : step.value("processors", Json::array())) read_opening(inner);
  for (const Json& item : step.value("single", Json::array())) {
    if (!item.contains("SpecialToken")) break;
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& id : step.at("special_tokens").at(name).at("ids"))
      opening_.push_back(id_of(id));
    if (opening_.size() > kMaxOpening)
      rt::refuse("it opens a text with over ", kMaxOpening, " tokens");
  }
}

void Tokenizer::AddedTokens::add(const std::string& text, Added token) {
  if (text.empty()) return;
  by_text[text] = token;
  lengths.insert(text.size());
  first_bytes.set(static_cast<unsigned char>(text[0]));
}

// Of the tokens that start first, the longest.
std::vector<Tokenizer::Piece> Tokenizer::AddedTokens::split(std::string_view text) const {
  std::vector<Piece> pieces;
  for (size_t at = 0; at < text.size();) {
    auto found = by_text.end();
    if (first_bytes.test(static_cast<unsigned char>(text[at]))) {
      for (auto length = lengths.begin(); length != lengths.end() && found == by_text.end();
           ++length)
        found = by_text.find(text.substr(at, *length));
    }
    if (found == by_text.end()) {
      ++at;
      continue;
    }
    const auto& [spelling, token] = *found;
    const size_t start = token.takes_space_before ? trim_end(text.substr(0, at)).size() : at;
    const std::string_view after = text.substr(at + spelling.size());
    const size_t end = text.size() - (token.takes_space_after ? trim_start(after) : after).size();
    if (start > 0) pieces.push_back({text.substr(0, start)});
    pieces.push_back({text.substr(start, end - start), token.id});
    text.remove_prefix(end);
    at = 0;
  }
  if (!text.empty()) pieces.push_back({text});
  return pieces;
}

void Tokenizer::look_up(const std::string& word, Ids& ids) const {
  if (const auto whole = takes_whole_words_ ? bpe_.find(word) : std::nullopt)
    return ids.push_back(*whole);
  Ids symbols;
  for (const std::string& character : characters(word)) {
    const auto has_token = [&](char byte) { return bpe_.find(byte_token(byte)).has_value(); };
    if (const auto id = bpe_.find(character)) {
      symbols.push_back(*id);
    } else if (has_byte_fallback_ && std::ranges::all_of(character, has_token)) {
      for (const char byte : character) symbols.push_back(*bpe_.find(byte_token(byte)));
    } else if (unknown_ && !(fuses_unknown_ && !symbols.empty() && symbols.back() == *unknown_)) {
      symbols.push_back(*unknown_);
    }
  }
  std::ranges::copy(bpe_.merge(std::move(symbols)), std::back_inserter(ids));
}

Ids Tokenizer::encode(std::string_view text, bool is_first) const {
  Ids ids;
  for (const auto& [piece, id] : ordinary_.split(text)) {
    if (id) {
      ids.push_back(*id);
    } else {
      for (const std::string& word : split_(normalize_(std::string(piece)), is_first))
        look_up(word, ids);
    }
    is_first = false;
  }
  return ids;
}

std::string Tokenizer::decode(const Ids& ids) const {
  std::map<std::string, char> bytes_by_symbol;
  for (int value = 0; value < 256; ++value) {
    const auto byte = static_cast<char>(value);
    bytes_by_symbol[is_byte_level_ ? byte_symbols({&byte, 1})[0] : byte_token(byte)] = byte;
  }
  std::string bytes;
  for (const int64_t id : ids) {
    const std::string text = token(id);
    if (special_.by_text.contains(text)) continue;
    if (ordinary_.by_text.contains(text)) {
      bytes += text;
      continue;
    }
    for (const std::string& symbol : is_byte_level_ ? characters(text) : Words{text}) {
      const auto byte = bytes_by_symbol.find(symbol);
      bytes += byte != bytes_by_symbol.end() ? std::string(1, byte->second)
                                             : replace_all(symbol, "▁", " ");
    }
  }
  return mended(bytes);
}

std::optional<int64_t> Tokenizer::find_special(const std::string& token) const {
  const auto found = special_.by_text.find(token);
  return found != special_.by_text.end() ? std::optional(found->second.id) : std::nullopt;
}

std::string Tokenizer::token(int64_t id) const {
  const auto found = tokens_.find(id);
  return found != tokens_.end() ? found->second : "";
}

}  // namespace tokenizers

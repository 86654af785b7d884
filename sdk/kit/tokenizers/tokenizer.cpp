#include <iomanip>

#include <runtime/kit/tokenizers.hpp>

namespace rt::tokenizers {
namespace {

constexpr size_t kMaxAround = 64;

std::string byte_token(unsigned char byte) {
  return rt::text("<0x", std::uppercase, std::hex, std::setw(2), std::setfill('0'), int{byte}, ">");
}

const Json& checked_model(const Json& file) {
  const Json& model = model_of(file);
  if (model.value("type", "BPE") != "BPE")
    rt::refuse("its model is ", model.at("type"), ", expected BPE");
  check_bpe_keys(model);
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
      split_(splitter_of(file.value("pre_tokenizer", Json()))),
      added_(file.value("added_tokens", Json()), normalizer_of(file.value("normalizer", Json())),
             also_special),
      has_byte_fallback_(file.at("model").value("byte_fallback", false)),
      fuses_unknown_(file.at("model").value("fuse_unk", false)),
      takes_whole_words_(file.at("model").value("ignore_merges", false)),
      is_byte_level_(is_byte_level(file)) {
  if (const Json unknown = file.at("model").value("unk_token", Json()); unknown.is_string()) {
    unknown_ = bpe_.find(unknown);
    if (!unknown_ && !is_byte_level_ && !has_byte_fallback_)
      rt::refuse("its unk_token ", unknown, " is not in its vocabulary");
  }
  for (const auto& [text, id] : bpe_.vocabulary()) tokens_[id] = text;
  for (const auto& [id, text] : added_.spellings()) tokens_[id] = text;
  read_post_processor(file.value("post_processor", Json()));
}

void Tokenizer::read_post_processor(const Json& step) {
  if (step.is_null()) return;
  const std::string type = step.value("type", "TemplateProcessing");
  if (type != "TemplateProcessing" && type != "Sequence" && type != "ByteLevel")
    rt::refuse("the post-processor ", type, " is not supported");
  // ByteLevel's keys change only the offsets of tokens.
  check_keys(step, "its post-processor",
             {"type", "processors", "single", "pair", "special_tokens", "add_prefix_space",
              "trim_offsets", "use_regex"});
  for (const Json& inner : step.value("processors", Json::array())) read_post_processor(inner);
  Ids before;
  Ids* side = &before;
  for (const Json& item : step.value("single", Json::array())) {
    if (!item.contains("SpecialToken")) {
      side = &suffix_ids_;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& id : step.at("special_tokens").at(name).at("ids")) side->push_back(id_of(id));
    if (before.size() + prefix_ids_.size() + suffix_ids_.size() > kMaxAround)
      rt::refuse("it surrounds a text with over ", kMaxAround, " tokens");
  }
  prefix_ids_.insert(prefix_ids_.begin(), before.begin(), before.end());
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
  return added_.encode(text, is_first, [&](std::string_view rest, bool begins, Ids& ids) {
    for (const std::string& word : split_(std::string(rest), begins)) look_up(word, ids);
  });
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
    if (added_.is_special(id)) continue;
    if (added_.spellings().contains(id)) {
      bytes += text;
      continue;
    }
    for (const std::string& symbol : is_byte_level_ ? characters(text) : Words{text}) {
      const auto byte = bytes_by_symbol.find(symbol);
      bytes += byte != bytes_by_symbol.end() ? std::string(1, byte->second)
                                             : replace_all(symbol, "▁", " ");
    }
  }
  return to_valid_utf8(bytes);
}

std::string Tokenizer::token(int64_t id) const {
  const auto found = tokens_.find(id);
  return found != tokens_.end() ? found->second : "";
}

}  // namespace rt::tokenizers

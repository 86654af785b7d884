#include <runtime/kit/tokenizers.hpp>

#include "pipeline.h"

namespace rt::tokenizers {
namespace {

constexpr size_t kMaxAround = 64, kMaxCachedBytes = 64, kMaxCachedWords = 1 << 16;

}  // namespace

Tokenizer::Tokenizer(const Json& file, const std::set<int64_t>& also_special)
    : added_(file.value("added_tokens", Json()), normalizer_of(file.value("normalizer", Json())),
             also_special),
      split_(splitter_of(file.value("pre_tokenizer", Json()))),
      encode_word_(word_encoder_of(model_of(file), added_.special_ids())),
      decode_(decoder_of(file.value("decoder", Json()))) {
  const Json& vocabulary = file.at("model").at("vocab");
  tokens_.reserve(vocabulary.size());
  int64_t index = 0;
  for (auto entry = vocabulary.begin(); entry != vocabulary.end(); ++entry, ++index) {
    if (vocabulary.is_array()) {
      tokens_[index] = entry->at(0);
    } else {
      tokens_[id_of(*entry)] = entry.key();
    }
  }
  for (const auto& [id, text] : added_.spellings()) tokens_[id] = text;
  Json processors = file.value("post_processor", Json());
  if (processors.is_object()) processors.emplace("type", "TemplateProcessing");
  for (const Json* step : steps_in(processors, "processors")) read_post_processor(*step);
}

// trim_offsets and add_prefix_space change only the offsets of tokens, and `pair` is for two texts.
void Tokenizer::read_post_processor(const Json& step) {
  Ids before;
  const auto check_count = [&] {
    if (before.size() + prefix_ids_.size() + suffix_ids_.size() > kMaxAround)
      rt::refuse("it surrounds a text with over ", kMaxAround, " tokens");
  };
  if (is_step(step, "TemplateProcessing", {"single", "pair", "special_tokens"})) {
    Ids* side = &before;
    for (const Json& item : step.at("single")) {
      if (!item.contains("SpecialToken")) {
        if (std::exchange(side, &suffix_ids_) != &before)
          rt::refuse("its post-processor repeats the text, which is not supported");
        continue;
      }
      const std::string name = item.at("SpecialToken").at("id");
      for (const Json& id : step.at("special_tokens").at(name).at("ids"))
        side->push_back(id_of(id));
      check_count();
    }
  } else if (is_step(step, "BertProcessing", {"cls", "sep"}) ||
             is_step(step, "RobertaProcessing",
                     {"cls", "sep", "trim_offsets", "add_prefix_space"})) {
    before.push_back(id_of(step.at("cls").at(1)));
    suffix_ids_.push_back(id_of(step.at("sep").at(1)));
    check_count();
  } else if (!is_byte_level_step(step)) {
    rt::refuse("the post-processor ", step.at("type"), " is not supported");
  }
  prefix_ids_.insert(prefix_ids_.begin(), before.begin(), before.end());
}

Ids Tokenizer::encode(std::string_view text, bool is_first, WordCache* cache) const {
  return added_.encode(text, is_first, [&](std::string_view rest, bool begins, Ids& ids) {
    for (std::string& word : split_(std::string(rest), begins)) {
      if (cache == nullptr || word.size() > kMaxCachedBytes) {
        encode_word_(word, ids);
        continue;
      }
      auto known = cache->find(word);
      if (known == cache->end()) {
        if (cache->size() == kMaxCachedWords) cache->clear();
        Ids own;
        encode_word_(word, own);
        known = cache->emplace(std::move(word), std::move(own)).first;
      }
      ids.insert(ids.end(), known->second.begin(), known->second.end());
    }
  });
}

std::string Tokenizer::decode(const Ids& ids, bool is_first) const {
  Words tokens;
  for (const int64_t id : ids) {
    const auto found = tokens_.find(id);
    if (found != tokens_.end() && !added_.is_special(id)) tokens.push_back(found->second);
  }
  return decode_(std::move(tokens), is_first);
}

std::string Tokenizer::token(int64_t id) const {
  const auto found = tokens_.find(id);
  return found != tokens_.end() ? found->second : "";
}

}  // namespace rt::tokenizers

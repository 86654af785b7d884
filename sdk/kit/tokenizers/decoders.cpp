#include <charconv>

#include <runtime/kit/tokenizers/byte_level.hpp>

#include "pipeline.h"

namespace rt::tokenizers {
namespace {

using DecoderStep = std::function<void(Words& tokens, bool is_first)>;

std::string concatenated(const Words& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

void fuse(Words& tokens, bool /*is_first*/) {
  tokens = {concatenated(tokens)};
}

void put_spaces_between(Words& tokens, bool is_first) {
  for (size_t i = is_first ? 1 : 0; i < tokens.size(); ++i) tokens[i].insert(0, " ");
}

// An added token may have characters from outside the alphabet, and then stands for itself.
void decode_byte_level(Words& tokens, bool /*is_first*/) {
  for (std::string& token : tokens) token = from_byte_level(token).value_or(token);
  tokens = {to_valid_utf8(concatenated(tokens))};
}

std::optional<char> fallback_byte(std::string_view token) {
  uint8_t byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>') ||
      std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

// One invalid sequence turns every byte of its run into U+FFFD.
void decode_byte_fallback(Words& tokens, bool /*is_first*/) {
  Words decoded;
  for (auto token = tokens.begin(); token != tokens.end();) {
    std::string run;
    for (; token != tokens.end() && fallback_byte(*token); ++token) run += *fallback_byte(*token);
    if (run.empty()) {
      decoded.push_back(std::move(*token++));
    } else if (is_utf8(run)) {
      decoded.push_back(run);
    } else {
      decoded.insert(decoded.end(), run.size(), "\uFFFD");
    }
  }
  tokens = std::move(decoded);
}

DecoderStep replace_decoder(const Regex& regex, const std::string& by) {
  return [=](Words& tokens, bool /*is_first*/) {
    for (std::string& token : tokens) token = replace_matches(regex, token, by);
  };
}

DecoderStep metaspace_decoder(const Metaspace& settings) {
  return [=](Words& tokens, bool is_first) {
    bool drops = is_first && settings.prepend_scheme != "never";
    for (std::string& token : tokens)
      token = replace_all(token, settings.mark, std::exchange(drops, false) ? "" : " ");
  };
}

DecoderStep strip_decoder(const std::string& mark, size_t at_start, size_t at_end) {
  return [=](Words& tokens, bool is_first) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      const bool keeps_start = !is_first && &token == tokens.data();
      for (size_t i = 0; !keeps_start && i < at_start && rest.starts_with(mark); ++i)
        rest.remove_prefix(mark.size());
      for (size_t i = 0; i < at_end && rest.ends_with(mark); ++i) rest.remove_suffix(mark.size());
      token = std::string(rest);
    }
  };
}

// Removes the spaces that English does not write.
std::string cleaned_up(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're"})
    text = replace_all(text, spaced, spaced == " do not" ? " don't" : trim(spaced));
  return text;
}

DecoderStep word_piece_decoder(const std::string& prefix, bool cleans_up) {
  return [=](Words& tokens, bool is_first) {
    for (std::string& token : tokens) {
      if (!std::exchange(is_first, false))
        token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      if (cleans_up) token = cleaned_up(token);
    }
  };
}

DecoderStep suffix_decoder(const std::string& suffix) {
  if (suffix.empty()) rt::refuse("its BPEDecoder has an empty suffix, expected one such as </w>");
  return [=](Words& tokens, bool /*is_first*/) {
    for (std::string& token : tokens)
      token = replace_all(token, suffix, &token == &tokens.back() ? "" : " ");
  };
}

DecoderStep one_decoder(const Json& step) {
  if (is_byte_level_step(step)) return decode_byte_level;
  if (const auto settings = metaspace_of(step)) return metaspace_decoder(*settings);
  if (is_step(step, "ByteFallback")) return decode_byte_fallback;
  if (is_step(step, "Fuse")) return fuse;
  if (is_step(step, "Replace", {"pattern", "content"}))
    return replace_decoder(regex_of(step.at("pattern")), inserted(step, "content"));
  if (is_step(step, "Strip", {"content", "start", "stop"}))
    return strip_decoder(one_character(step, "content"), count_setting(step, "start"),
                         count_setting(step, "stop"));
  if (is_step(step, "WordPiece", {"prefix", "cleanup"}))
    return word_piece_decoder(step.at("prefix"), step.at("cleanup"));
  if (is_step(step, "BPEDecoder", {"suffix"})) return suffix_decoder(step.at("suffix"));
  rt::refuse("the decoder ", step.at("type"), " is not supported");
}

}  // namespace

Decoder decoder_of(const Json& step) {
  std::vector<DecoderStep> steps;
  if (step.is_null()) steps.emplace_back(put_spaces_between);
  for (const Json* one : steps_in(step, "decoders")) steps.push_back(one_decoder(*one));
  return [steps](Words tokens, bool is_first) {
    const size_t given = total_size(tokens) + tokens.size();
    for (const DecoderStep& decode : steps) {
      decode(tokens, is_first);
      check_growth(given, total_size(tokens));
    }
    return concatenated(tokens);
  };
}

}  // namespace rt::tokenizers

#include <runtime/kit/tokenizers/byte_level.hpp>

#include "charsmap.h"
#include "oniguruma.h"
#include "pipeline.h"

namespace rt::tokenizers {
namespace {

// Wraps a function that keeps the first character at the start.
template <typename Function>
Normalizer mapping(Function function) {
  return [function = std::move(function)](const std::string& text, bool& /*is_first*/) {
    return function(text);
  };
}

Normalizer chained(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](std::string text, bool& is_first) {
    const size_t given = text.size();
    for (const Normalizer& normalize : steps) {
      text = normalize(std::move(text), is_first);
      check_growth(given, text.size());
    }
    return text;
  };
}

Normalizer replacing(const Regex& regex, const std::string& by) {
  return [=](std::string_view text, bool& is_first) {
    std::string result;
    for_each_span(regex, text, [&](std::string_view span, bool is_match) {
      // The tokenizers library aligns a replacement with the last character that it replaces.
      if (is_match && !span.empty() && span.begin() == text.begin())
        is_first = is_first && !by.empty() && span == first_character(span);
      result += is_match ? by : span;
    });
    return result;
  };
}

Normalizer replacing_any_of(std::string_view listed, const std::string& by) {
  return replacing(Regex(rt::text("[", listed, "]")), by);
}

Normalizer stripping(bool strips_start, bool strips_end) {
  return [=](std::string_view text, bool& is_first) {
    const std::string_view rest = strips_start ? trim_start(text) : text;
    is_first = is_first && rest.size() == text.size();
    return std::string(strips_end ? trim_end(rest) : rest);
  };
}

Normalizer spacing_ideographs() {
  const Regex ideograph(R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
                        R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])");
  return mapping([=](std::string_view text) {
    std::string spaced;
    for_each_span(ideograph, text, [&](std::string_view span, bool is_match) {
      const char* gap = is_match ? " " : "";
      spaced.append(gap).append(span).append(gap);
    });
    return spaced;
  });
}

Normalizer bert_normalizer(const Json& step) {
  std::vector<Normalizer> steps;
  if (step.at("clean_text")) {
    steps.push_back(replacing(Regex(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}])"), ""));
    steps.push_back(replacing_any_of(kSpaceCharacters, " "));
  }
  if (step.at("handle_chinese_chars")) steps.push_back(spacing_ideographs());
  const bool lowers = step.at("lowercase");
  const Json strips_accents = step.value("strip_accents", Json());
  if (strips_accents.is_null() ? lowers : strips_accents.get<bool>())
    steps.insert(steps.end(), {mapping(nfd), replacing_any_of(R"(\p{Mn})", "")});
  if (lowers) steps.push_back(mapping(lower_case));
  return chained(std::move(steps));
}

Normalizer nmt_normalizer() {
  return chained(
      {replacing_any_of(R"(\x01-\x08\x0B\x0E-\x1F\x7F\x{8F}\x{9F})", ""),
       replacing_any_of(
           R"(\t\n\f\r\x{1680}\x{200B}-\x{200F}\x{2028}\x{2029}\x{2581}\x{FEFF}\x{FFFD})", " ")});
}

Normalizer one_normalizer(const Json& step) {
  if (is_step(step, "NFC")) return mapping(nfc);
  if (is_step(step, "NFKC")) return mapping(nfkc);
  if (is_step(step, "NFD")) return mapping(nfd);
  if (is_step(step, "NFKD")) return mapping(nfkd);
  if (is_step(step, "Lowercase")) return mapping(lower_case);
  if (is_step(step, "ByteLevel")) return mapping(to_byte_level);
  if (is_step(step, "StripAccents")) return replacing_any_of(R"(\p{M})", "");
  if (is_step(step, "Nmt")) return nmt_normalizer();
  if (is_step(step, "Strip", {"strip_left", "strip_right"}))
    return stripping(step.at("strip_left"), step.at("strip_right"));
  if (is_step(step, "Replace", {"pattern", "content"}))
    return replacing(regex_of(step.at("pattern")), inserted(step, "content"));
  if (is_step(step, "BertNormalizer",
              {"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"}))
    return bert_normalizer(step);
  if (is_step(step, "Prepend", {"prepend"})) {
    return mapping([start = inserted(step, "prepend")](const std::string& text) {
      return text.empty() ? text : start + text;
    });
  }
  if (is_step(step, "Precompiled", {"precompiled_charsmap"})) {
    const auto map = std::make_shared<Charsmap>(step.at("precompiled_charsmap"));
    return mapping([map](std::string_view text) { return map->normalize(text); });
  }
  rt::refuse("the normalizer ", step.at("type"), " is not supported");
}

}  // namespace

Normalizer normalizer_of(const Json& step) {
  std::vector<Normalizer> steps;
  for (const Json* one : steps_in(step, "normalizers")) steps.push_back(one_normalizer(*one));
  return chained(std::move(steps));
}

}  // namespace rt::tokenizers

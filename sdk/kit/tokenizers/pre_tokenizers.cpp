#include <algorithm>

#include <runtime/kit/tokenizers/byte_level.hpp>

#include "oniguruma.h"
#include "pipeline.h"

namespace rt::tokenizers {
namespace {

// Each step splits the words of the one before it.
Splitter nested(std::vector<Splitter> steps) {
  return [steps = std::move(steps)](const std::string& text, bool& is_first) {
    Words words(text.empty() ? 0 : 1, text);
    for (const Splitter& split : steps) {
      Words finer;
      for (const std::string& word : words) {
        bool is_later_first = false;
        std::ranges::move(split(word, &word == words.data() ? is_first : is_later_first),
                          std::back_inserter(finer));
      }
      words = std::move(finer);
      check_growth(text.size(), total_size(words));
    }
    return words;
  };
}

Splitter split_at(const Regex& regex, const std::string& behavior, bool invert = false) {
  const bool removes = behavior == "Removed", to_next = behavior == "MergedWithNext";
  const bool to_previous = behavior == "MergedWithPrevious", to_like = behavior == "Contiguous";
  if (!removes && !to_next && !to_previous && !to_like && behavior != "Isolated")
    rt::refuse("the split behavior ", behavior, " is not supported");
  return [=](const std::string& text, bool& is_first) {
    Words words;
    bool was_match = false, keeps_start = false;
    for_each_span(regex, text, [&](std::string_view span, bool is_found) {
      const bool is_match = is_found != invert;
      const bool joins = (to_next && was_match && !is_match) ||
                         (to_previous && is_match && !was_match) ||
                         (to_like && is_match == was_match);
      was_match = is_match;
      if (removes && is_match) return;
      keeps_start = keeps_start || (!span.empty() && span.data() == text.data());
      if (!joins || words.empty()) words.emplace_back();
      words.back() += span;
    });
    std::erase(words, "");
    is_first = is_first && keeps_start;
    return words;
  };
}

Splitter split_at_spaces() {
  return split_at(Regex(rt::text("[", kSpaceCharacters, "]+")), "Removed");
}

// ASCII's symbols, such as $ and +, count as punctuation.
Splitter split_at_punctuation(const std::string& behavior) {
  return split_at(Regex(R"([\p{P}!-/:-@\[-`{-~])"), behavior);
}

Splitter words_and_signs() {
  const std::string word = rt::text(kWordCharacters, kJoiners);
  return split_at(Regex(rt::text("[", word, "]+|[^", word, kSpaceCharacters, "]+")), "Removed",
                  /*invert=*/true);
}

Splitter byte_level_splitter(const Json& step) {
  const bool adds_space = step.value("add_prefix_space", true),
             splits = step.value("use_regex", true);
  const Splitter split = split_at(
      oniguruma_regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
      "Isolated");
  return [=](const std::string& given, bool& is_first) {
    const std::string text = adds_space && !given.starts_with(' ') ? " " + given : given;
    Words words = splits ? split(text, is_first) : Words{text};
    for (std::string& word : words) word = to_byte_level(word);
    return words;
  };
}

Splitter metaspace_splitter(const Metaspace& settings) {
  const Splitter split = split_at(regex_of({{"String", settings.mark}}), "MergedWithNext");
  return [=](const std::string& given, bool& is_first) {
    const auto& [mark, scheme, splits] = settings;
    std::string text = replace_all(given, " ", mark);
    if (!text.starts_with(mark) && (scheme == "always" || (scheme == "first" && is_first)))
      text.insert(0, mark);
    return splits ? split(text, is_first) : Words{text};
  };
}

Splitter one_splitter(const Json& step) {
  if (is_byte_level_step(step)) return byte_level_splitter(step);
  if (const auto settings = metaspace_of(step)) return metaspace_splitter(*settings);
  if (is_step(step, "Split", {"pattern", "behavior", "invert"}))
    return split_at(regex_of(step.at("pattern")), step.at("behavior"), step.value("invert", false));
  if (is_step(step, "Digits", {"individual_digits"}))
    return split_at(Regex(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
                    "Isolated");
  if (is_step(step, "Punctuation", {"behavior"}))
    return split_at_punctuation(step.value("behavior", "Isolated"));
  if (is_step(step, "CharDelimiterSplit", {"delimiter"}))
    return split_at(regex_of({{"String", one_character(step, "delimiter")}}), "Removed");
  if (is_step(step, "Whitespace")) return words_and_signs();
  if (is_step(step, "WhitespaceSplit")) return split_at_spaces();
  if (is_step(step, "BertPreTokenizer"))
    return nested({split_at_spaces(), split_at_punctuation("Isolated")});
  rt::refuse("the pre-tokenizer ", step.at("type"), " is not supported");
}

}  // namespace

Splitter splitter_of(const Json& step) {
  std::vector<Splitter> steps;
  for (const Json* one : steps_in(step, "pretokenizers")) steps.push_back(one_splitter(*one));
  return nested(std::move(steps));
}

}  // namespace rt::tokenizers

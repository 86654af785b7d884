#include "tokenizers/steps.h"

#include "tokenizers/bpe.h"

namespace tokenizers {
namespace {

Regex regex_of(const Json& pattern) {
  return Regex(pattern.contains("Regex") ? pattern.at("Regex").get<std::string>()
                                         : "\\Q" + pattern.at("String").get<std::string>() + "\\E");
}

// Visits the matches and what lies between them, in order.
void for_each_stretch(const Regex& regex, std::string_view text,
                      const std::function<void(std::string_view, bool is_match)>& visit) {
  const auto* end = text.begin();
  for (const std::string_view match : regex.matches(text)) {
    if (match.begin() > end) visit({end, match.begin()}, false);
    visit(match, true);
    end = match.end();
  }
  if (end < text.end()) visit({end, text.end()}, false);
}

Splitter split_at(const Regex& regex, const std::string& behavior, bool invert = false) {
  const bool removes = behavior == "Removed", to_next = behavior == "MergedWithNext";
  const bool to_previous = behavior == "MergedWithPrevious", to_like = behavior == "Contiguous";
  if (!removes && !to_next && !to_previous && !to_like && behavior != "Isolated")
    rt::refuse("the split behavior ", behavior, " is not supported");
  return [=](const std::string& text, bool /*is_first*/) {
    Words words;
    bool was_match = false;
    for_each_stretch(regex, text, [&](std::string_view stretch, bool is_found) {
      const bool is_match = is_found != invert;
      const bool joins = (to_next && was_match && !is_match) ||
                         (to_previous && is_match && !was_match) ||
                         (to_like && is_match && was_match);
      was_match = is_match;
      if (removes && is_match) return;
      if (!joins || words.empty()) words.emplace_back();
      words.back() += stretch;
    });
    return words;
  };
}

Splitter byte_level(const Json& step) {
  const bool adds_space = step.value("add_prefix_space", true),
             splits = step.value("use_regex", true);
  const Splitter split =
      split_at(Regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
               "Isolated");
  return [=](const std::string& given, bool is_first) {
    const std::string text = adds_space && !given.starts_with(' ') ? " " + given : given;
    Words words = splits ? split(text, is_first) : Words{text};
    for (std::string& word : words) {
      const std::vector<std::string> symbols = byte_symbols(word);
      word.clear();
      for (const std::string& symbol : symbols) word += symbol;
    }
    return words;
  };
}

Splitter metaspace(const Json& step) {
  const std::string mark = step.at("replacement");
  const std::string scheme =
      step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
  const bool splits = step.value("split", true);
  const Splitter split = split_at(regex_of({{"String", mark}}), "MergedWithNext");
  return [=](const std::string& given, bool is_first) {
    std::string text = replace_all(given, " ", mark);
    if (!text.starts_with(mark) && (scheme == "always" || (scheme == "first" && is_first)))
      text.insert(0, mark);
    return splits ? split(text, is_first) : Words{text};
  };
}

}  // namespace

Normalizer normalizer_of(const Json& step) {
  if (step.is_null()) return std::identity();
  const std::string type = step.at("type");
  if (type == "NFC") return nfc;
  if (type == "NFKC") return nfkc;
  if (type == "Lowercase") return lower_case;
  if (type == "Prepend") {
    return [start = step.at("prepend").get<std::string>()](const std::string& text) {
      return text.empty() ? text : start + text;
    };
  }
  if (type == "Replace") {
    return [regex = regex_of(step.at("pattern")),
            by = step.at("content").get<std::string>()](const std::string& text) {
      std::string result;
      for_each_stretch(regex, text, [&](std::string_view stretch, bool is_match) {
        result += is_match ? by : stretch;
      });
      return result;
    };
  }
  if (type != "Sequence") rt::refuse("the normalizer ", type, " is not supported");
  std::vector<Normalizer> steps;
  for (const Json& inner : step.at("normalizers")) steps.push_back(normalizer_of(inner));
  return [steps](std::string text) {
    for (const Normalizer& normalize : steps) text = normalize(std::move(text));
    return text;
  };
}

Splitter splitter_of(const Json& step) {
  if (step.is_null()) return [](const std::string& text, bool /*is_first*/) { return Words{text}; };
  const std::string type = step.at("type");
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split")
    return split_at(regex_of(step.at("pattern")), step.at("behavior"), step.value("invert", false));
  if (type == "Digits")
    return split_at(Regex(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
                    "Isolated");
  if (type == "WhitespaceSplit") return split_at(Regex(R"(\s+)"), "Removed");
  if (type != "Sequence") rt::refuse("the pre-tokenizer ", type, " is not supported");
  std::vector<Splitter> steps;
  for (const Json& inner : step.at("pretokenizers")) steps.push_back(splitter_of(inner));
  return [steps](const std::string& text, bool is_first) {
    Words words{text};
    for (const Splitter& split : steps) {
      Words finer;
      for (const std::string& word : words)
        std::ranges::move(split(word, is_first && finer.empty()), std::back_inserter(finer));
      words = std::move(finer);
    }
    return words;
  };
}

}  // namespace tokenizers

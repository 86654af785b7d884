#include <runtime/kit/tokenizers/bpe.hpp>
#include <runtime/kit/tokenizers/steps.hpp>

namespace rt::tokenizers {
namespace {

// Each step can multiply a text's length, so without limits a few steps could exhaust memory.
constexpr size_t kMaxSteps = 64, kMaxInsertedBytes = 64, kMaxGrowth = 64;

void check_growth(size_t before, size_t after) {
  if (after > kMaxGrowth * (before + 1))
    rt::refuse("the tokenizer's steps make a text over ", kMaxGrowth, " times as long");
}

std::string inserted(const Json& step, const char* key) {
  std::string text = step.at(key);
  if (text.size() > kMaxInsertedBytes)
    rt::refuse("a step's ", key, " has over ", kMaxInsertedBytes, " bytes");
  return text;
}

// Steps of other types are refused when they are built.
void check_step_keys(const Json& step) {
  const std::string type = step.at("type");
  const auto check = [&](Names types, Names keys) {
    if (is_among(type, types)) check_keys(step, "its step " + type, keys);
  };
  check({"NFC", "NFKC", "Lowercase", "WhitespaceSplit"}, {"type"});
  check({"Sequence"}, {"type", "normalizers", "pretokenizers"});
  check({"Prepend"}, {"type", "prepend"});
  check({"Replace"}, {"type", "pattern", "content"});
  check({"Split"}, {"type", "pattern", "behavior", "invert"});
  check({"Digits"}, {"type", "individual_digits"});
  check({"ByteLevel"}, {"type", "add_prefix_space", "use_regex", "trim_offsets"});
  check({"Metaspace"},
        {"type", "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"});
}

// Builds the steps, with each Sequence replaced by those under its `key`.
template <typename Step>
void add_steps(const Json& step, const char* key, Step (*build)(const Json&),
               std::vector<Step>& steps) {
  if (step.is_null()) return;
  check_step_keys(step);
  if (step.at("type") == "Sequence") {
    for (const Json& inner : step.at(key)) add_steps(inner, key, build, steps);
    return;
  }
  if (steps.size() == kMaxSteps) rt::refuse("it has over ", kMaxSteps, " ", key);
  steps.push_back(build(step));
}

Regex regex_of(const Json& pattern) {
  if (pattern.contains("Regex")) return Regex(pattern.at("Regex").get<std::string>());
  const std::string text = pattern.at("String");
  return Regex(R"(\Q)" + replace_all(text, R"(\E)", R"(\E\\E\Q)") + R"(\E)");
}

// Visits the matches and what lies between them, in order.
void for_each_span(const Regex& regex, std::string_view text,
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
    for_each_span(regex, text, [&](std::string_view stretch, bool is_found) {
      const bool is_match = is_found != invert;
      const bool joins = (to_next && was_match && !is_match) ||
                         (to_previous && is_match && !was_match) ||
                         (to_like && is_match == was_match);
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
  const std::string mark = inserted(step, "replacement");
  const std::string scheme =
      step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
  if (!is_among(scheme, {"always", "first", "never"}))
    rt::refuse("got the prepend_scheme ", scheme, ", expected always, first or never");
  const bool splits = step.value("split", true);
  const Splitter split = split_at(regex_of({{"String", mark}}), "MergedWithNext");
  return [=](const std::string& given, bool is_first) {
    std::string text = replace_all(given, " ", mark);
    if (!text.starts_with(mark) && (scheme == "always" || (scheme == "first" && is_first)))
      text.insert(0, mark);
    return splits ? split(text, is_first) : Words{text};
  };
}

Normalizer one_normalizer(const Json& step) {
  const std::string type = step.at("type");
  if (type == "NFC") return nfc;
  if (type == "NFKC") return nfkc;
  if (type == "Lowercase") return lower_case;
  if (type == "Prepend") {
    return [start = inserted(step, "prepend")](const std::string& text) {
      return text.empty() ? text : start + text;
    };
  }
  if (type == "Replace") {
    return [regex = regex_of(step.at("pattern")),
            by = inserted(step, "content")](const std::string& text) {
      std::string result;
      for_each_span(regex, text, [&](std::string_view stretch, bool is_match) {
        result += is_match ? by : stretch;
      });
      return result;
    };
  }
  rt::refuse("the normalizer ", type, " is not supported");
}

Splitter one_splitter(const Json& step) {
  const std::string type = step.at("type");
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split")
    return split_at(regex_of(step.at("pattern")), step.at("behavior"), step.value("invert", false));
  if (type == "Digits")
    return split_at(Regex(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
                    "Isolated");
  if (type == "WhitespaceSplit") return split_at(Regex(R"(\s+)"), "Removed");
  rt::refuse("the pre-tokenizer ", type, " is not supported");
}

}  // namespace

// transformers sets truncation and padding on each call, and the decoder does not affect ids.
const Json& model_of(const Json& file) {
  check_keys(file, "it",
             {"version", "added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor",
              "truncation", "padding", "decoder"});
  return file.at("model");
}

bool is_byte_level(const Json& file) {
  return file.value("pre_tokenizer", Json()).dump().find("\"ByteLevel\"") != std::string::npos;
}

void check_step_types(const Json& file, Names types) {
  const auto type_of = +[](const Json& step) { return step.at("type").get<std::string>(); };
  std::vector<std::string> found;
  add_steps(file.value("normalizer", Json()), "normalizers", type_of, found);
  add_steps(file.value("pre_tokenizer", Json()), "pretokenizers", type_of, found);
  for (const std::string& type : found) {
    if (!is_among(type, types)) rt::refuse("the step ", type, " is not supported");
  }
}

Normalizer normalizer_of(const Json& step) {
  std::vector<Normalizer> steps;
  add_steps(step, "normalizers", one_normalizer, steps);
  return [steps](std::string text) {
    const size_t given = text.size();
    for (const Normalizer& normalize : steps) {
      text = normalize(std::move(text));
      check_growth(given, text.size());
    }
    return text;
  };
}

Splitter splitter_of(const Json& step) {
  std::vector<Splitter> steps;
  add_steps(step, "pretokenizers", one_splitter, steps);
  return [steps](const std::string& text, bool is_first) {
    Words words{text};
    for (const Splitter& split : steps) {
      Words finer;
      for (const std::string& word : words)
        std::ranges::move(split(word, is_first && finer.empty()), std::back_inserter(finer));
      words = std::move(finer);
      size_t bytes = 0;
      for (const std::string& word : words) bytes += word.size();
      check_growth(text.size(), bytes);
    }
    return words;
  };
}

}  // namespace rt::tokenizers

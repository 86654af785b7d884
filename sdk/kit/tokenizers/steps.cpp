#include "oniguruma.h"
#include "pipeline.h"

namespace rt::tokenizers {
namespace {

// Each step can multiply a text's length, so without limits a few steps could exhaust memory.
constexpr size_t kMaxSteps = 64, kMaxGrowth = 64;

void add_steps(const Json& step, const char* key, std::vector<const Json*>& steps) {
  if (step.is_null()) return;
  if (step.at("type") == "Sequence") {
    check_keys(step, "its step Sequence", {"type", key});
    for (const Json& inner : step.at(key)) add_steps(inner, key, steps);
    return;
  }
  if (steps.size() == kMaxSteps) rt::refuse("it has over ", kMaxSteps, " ", key);
  steps.push_back(&step);
}

}  // namespace

std::vector<const Json*> steps_in(const Json& step, const char* key) {
  std::vector<const Json*> steps;
  add_steps(step, key, steps);
  return steps;
}

bool is_step(const Json& step, const char* type, Names keys) {
  if (step.at("type") != type) return false;
  Json settings = step;
  settings.erase("type");
  check_keys(settings, rt::text("its step ", type), keys);
  return true;
}

bool is_byte_level_step(const Json& step) {
  return is_step(step, "ByteLevel", {"add_prefix_space", "use_regex", "trim_offsets"});
}

void check_growth(size_t before, size_t after) {
  if (after > kMaxGrowth * (before + 1))
    rt::refuse("the tokenizer's steps make a text over ", kMaxGrowth, " times as long");
}

size_t total_size(const Words& words) {
  size_t bytes = 0;
  for (const std::string& word : words) bytes += word.size();
  return bytes;
}

std::string inserted(const Json& step, const char* key) {
  std::string text = step.at(key);
  if (text.size() > kMaxInsertedBytes)
    rt::refuse("a step's ", key, " has over ", kMaxInsertedBytes, " bytes");
  return text;
}

std::string one_character(const Json& step, const char* key) {
  std::string text = inserted(step, key);
  if (characters(text).size() != 1)
    rt::refuse("a step's ", key, " is ", step.at(key), ", expected one character");
  return text;
}

size_t count_setting(const Json& step, const char* key) {
  const Json& count = step.at(key);
  if (!count.is_number_integer() || count < 0)
    rt::refuse("got ", key, " = ", count, ", expected a whole number from 0");
  return count;
}

std::optional<Metaspace> metaspace_of(const Json& step) {
  if (!is_step(step, "Metaspace",
               {"replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"}))
    return std::nullopt;
  const std::string scheme =
      step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
  if (!is_among(scheme, {"always", "first", "never"}))
    rt::refuse("got the prepend_scheme ", scheme, ", expected always, first or never");
  return Metaspace{one_character(step, "replacement"), scheme, step.value("split", true)};
}

Regex regex_of(const Json& pattern) {
  if (pattern.contains("Regex")) return oniguruma_regex(pattern.at("Regex").get<std::string>());
  const std::string text = pattern.at("String");
  return Regex(R"(\Q)" + replace_all(text, R"(\E)", R"(\E\\E\Q)") + R"(\E)");
}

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

std::string replace_matches(const Regex& regex, std::string_view text, std::string_view by) {
  std::string result;
  for_each_span(regex, text,
                [&](std::string_view span, bool is_match) { result += is_match ? by : span; });
  return result;
}

// transformers sets truncation and padding on each call.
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
  for (const auto& [part, key] :
       {std::pair("normalizer", "normalizers"), {"pre_tokenizer", "pretokenizers"}}) {
    const Json outer = file.value(part, Json());
    for (const Json* step : steps_in(outer, key)) {
      const std::string type = step->at("type");
      if (!is_among(type, types)) rt::refuse("the step ", type, " is not supported");
    }
  }
}

}  // namespace rt::tokenizers

#include "forms.h"

namespace rt::chat {
namespace {

Data turn_of(const char* role, const std::string& text) {
  return {{"role", role}, {"content", text}};
}

// A prompt or a completion is a list of turns, or the text of one.
Data turns_in(const Data& value, const char* role, const char* what) {
  if (value.is_array()) return value;
  if (!value.is_string())
    rt::refuse(what, " is ", excerpt(value), ", expected a string or a list of turns");
  return Data::array({turn_of(role, value)});
}

Data from_prompt(const Data& stored) {
  refuse_any(stored, {"history"});
  Data turns = turns_in(stored.at("prompt"), "user", "its prompt");
  // As in TRL, answers within the prompt are only context.
  for (Data& turn : turns) {
    if (turn.is_object()) turn["train"] = false;
  }
  if (const Data* completion = value_of(stored, {"completion"})) {
    for (const Data& turn : turns_in(*completion, "assistant", "its completion"))
      turns.push_back(turn);
  }
  return turns;
}

// As in LLaMA-Factory, the input follows the instruction on a new line, and the history is trained
// on.
Data from_alpaca(const Data& stored) {
  Data turns = Data::array();
  if (const Data* history = filled(stored, {"history"})) {
    for (const Data& pair : *history) {
      if (!history->is_array() || !pair.is_array() || pair.size() != 2)
        rt::refuse("its history has ", excerpt(pair),
                   ", expected a list of [question, answer] pairs");
      turns.push_back(turn_of("user", text_in(&pair[0], "a question of its history")));
      turns.push_back(turn_of("assistant", text_in(&pair[1], "an answer of its history")));
    }
  }
  std::string question = text_in(&stored.at("instruction"), "its instruction");
  if (const Data* input = filled(stored, {"input"}))
    question += (question.empty() ? "" : "\n") + text_in(input, "its input");
  // Dolly's layout differs only in its names, and without its context a question may make no sense.
  if (filled(stored, {"context"}) != nullptr)
    rt::refuse("it has \"context\"; rename it to \"input\", or remove it");
  turns.push_back(turn_of("user", question));
  if (const Data* output = value_of(stored, {"output"}))
    turns.push_back(turn_of("assistant", text_in(output, "its output")));
  return turns;
}

}  // namespace

Data turns_from_fields(const Data& stored) {
  const auto has = [&](const char* key) { return value_of(stored, {key}) != nullptr; };
  const auto is_filled = [&](const char* key) { return filled(stored, {key}) != nullptr; };
  if (is_filled("completion") && is_filled("output") && has("prompt") && has("instruction"))
    rt::refuse("it has both a \"completion\" and Alpaca's \"output\"; keep one");
  // Copies of Alpaca often add the formatted question as "prompt".
  if (has("prompt") && (is_filled("completion") || !has("instruction"))) return from_prompt(stored);
  if (has("instruction")) return from_alpaca(stored);
  rt::refuse("expected a list of turns under \"conversations\" or \"messages\", or \"prompt\" and ",
             "\"completion\", or \"instruction\" and \"output\"");
}

}  // namespace rt::chat

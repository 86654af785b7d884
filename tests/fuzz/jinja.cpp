// A chat template, probed and used as a dataset would. Every byte is a token.
#include <runtime/kit/chat/formatter.hpp>
#include <runtime/kit/chat/record.hpp>

#include "plugin_host.h"

namespace {

using rt::tokenizers::Json;

rt::tokenizers::Tokenizer byte_tokenizer() {
  Json file = Json::parse(R"({"model": {"merges": []},
      "pre_tokenizer": {"type": "ByteLevel", "use_regex": false}})");
  Json& vocabulary = file["model"]["vocab"];
  int64_t id = 0;
  for (const char* token : {"<image>", "<s>", "</s>", "<|im_end|>", "<|eot_id|>"})
    file["added_tokens"].push_back({{"id", id++}, {"content", token}, {"special", true}});
  for (int byte = 0; byte < 256; ++byte)
    vocabulary[rt::tokenizers::byte_symbols(std::string(1, static_cast<char>(byte)))[0]] = id++;
  return rt::tokenizers::Tokenizer(file);
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  static const rt::tokenizers::Tokenizer tokenizer = byte_tokenizer();
  static const Json variables = Json::parse(R"({"bos_token": "<s>", "eos_token": "</s>",
      "add_generation_prompt": true, "tools": null, "messages": [
        {"role": "system", "content": " naïve 猫\n"},
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]},
        {"role": "assistant", "content": "é"}]})");
  const std::string source = rt::tokenizers::to_valid_utf8(input);
  std::optional<rt::jinja::Template> parsed;
  if (!accepts<rt::Error>("", [&] { parsed.emplace(source); })) return;
  accepts<rt::Error>("", [&] {
    require(rt::tokenizers::is_utf8(parsed->render(variables)), "the text is UTF-8");
  });

  const rt::chat::Settings settings{
      .tokenizer_path = "model/tokenizer.json",
      .chat_template = source,
      .template_origin = "model/chat_template.jinja",
      .named_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
      .images = {.fit = input.size() % 2 == 0 ? "none" : "crop", .token_id = 0}};
  std::optional<rt::chat::Formatter> chat;
  if (!accepts<rt::Error>("model/", [&] { chat.emplace(settings, tokenizer); })) return;
  static const rt::chat::Data record = rt::chat::Data::parse(R"({"messages": [
      {"role": "user", "content": " é</s>"}, {"role": "assistant", "content": "<think>猫</think>"},
      {"role": "user", "content": ""}, {"role": "assistant", "content": "A", "thinking": "Hm"},
      {"role": "function_call", "content": {"name": "f", "arguments": {"a": 1.5}}},
      {"role": "tool", "content": "R"}, {"role": "assistant", "content": "B"}]})");
  rt::chat::Conversation talk = rt::chat::parse_record(record, {}).conversation;
  talk.may_drop_reasoning = true;
  for (; !talk.turns.empty(); talk.turns.pop_back()) {
    accepts<rt::Error>("", [&] {
      const rt::chat::Encoded encoded = chat->encode(talk);
      require(encoded.ids.size() == encoded.is_answer.size(), "each token has a label");
    });
  }
}

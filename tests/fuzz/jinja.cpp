// A chat template, probed and used as a dataset would. Every byte is a token.
#include "plugin_host.h"
#include "vlm_inputs/chat.h"

namespace {

using tokenizers::Json;

tokenizers::Tokenizer byte_tokenizer() {
  Json file = Json::parse(R"({"model": {"merges": []},
      "pre_tokenizer": {"type": "ByteLevel", "use_regex": false}})");
  Json& vocabulary = file["model"]["vocab"];
  int64_t id = 0;
  for (const char* token : {"<image>", "<s>", "</s>", "<|im_end|>", "<|eot_id|>"})
    file["added_tokens"].push_back({{"id", id++}, {"content", token}, {"special", true}});
  for (int byte = 0; byte < 256; ++byte)
    vocabulary[tokenizers::byte_symbols(std::string(1, static_cast<char>(byte)))[0]] = id++;
  return tokenizers::Tokenizer(file);
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  static const tokenizers::Tokenizer tokenizer = byte_tokenizer();
  static const Json variables = Json::parse(R"({"bos_token": "<s>", "eos_token": "</s>",
      "add_generation_prompt": true, "tools": null, "messages": [
        {"role": "system", "content": " naïve 猫\n"},
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]},
        {"role": "assistant", "content": "é"}]})");
  const std::string source = tokenizers::mended(input);
  std::optional<jinja::Template> parsed;
  if (!accepts<rt::Error>("", [&] { parsed.emplace(source); })) return;
  accepts<rt::Error>(
      "", [&] { require(tokenizers::is_utf8(parsed->render(variables)), "the text is UTF-8"); });

  const vlm_inputs::Settings settings{
      .tokenizer_path = "model/tokenizer.json",
      .chat_template = source,
      .template_origin = "model/chat_template.jinja",
      .named_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
      .images = {.fit = input.size() % 2 == 0 ? "none" : "crop", .token_id = 0}};
  accepts<rt::Error>("model/", [&] { const vlm_inputs::Chat chat(settings, tokenizer); });
}

// The chat formats that model.chat_format names.
#include <runtime/kit/chat/formatter.hpp>

namespace rt::chat {

const std::map<std::string, std::string>& built_in_templates() {
  static const std::map<std::string, std::string> templates{
      {"chatml",
       R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %})"
       R"({{ '<|im_start|>assistant\n' if add_generation_prompt }})"},
      {"llama3",
       R"({{ bos_token }}{% for m in messages %}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }}{% endfor %})"
       R"({{ '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }})"},
      {"mistral",
       R"({{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}{% else %})"
       R"({{ '[INST]' if loop.first or loop.previtem.role != 'system' }}{{ m.content + ('\n\n' if m.role == 'system' else '[/INST]') }})"
       R"({% endif %}{% endfor %})"},
      {"vicuna",
       R"({% if messages[0].role != 'system' %}A chat between a curious user and an artificial intelligence assistant. )"
       R"(The assistant gives helpful, detailed, and polite answers to the user's questions. {% endif %})"
       R"({% for m in messages %}{% if m.role == 'assistant' %}{{ 'ASSISTANT: ' + m.content + eos_token }})"
       R"({% else %}{{ 'USER: ' if m.role == 'user' }}{{ m.content + ' ' }}{% endif %}{% endfor %})"
       R"({{ 'ASSISTANT:' if add_generation_prompt }})"},
      {"raw",
       R"({% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %})"},
      {"plain",
       R"({% for m in messages %}{% for part in m.content %}{% if part.type == 'image' %}{{ image_token }})"
       R"({% elif m.role == 'assistant' %}{{ part.text + '\n' }}{% endif %}{% endfor %}{% endfor %})"},
  };
  return templates;
}

}  // namespace rt::chat

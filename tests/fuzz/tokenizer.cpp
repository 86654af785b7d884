// tokenizer.json, as a language model's, CLIP's and T5's, and T5's spiece.model.
#include <runtime/kit/captions.hpp>
#include <runtime/kit/tokenizers.hpp>

#include "harness.h"

namespace {

constexpr std::string_view kText = "ab  a's <s> 12 é猫\n\uFB01 <t> abab</s>";

void check_ids(const rt::tokenizers::Ids& ids) {
  for (const int64_t id : ids) fuzz::require(0 <= id && id <= INT32_MAX, "ids are in range");
}

void use(const rt::tokenizers::Json& file) {
  const rt::tokenizers::Tokenizer tokenizer(file);
  rt::tokenizers::Ids ids = tokenizer.prefix_ids();
  for (const auto& [text, id] : tokenizer.added().split_at_special(kText)) {
    std::ranges::copy(id ? rt::tokenizers::Ids{*id} : tokenizer.encode(text, ids.empty()),
                      std::back_inserter(ids));
  }
  check_ids(ids);
  fuzz::require(rt::tokenizers::is_utf8(tokenizer.decode(ids)), "decoded text is UTF-8");
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  if (input.starts_with('\x0A')) {  // the tag of SentencePiece's first piece
    file_with("original/spiece.model", input);
    accepts<rt::Error>("original",
                       [] { check_ids(rt::tokenizers::open_t5("original")(kText, 16)); });
    return;
  }
  const rt::files::Path path = file_with("model/tokenizer.json", input);
  // Parsing is most of the time, so an input goes to only one of the three.
  accepts<rt::Error>("model", [&] {
    if (input.find("<pad>") != std::string_view::npos) {
      check_ids(rt::tokenizers::open_t5("model")(kText, 16));
    } else if (input.find("<|startoftext|>") != std::string_view::npos) {
      check_ids(rt::tokenizers::open_clip("model")(kText, 16));
    } else {
      rt::tokenizers::with_json(path, use);
    }
  });
}

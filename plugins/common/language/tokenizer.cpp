#include "language/tokenizer.h"

#include <runtime/kit/chat.hpp>

namespace language {
namespace {

using keys::Json;
using rt::files::Path;

// Any tokenizer of transformers has at least one of these.
constexpr std::array kTokenizerFiles{
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json",
    "vocab.txt",      "spiece.model",          "tekken.json",     "sentencepiece.bpe.model"};

// This builds the tokenizer, to find which token ends an answer in the chat template.
void export_files(Model& model, const TokenizerFiles& tokenizer, std::string chat_template,
                  const std::optional<ProcessorNeeds>& needs) {
  std::set<int64_t> end_ids;
  try {
    const rt::chat::Processor processor(model.blueprint);
    end_ids = processor.formatter.end_ids();
    for (const int64_t id : end_ids)
      model.add_property(rt::text("output.end_token.", id).c_str(), processor.tokenizer.token(id));
    if (needs && !processor.formatter.takes_parts())
      chat_template.insert(0, rt::text(needs->prelude, kPreludeEnd));
  } catch (const rt::Error& error) {
    // Tokenized data needs no chat template, and a dataset that needs one reports this error
    // itself.
    if (!chat_template.empty())
      rt::log("the chat template is exported as it is, and not run: ", error.what());
  }
  tokenizer.add_to_export(model, end_ids, chat_template, needs);
}

}  // namespace

std::optional<Path> tokenizer_folder(const rt::Options& options) {
  if (const auto named = options.find<std::string>("tokenizer"))
    return std::filesystem::exists(*named) ? keys::folder_of(*named) : Path(*named);
  const auto weights = options.find<std::string>("from");
  if (!weights) return std::nullopt;
  const Path folder = keys::folder_of(*weights);
  const auto is_there = [&](const char* name) { return exists(folder / name); };
  return std::ranges::any_of(kTokenizerFiles, is_there) ? std::optional(folder) : std::nullopt;
}

void add_tokenizer(Model& model, const rt::Options& options,
                   const std::optional<keys::JsonConfig>& config,
                   const std::optional<BuiltTokenizer>& built) {
  rt::chat::Settings settings;
  if (const auto tokenizer = find_tokenizer({options, config}, built))
    publish_tokenizer(model, *tokenizer, settings);
}

std::optional<TokenizerFiles> find_tokenizer(const TokenizerSource& source,
                                             const std::optional<BuiltTokenizer>& built) {
  const std::optional<Path> folder = tokenizer_folder(source.options);
  const bool is_named = source.options.has("tokenizer");
  if (!folder || !(is_named || built || exists(*folder / "tokenizer.json"))) return std::nullopt;
  return TokenizerFiles(source, is_named ? "tokenizer" : "from", *folder, built);
}

void publish_tokenizer(Model& model, const TokenizerFiles& tokenizer, rt::chat::Settings& settings,
                       const std::optional<ProcessorNeeds>& processor) {
  tokenizer.describe(settings);
  const std::string tokens = tokenizer.text();
  model.add_property(rt::chat::kTokenizerProperty, tokens);
  model.add_export_file("tokenizer.json", tokens);
  model.add_property(rt::chat::kSettingsProperty,
                     Json(settings).dump(-1, ' ', false, Json::error_handler_t::replace));
  // Sampling and preparing export nothing.
  if (model.task().empty()) export_files(model, tokenizer, settings.chat_template, processor);
}

}  // namespace language

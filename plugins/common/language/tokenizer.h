// Finds a model's tokenizer, publishes it to datasets as properties, and adds it to the export.
#pragma once

#include "language/model.h"
#include "language/tokenizer_files.h"

namespace language {

// Returns the folder of model.tokenizer, or else that of model.from if it has any kind of
// tokenizer.
std::optional<std::filesystem::path> tokenizer_folder(const rt::Options& options);

// Does all that a text-only model needs, and nothing if it has no tokenizer. `config` is the
// config.json of model.from.
void add_tokenizer(Model& model, const rt::Options& options,
                   const std::optional<keys::JsonConfig>& config,
                   const std::optional<BuiltTokenizer>& built = std::nullopt);

// A model with a processor takes these two steps itself, and adds its tokens between them.
// `settings` comes with what the processor does, and gains the tokenizer's part.
std::optional<TokenizerFiles> find_tokenizer(const TokenizerSource& source,
                                             const std::optional<BuiltTokenizer>& built = {});
void publish_tokenizer(Model& model, const TokenizerFiles& tokenizer, rt::chat::Settings& settings,
                       const std::optional<ProcessorNeeds>& processor = std::nullopt);

}  // namespace language

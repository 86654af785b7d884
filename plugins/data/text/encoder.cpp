#include "encoder.h"

#include <algorithm>

#include <runtime/kit/chat.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/files/json_depth.hpp>

namespace text {
namespace {

using rt::tokenizers::Ids;
using rt::tokenizers::Json;

// Raise this when the same files and settings give other samples.
constexpr int kFormat = 1;
constexpr int64_t kUsualLength = 2048;

int64_t end_id_of(const rt::Options& options, const rt::chat::Settings& settings,
                  const rt::tokenizers::Tokenizer& tokenizer) {
  std::optional<std::string> token = options.find<std::string>("end_token");
  if (!token && settings.named_tokens.contains("eos_token"))
    token = settings.named_tokens.at("eos_token");
  // GPT-2's files leave its end token to transformers' code.
  if (!token && tokenizer.find_special("<|endoftext|>")) token = "<|endoftext|>";
  if (!token)
    options.refuse("end_token", "missing, and the tokenizer's files name no eos_token; set it");
  if (const std::optional<int64_t> id = tokenizer.find_special(*token)) return *id;
  options.refuse("end_token", Json(*token), " is no special token of ", settings.tokenizer_path,
                 "; name one of its added_tokens");
}

// Tokenizers treat the start of a text specially, as by adding a space. So a later piece of a
// document is encoded after a letter, whose ids are then dropped.
Ids encode_continuation(const rt::tokenizers::Tokenizer& tokenizer, const std::string& text,
                        rt::tokenizers::WordCache& cache) {
  const Ids letter = tokenizer.encode("a", /*is_first=*/true);
  Ids ids = tokenizer.encode('a' + text, /*is_first=*/true, &cache);
  if (std::ranges::mismatch(letter, ids).in1 != letter.end())
    return tokenizer.encode(text, /*is_first=*/false, &cache);
  ids.erase(ids.begin(), ids.begin() + std::ssize(letter));
  return ids;
}

}  // namespace

int64_t max_length_of(const rt::Options& options, const rt::Blueprint& model) {
  const auto context = model.property("input_ids.max_length");
  return options.find<int64_t>("max_length")
      .value_or(context ? std::min<int64_t>(std::stoll(*context), kUsualLength) : kUsualLength);
}

Encoder::Encoder(const rt::Options& options, const rt::Blueprint& model, const Sources& sources)
    : column_(sources.column), max_length_(max_length_of(options, model)) {
  const rt_field* ids = model.field("input_ids");
  if (ids == nullptr || model.field("labels") == nullptr)
    options.refuse("plugin", "text needs a language model, which takes input_ids and labels");
  vocabulary_size_ = ids->limit > 0 ? std::min<int64_t>(ids->limit, INT32_MAX) : INT32_MAX;
  if (const auto published = model.property(rt::chat::kSettingsProperty)) {
    const auto settings = Json::parse(*published).get<rt::chat::Settings>();
    end_id_ = end_id_of(options, settings, tokenizer_.emplace(tokenizer_of(model, settings)));
  } else if (options.has("end_token") ||
             std::ranges::count(sources.formats, Format::kMegatron) < std::ssize(sources.formats)) {
    options.refuse("plugin",
                   "text needs a language model with a tokenizer.json; name its folder in "
                   "model.from or model.tokenizer");
  }
  hash_ = rt::files::Hash(kFormat)
              .add(model.property(rt::chat::kTokenizerProperty).value_or(""))
              .add(rt::text(max_length_, " ", end_id_.value_or(-1), " ", vocabulary_size_))
              .add(column_)
              .add(sources.separator)
              .value();
}

// An exact match of the key wins over a case-insensitive one.
std::string Encoder::text_in(std::string_view line) const {
  rt::files::JsonDepth nesting;
  if (!std::ranges::all_of(line, [&](char byte) { return nesting.accepts(byte); }))
    nesting.refuse("it");
  Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object())
    rt::refuse("expected one JSON object on each line, in UTF-8; correct or remove the line");
  auto field = record.find(column_);
  std::string keys;
  for (auto item = record.begin(); field == record.end() && item != record.end(); ++item) {
    if (rt::files::lower_case(item.key()) == rt::files::lower_case(column_)) field = item;
    if (keys.size() < 300) keys += (keys.empty() ? "" : ", ") + item.key().substr(0, 100);
  }
  if (field == record.end())
    rt::refuse("it has no \"", column_, "\". Its keys are: ", keys,
               ". Choose one with data.column");
  if (!field->is_string())
    rt::refuse("its \"", field.key(), "\" is of the type ", field->type_name(),
               ", expected a string");
  return std::move(field->get_ref<std::string&>());
}

Ids Encoder::tokenize(const Document& document, Format format,
                      rt::tokenizers::WordCache& cache) const {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = format == Format::kJsonLines ? text_in(document.bytes) : document.bytes;
  if (document.starts && text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (!rt::tokenizers::is_utf8(text)) rt::refuse("it is not UTF-8 text; save it as UTF-8");
  if (document.starts && document.ends && rt::tokenizers::trim_start(text).empty()) return {};
  Ids ids = document.starts ? tokenizer_->encode(text, /*is_first=*/true, &cache)
                            : encode_continuation(*tokenizer_, text, cache);
  if (document.starts)
    ids.insert(ids.begin(), tokenizer_->prefix_ids().begin(), tokenizer_->prefix_ids().end());
  if (document.ends) ids.push_back(*end_id_);
  return ids;
}

// Megatron ends its documents only under --append-eod, and perhaps with another special token.
Ids Encoder::with_end(Ids ids) const {
  if (tokenizer_ && !ids.empty() && !tokenizer_->added().is_special(ids.back()))
    ids.push_back(*end_id_);
  return ids;
}

std::vector<Piece> Encoder::encode(const Batch& batch) const {
  rt::tokenizers::WordCache cache;
  std::vector<Piece> pieces;
  for (const Document& document : batch.documents) {
    try {
      if (!document.damage.empty()) rt::refuse(document.damage);
      const Ids ids = batch.format == Format::kMegatron ? with_end(document.ids)
                                                        : tokenize(document, batch.format, cache);
      const auto unknown =
          std::ranges::find_if(ids, [&](int64_t id) { return id < 0 || id >= vocabulary_size_; });
      if (unknown != ids.end()) {
        rt::refuse("it has the token id ", *unknown, ", but the model has only ", vocabulary_size_,
                   " tokens; use the tokenizer that fits the model");
      }
      for (auto first = ids.begin(); first != ids.end();) {
        const auto end = first + std::min(max_length_, ids.end() - first);
        pieces.push_back({{first, end}});
        first = end;
      }
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      pieces.push_back({{},
                        rt::text(batch.path.string(), ": ", batch.unit, " ", document.place, ": ",
                                 error.what())});
    }
  }
  return pieces;
}

}  // namespace text

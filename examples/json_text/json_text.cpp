// A dataset of plain text for a causal language model, built on the SDK's kit. It reads JSON lines
// such as {"text": "..."}, tokenizes them once, and caches the token ids on disk.
#include <algorithm>
#include <cstring>

#include <runtime/dataset.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/tokenizers.hpp>

namespace {

using nlohmann::json;
using rt::Option;
using rt::tokenizers::Ids;

// Raise this whenever `tokenize` changes, so that cached token ids are rebuilt.
constexpr int kCacheVersion = 1;
constexpr int64_t kIdBytes = sizeof(int64_t);

// Stores one record per text: its token ids, followed by the end token.
void tokenize(const rt::Options& options, const std::string& tokenizer_json,
              const std::vector<rt::files::Path>& paths, const rt::records::Store::Add& add) {
  const rt::tokenizers::Tokenizer tokenizer(json::parse(tokenizer_json));
  const auto end_token = options.get<std::string>("end_token");
  const std::optional<int64_t> end_id = tokenizer.find_special(end_token);
  if (!end_id)
    options.refuse("end_token", "got ", end_token, ", expected a special token of the tokenizer");

  for (const rt::files::Path& path : paths) {
    // for_each_json adds the file name and the line number to any error.
    rt::records::for_each_json(path, [&](const json& record, int64_t /*line*/) {
      if (!record.contains("text") || !record["text"].is_string())
        rt::refuse("expected a string under \"text\"");
      Ids ids = tokenizer.prefix_ids();
      std::ranges::copy(tokenizer.encode(record["text"].get<std::string>(), /*is_first=*/true),
                        std::back_inserter(ids));
      ids.push_back(*end_id);
      add({reinterpret_cast<const char*>(ids.data()), ids.size() * kIdBytes});
    });
  }
}

rt::records::Store open_store(const rt::Options& options, const rt::Blueprint& model) {
  // The vlm model publishes its tokenizer as a property.
  const std::optional<std::string> tokenizer_json = model.property("tokenizer.json");
  if (!tokenizer_json)
    options.refuse("plugin", "json_text needs a model with a tokenizer; set model.tokenizer");

  const std::vector<rt::files::Path> paths = rt::files::find(options, {".jsonl", ".json"});
  // The cache is rebuilt when the files or these settings change.
  const std::string settings =
      rt::text(kCacheVersion, " ", rt::files::Hash().add(*tokenizer_json).value(), " ",
               options.get<std::string>("end_token"));
  return {options, "json_text", settings, paths,
          [&](const auto& add) { tokenize(options, *tokenizer_json, paths, add); }};
}

class JsonText {
 public:
  static constexpr const char* name = "json_text";
  static constexpr const char* summary = "Plain text from JSON lines, for a causal language model";

  static std::vector<Option> options() {
    return {
        rt::files::path_option(),
        Option::string("end_token", "The special token that is appended to each text").required(),
        Option::integer("max_length", "Longer texts are truncated to this many tokens")
            .defaults_to("1024")
            .at_least(2),
        rt::records::cache_option(),
    };
  }

  JsonText(const rt::Options& options, const rt::Blueprint& model)
      : max_length_(options.get<int64_t>("max_length")), store_(open_store(options, model)) {}

  int64_t size() const { return store_.size(); }
  int64_t length(int64_t index) const {
    return std::min(store_.length(index) / kIdBytes, max_length_);
  }
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_.sources(); }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    Ids ids(length(index));
    const std::string bytes = store_.part(index, 0, std::ssize(ids) * kIdBytes);
    std::memcpy(ids.data(), bytes.data(), bytes.size());
    sample.set("input_ids", ids);
    sample.set("labels", ids);  // The model shifts the labels, as transformers' models do.
  }

 private:
  int64_t max_length_;
  rt::records::Store store_;
};

}  // namespace

RT_DATASET_PLUGIN(JsonText)

#include "config.h"

#include <runtime/kit/files.hpp>
#include <runtime/kit/files/json_depth.hpp>

#include "language/model.h"
#include "language/tokenizer.h"

namespace transformers {
namespace {

constexpr int64_t kMaxCodeBytes = 1 << 24;

std::filesystem::path folder_named(const rt::Options& options, const char* key) {
  const auto path = options.find<std::string>(key);
  if (!path)
    options.refuse("from", "missing; name a published model, or set model.config to start anew");
  if (!std::filesystem::exists(*path)) options.refuse(key, *path, " does not exist");
  if (key == std::string_view("config") && !std::filesystem::is_directory(*path) &&
      std::filesystem::path(*path).filename() != "config.json")
    options.refuse(key, "got ", *path, ", expected a config.json or its folder");
  const std::filesystem::path folder = keys::folder_of(*path);
  if (!exists(folder / "config.json") && exists(folder / "adapter_config.json"))
    options.refuse(key, *path,
                   " holds only adapters; export their run with --merge, and name that");
  return folder;
}

std::map<std::string, std::string> python_files(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const rt::files::Path& path : rt::files::in_folder(folder, {".py"}))
    files[path.filename()] = rt::files::read(path, kMaxCodeBytes);
  return files;
}

std::string hash_tokenizer(const rt::Options& options) {
  rt::files::Hash hash;
  const auto folder = language::tokenizer_folder(options);
  if (!folder || !is_directory(*folder)) return "";
  for (const rt::files::Path& file :
       rt::files::in_folder(*folder, {".json", ".txt", ".model", ".tiktoken", ".spm"})) {
    const std::string name = file.filename();
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (has("token") || has("vocab") || has("merges") || name.ends_with(".model"))
      hash.add(name).add_bytes_of(file);
  }
  return hexadecimal(hash);
}

// Unlike a JSON merge patch, this keeps nulls, which turn features off.
void override_keys(keys::Json& values, const keys::Json& overrides, const std::string& prefix,
                   std::vector<std::string>& new_keys) {
  for (const auto& [key, value] : overrides.items()) {
    if (!values.contains(key)) new_keys.push_back(prefix + key);
    if (value.is_object() && values[key].is_object()) {
      override_keys(values[key], value, prefix + key + ".", new_keys);
    } else {
      values[key] = value;
    }
  }
}

}  // namespace

std::vector<rt::Option> Config::options() {
  using rt::Option;
  std::vector<Option> all{
      Option::path("config",
                   "A folder with config.json, to train from scratch. Default: model.from")
          .or_hub_tokenizer(),
      Option::string("config_overrides",
                     "A JSON object of keys that replace those of config.json, such as "
                     "'{\"attention_dropout\": 0.1}'"),
      Option::boolean("trust_remote_code", "Let the tracer run the Python files beside config.json")
          .defaults_to("false"),
      Option::path("graph", "A graph file of this model, to use instead of tracing it")};
  std::ranges::copy(language::Model::options(), std::back_inserter(all));
  return all;
}

Config::Config(const rt::Options& options)
    : source(options),
      key(options.has("config") ? "config" : "from"),
      folder(folder_named(options, key)),
      stored(options, key, folder / "config.json"),
      trusts_code(options.get<bool>("trust_remote_code")),
      tokenizer_hash(hash_tokenizer(options)),
      values(stored.for_export()) {
  if (trusts_code) code = python_files(folder);
  if (options.find<std::string>("chat_format") == "plain")
    options.refuse("chat_format",
                   "plain keeps only images and answers; for text, use vicuna or raw");
  for (const char* own : {"system_prompt", "harmless_keys"}) values.erase(own);
  const auto text = options.find<std::string>("config_overrides");
  if (!text) return;
  const keys::Json overrides = keys::Json::parse(
      rt::files::check_json_depth(*text, "model.config_overrides"), nullptr, false);
  if (!overrides.is_object())
    options.refuse("config_overrides", "got ", *text,
                   R"(, expected a JSON object such as {"attention_dropout": 0.1})");
  override_keys(values, overrides, "", new_keys);
}

}  // namespace transformers

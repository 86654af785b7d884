// One table declares a model's config keys, reads them from [model] and config.json, and exports
// them.
#pragma once

#include <runtime/option.hpp>

#include <concepts>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <variant>

namespace keys {

using Json = nlohmann::json;

rt::Option size(const char* name, const char* help);
rt::Option probability(const char* name, const char* help);
// A model that calls JsonConfig::refuse_unknown must declare this option.
rt::Option harmless_keys();

// Returns the folder of published weights, given that folder or a file in it.
std::filesystem::path folder_of(const std::filesystem::path& source);

// A published JSON config. Its errors name the key of [model] that led to the file. It tracks which
// keys were looked up, so that a reader can finish by refusing the others.
class JsonConfig {
 public:
  JsonConfig(const rt::Options& options, const char* key, std::filesystem::path path);

  // Returns a config for the same file with other values, none of which counts as looked up.
  JsonConfig with(Json values) const;
  const Json& values() const { return values_; }

  // Returns null if the key is absent or null.
  const Json* find(const std::string& name) const;
  // Looks up the option's name without its prefix, and refuses a value that the option would
  // reject.
  const Json* find(const rt::Option& option, size_t prefix_length = 0) const;
  // Returns the object under `name`, or this whole config if there is none.
  JsonConfig inner(const std::string& name) const;
  // Returns the object under `name`, or else `absent`. Refuses a value that is not an object.
  JsonConfig part(const std::string& name, const Json& absent = Json::object()) const;
  // Refuses any other value for these keys. A list in `fixed` gives the allowed values.
  void expect(const Json& fixed) const;
  // Refuses a file that lacks the key, unless [model] sets `option` instead.
  void require(const std::string& name, const char* option = nullptr) const;
  // Returns the value of `name`, which identifies the architecture, and refuses an unsupported one.
  // A missing key defaults to `absent`, or is refused if `absent` is empty.
  std::string family(const std::string& name, const std::vector<std::string>& supported,
                     const std::string& absent = "") const;

  // Marks these space-separated keys as looked up.
  void ignore(std::string_view names) const;
  // Refuses each key that is not null, was not looked up, and is neither in `harmless` nor in
  // model.harmless_keys.
  void refuse_unknown(std::string_view harmless = "") const;
  // Returns the values that an export keeps, including the user's list of harmless keys.
  Json for_export() const;

  template <typename T>
  T get(const std::string& name, const T& absent) const {
    const Json* value = find(name);
    if constexpr (std::signed_integral<T> || std::same_as<T, std::vector<int64_t>>) {
      if (value != nullptr) check_integers(name, *value);
    }
    try {
      return value != nullptr ? value->get<T>() : absent;
    } catch (const Json::exception& error) {
      refuse(rt::text("has ", name, " = ", *value, ": ", error.what()));
    }
  }

  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  // The JSON library casts any number, so it would truncate 1.5 and overflow on 1e300.
  void check_integers(const std::string& name, const Json& numbers) const;

  std::set<std::string> declared_harmless() const;

  JsonConfig(const JsonConfig& file, Json values)
      : options_(file.options_), key_(file.key_), path_(file.path_), values_(std::move(values)) {}

  rt::Options options_;
  const char* key_;
  std::filesystem::path path_;
  Json values_;
  // Copies of a config share this set, since they represent the same object.
  std::shared_ptr<std::set<std::string>> seen_ = std::make_shared<std::set<std::string>>();
};

template <typename Config>
struct Table {
  struct Key {
    rt::Option option;
    std::variant<int64_t Config::*, double Config::*, bool Config::*, std::string Config::*,
                 std::vector<int64_t> Config::*>
        member;
  };

  std::vector<rt::Option> append_to(std::vector<rt::Option> options) const {
    for (const Key& key : keys) options.push_back(key.option);
    return options;
  }
  // Skips the keys that `overrides` sets, so that the user can correct the file's values.
  void read(const JsonConfig& stored, Config& config,
            const rt::Options* overrides = nullptr) const {
    for (const Key& key : keys) {
      stored.ignore(key.option.name + prefix.size());
      if (overrides != nullptr && overrides->has(key.option.name)) continue;
      if (const Json* value = stored.find(key.option, prefix.size()))
        std::visit([&](auto member) { value->get_to(config.*member); }, key.member);
    }
  }
  // Reads trusted values, such as a family's defaults.
  void read(const Json& values, Config& config) const {
    for (const Key& key : keys) {
      if (const auto value = values.find(key.option.name + prefix.size()); value != values.end())
        std::visit([&](auto member) { value->get_to(config.*member); }, key.member);
    }
  }
  void read(const rt::Options& options, Config& config) const {
    for (const Key& key : keys) {
      std::visit(
          [&]<typename T>(T Config::* member) {
            config.*member = options.find<T>(key.option.name).value_or(config.*member);
          },
          key.member);
    }
  }
  void write(const Config& config, Json& json) const {
    for (const Key& key : keys)
      std::visit([&](auto member) { json[key.option.name + prefix.size()] = config.*member; },
                 key.member);
  }

  std::vector<Key> keys;
  std::string_view prefix{};  // the options have it, and the file's keys do not
};

}  // namespace keys

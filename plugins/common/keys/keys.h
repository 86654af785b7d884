// One table declares a model's keys, reads them from [model] and config.json, and exports them.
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
// A model that calls Stored::refuse_unknown must declare this.
rt::Option harmless_keys();

// The folder of published weights, given that folder or a file in it.
std::filesystem::path folder_of(const std::filesystem::path& source);

// A published JSON file. Errors are laid at the key of [model] that led to it. It notes each
// key that is looked up, so that a reader can end by refusing those that it has not considered.
class JsonConfig {
 public:
  JsonConfig(const rt::Options& options, const char* key, std::filesystem::path path);

  // The same file, with these values in place of its own, and none of them looked up yet.
  JsonConfig with(Json values) const;
  const Json& values() const { return values_; }

  // Null if the key is absent or null.
  const Json* find(const std::string& name) const;
  // The same for the option's name without a prefix, refusing a value that it would not take.
  const Json* find(const rt::Option& option, size_t prefix_length = 0) const;
  // The object under `name`, or all of this if there is none.
  JsonConfig inner(const std::string& name) const;
  // The object under `name`, or `absent`. Refuses a value that is no object.
  JsonConfig part(const std::string& name, const Json& absent = Json::object()) const;
  // Refuses other values for these keys. A list gives a choice.
  void expect(const Json& fixed) const;
  // Refuses a file that lacks the key, unless [model] sets `option` in its place.
  void require(const std::string& name, const char* option = nullptr) const;
  // The value of `name`, which tells the kind of network. Nothing overrides an unsupported one.
  // `absent` stands in for a missing key, which is refused if that is empty.
  std::string family(const std::string& name, const std::vector<std::string>& supported,
                     const std::string& absent = "") const;

  // Counts these keys, which spaces separate, as looked up.
  void ignore(std::string_view names) const;
  // Refuses each key that is not null, was not looked up, and is neither in `harmless` nor in
  // model.harmless_keys.
  void refuse_unknown(std::string_view harmless = "") const;
  // The values that an export keeps. They include the user's list of this object's harmless keys.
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
  // The library would cast any number, and so cut off 1.5 and wrap 1e300.
  void check_integers(const std::string& name, const Json& numbers) const;

  std::set<std::string> declared_harmless() const;

  JsonConfig(const JsonConfig& file, Json values)
      : options_(file.options_), key_(file.key_), path_(file.path_), values_(std::move(values)) {}

  rt::Options options_;
  const char* key_;
  std::filesystem::path path_;
  Json values_;
  // Copies share it, since they stand for the same object.
  std::shared_ptr<std::set<std::string>> seen_ = std::make_shared<std::set<std::string>>();
};

template <typename Config>
struct Table {
  struct Key {
    rt::Option option;
    std::variant<int64_t Config::*, double Config::*, bool Config::*, std::string Config::*> member;
  };

  std::vector<rt::Option> append_to(std::vector<rt::Option> options) const {
    for (const Key& key : keys) options.push_back(key.option);
    return options;
  }
  // Passes over the keys that `overrides` sets, so that those may mend the file.
  void read(const JsonConfig& stored, Config& config,
            const rt::Options* overrides = nullptr) const {
    for (const Key& key : keys) {
      stored.ignore(key.option.name + prefix.size());
      if (overrides != nullptr && overrides->has(key.option.name)) continue;
      if (const Json* value = stored.find(key.option, prefix.size()))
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
  std::string_view prefix{};  // that the options have, and the file's keys do not
};

}  // namespace keys

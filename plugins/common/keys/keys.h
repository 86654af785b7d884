// One table declares a model's keys, reads them from [model] and config.json, and exports them.
#pragma once

#include <runtime/option.hpp>

#include <concepts>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <variant>

namespace keys {

using Json = nlohmann::json;

rt::Option size(const char* name, const char* help);
rt::Option probability(const char* name, const char* help);

// The folder of published weights, given that folder or a file in it.
std::filesystem::path folder_of(const std::filesystem::path& source);

// A published JSON file. Errors are laid at the key of [model] that led to it.
class Stored {
 public:
  Stored(const rt::Options& options, const char* key, std::filesystem::path path);

  // The same file, with these values in place of its own.
  Stored with(Json values) const;
  const Json& values() const { return values_; }

  // Null if the key is absent or null.
  const Json* find(const std::string& name) const;
  // The same for the option's name without a prefix, refusing a value that it would not take.
  const Json* find(const rt::Option& option, size_t prefix_length = 0) const;
  // The object under `name`, or all of this if there is none.
  Stored inner(const std::string& name) const;
  // Refuses other values for these keys. A list gives a choice.
  void expect(const Json& fixed) const;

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

  Stored(const Stored& file, Json values)
      : options_(file.options_), key_(file.key_), path_(file.path_), values_(std::move(values)) {}

  rt::Options options_;
  const char* key_;
  std::filesystem::path path_;
  Json values_;
};

template <typename Config>
struct Table {
  struct Key {
    rt::Option option;
    std::variant<int64_t Config::*, double Config::*, bool Config::*, std::string Config::*> member;
  };

  std::vector<rt::Option> after(std::vector<rt::Option> options) const {
    for (const Key& key : keys) options.push_back(key.option);
    return options;
  }
  // Passes over the keys that `overrides` sets, so that those may mend the file.
  void read(const Stored& stored, Config& config, const rt::Options* overrides = nullptr) const {
    for (const Key& key : keys) {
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

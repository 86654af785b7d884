// One section of the config, checked against the options declared for it.
#pragma once

#include <runtime/abi.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/handle.h"
#include "config/document.h"

namespace runtime {

using Declarations = std::vector<rt_option>;
bool declares(const Declarations& declarations, std::string_view key);

// Maps a key such as "optimizer.lr" to its value as TOML text.
using Settings = std::map<std::string, std::string>;

struct Difference {
  std::string key, first, second;  // "unset" on a side that lacks it
};
std::vector<Difference> differences(const Settings& first, const Settings& second);

// The value of an option with RT_OPTION_HUB_NAME that is not a local path: a URL, or a Hub name.
struct HubValue {
  std::string name;
  fs::path as_path;  // the value read as a path, which does not exist
  bool is_tokenizer;
};

class Section : public rt_options {
 public:
  Section() = default;
  Section(std::string name, Declarations declarations, const RawSection& raw);

  const std::string& name() const { return name_; }
  const Declarations& declarations() const { return declarations_; }

  // Returns null if the option is unset and has no default.
  const Value* value(const std::string& key) const;
  bool has(const std::string& key) const { return value(key) != nullptr; }

  template <typename T>
  std::optional<T> find(const std::string& key) const {
    return has(key) ? std::optional(value(key)->get<T>()) : std::nullopt;
  }
  template <typename T>
  const T& get(const std::string& key) const {
    if (!has(key)) refuse(key, "it must be set");
    return value(key)->get<T>();
  }
  template <typename T>
  std::vector<T> list(const std::string& key) const {
    std::vector<T> items;
    for (const Value& item : get<Value::List>(key)) items.push_back(item.get<T>());
    return items;
  }

  // Returns where the key was set, as in "exp.toml:12: train.steps".
  std::string locate(const std::string& key) const;
  // Returns whether the user set it in this section, as opposed to a default or an inherited value.
  bool is_given(const std::string& key) const;
  bool is_from_command_line(const std::string& key) const;
  void mark_inherited(const std::string& key) { inherited_.insert(key); }

  template <typename... Arguments>
  [[noreturn]] void refuse(const std::string& key, fmt::format_string<Arguments...> reason,
                           Arguments&&... arguments) const {
    runtime::refuse("{}: {}", locate(key),
                    fmt::format(reason, std::forward<Arguments>(arguments)...));
  }

  std::string to_toml(bool only_given = false) const;
  void add_to(Settings& settings) const;
  void replace(const std::string& key, Value value) {
    values_.at(key) = std::move(value);
    hub_values_.erase(key);
  }

  const std::map<std::string, HubValue>& hub_values() const { return hub_values_; }
  // Makes the key's value the path `copy`, while saved configs record `name`.
  void use_copy(const std::string& key, std::string name, const fs::path& copy);
  // Maps a path inside one of those copies to its pinned name. Any other path stays as it is.
  std::string portable_path(const std::string& path) const;

 private:
  void resolve_alternatives(std::map<std::string, Entry>& entries) const;
  void keep_hub_name(const rt_option& option, const Entry& entry);
  std::string written(const std::string& key) const;
  Value checked(const rt_option& option, const Entry& entry) const;
  Value checked_item(const rt_option& option, const Value& value, const fs::path& folder) const;

  std::string name_;
  std::string where_;
  Declarations declarations_;
  std::map<std::string, Value> values_;
  std::map<std::string, std::string> sources_;
  std::map<std::string, HubValue> hub_values_;
  std::set<std::string> inherited_;
};

// Returns the indices of the `names` that match `pattern`, which is a value of `key`. It is an
// error if none matches.
std::vector<size_t> matching(const Section& section, const std::string& key,
                             const std::string& pattern, const std::vector<std::string>& names,
                             const char* kind);

// Returns the value that an option has when it is not set. The option must declare a default.
Value default_of(const rt_option& option);

// Returns a text such as "a list of numbers, at least 0".
std::string describe_expected(const rt_option& option);

// Lists each option's name, type, default and help text.
std::string describe_options(const Declarations& declarations);

}  // namespace runtime

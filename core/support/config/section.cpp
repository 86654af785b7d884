#include "config/section.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/url.h"
#include "config/hub_name.h"

namespace runtime {
namespace {

bool has_flag(const rt_option& option, uint32_t flag) {
  return (option.flags & flag) != 0;
}

bool is_text(const rt_option& option) {
  return option.type == RT_OPTION_STRING || option.type == RT_OPTION_PATH;
}

bool in_range(const rt_option& option, double x) {
  return std::isfinite(x) && !(has_flag(option, RT_OPTION_AT_LEAST) && x < option.minimum) &&
         !(has_flag(option, RT_OPTION_ABOVE) && x <= option.minimum) &&
         !(has_flag(option, RT_OPTION_AT_MOST) && x > option.maximum) &&
         !(has_flag(option, RT_OPTION_BELOW) && x >= option.maximum);
}

// The shell strips quotes, so `dir=007` and `freeze=[a*,b*]` mean text where text is expected.
Value as_typed(const rt_option& option, const Entry& entry) {
  if (!entry.typed || !is_text(option) || has_flag(option, RT_OPTION_TABLE)) return entry.value;
  const std::string& text = *entry.typed;
  if (text.find_first_of("\"'") != std::string::npos && parse_value(text)) return entry.value;
  if (!has_flag(option, RT_OPTION_LIST) || !text.starts_with('[') || !text.ends_with(']')) {
    return {text};
  }
  Value::List items;
  for (std::string& item : split(text.substr(1, text.size() - 2), ',')) {
    items.push_back({std::move(item)});
  }
  return {std::move(items)};
}

}  // namespace

Section::Section(std::string name, Declarations declarations, const RawSection& raw)
    : name_(std::move(name)), where_(raw.origin.where), declarations_(std::move(declarations)) {
  std::vector<std::string> names;
  for (const rt_option& option : declarations_) names.emplace_back(option.name);
  std::map<std::string, Entry> entries = raw.entries;
  for (const auto& [key, entry] : entries) {
    sources_[key] = entry.origin.where;
    if (std::ranges::count(names, key) == 0) {
      refuse(key, "unknown key. Did you mean \"{}\"? [{}] takes: {}", nearest(key, names), name_,
             fmt::join(names, ", "));
    }
  }
  resolve_alternatives(entries);

  for (const rt_option& option : declarations_) {
    const bool replaced = option.alternative != nullptr && entries.contains(option.alternative);
    if (has_flag(option, RT_OPTION_HUB_NAME) &&
        (name_ != "model" || option.type != RT_OPTION_PATH ||
         has_flag(option, RT_OPTION_LIST | RT_OPTION_TABLE))) {
      fail("{}.{}: RT_OPTION_HUB_NAME is allowed only on a model's option that takes one path",
           name_, option.name);
    }
    if (const auto entry = entries.find(option.name); entry != entries.end()) {
      values_.emplace(option.name, checked(option, entry->second));
      keep_hub_name(option, entry->second);
    } else if (option.default_value != nullptr && !replaced) {
      const std::optional<Value> fallback = parse_value(option.default_value);
      if (!fallback) {
        fail("{}.{}: its declared default, {}, is not a TOML value", name_, option.name,
             option.default_value);
      }
      const Entry declared{*fallback, {"", fs::current_path()}};
      values_.emplace(option.name, checked(option, declared));
      keep_hub_name(option, declared);
    } else if (has_flag(option, RT_OPTION_REQUIRED) && !replaced) {
      refuse(option.name, "missing; set it to {} ({})", describe_expected(option), option.help);
    }
  }
}

void Section::resolve_alternatives(std::map<std::string, Entry>& entries) const {
  for (const rt_option& option : declarations_) {
    if (option.alternative == nullptr) continue;
    const auto own = entries.find(option.name), other = entries.find(option.alternative);
    if (own == entries.end() || other == entries.end()) continue;
    const int own_layer = own->second.origin.layer, other_layer = other->second.origin.layer;
    if (own_layer == other_layer) {
      refuse(option.name, "it is an alternative to {}, which is set too; remove one of them",
             option.alternative);
    }
    entries.erase(own_layer < other_layer ? own : other);
  }
}

void Section::keep_hub_name(const rt_option& option, const Entry& entry) {
  if (!has_flag(option, RT_OPTION_HUB_NAME)) return;
  const auto text = as_typed(option, entry).get<std::string>();
  if (!is_url(text) && !hub::is_hub_name(text, entry.origin.folder)) return;
  hub_values_[option.name] = {text, get<std::string>(option.name),
                              has_flag(option, RT_OPTION_HUB_TOKENIZER)};
  values_.at(option.name) = {text};
}

void Section::use_copy(const std::string& key, std::string name, const fs::path& copy) {
  hub_values_.at(key).name = std::move(name);
  values_.at(key) = {copy.string()};
}

std::string Section::written(const std::string& key) const {
  const auto named = hub_values_.find(key);
  return runtime::to_toml(named != hub_values_.end() ? Value{named->second.name} : values_.at(key));
}

Value Section::checked(const rt_option& option, const Entry& entry) const {
  Value value = as_typed(option, entry);
  const auto check_items = [&](std::vector<Value>& items) {
    for (Value& item : items) item = checked_item(option, item, entry.origin.folder);
  };
  if (has_flag(option, RT_OPTION_LIST)) {
    if (value.get_if<Value::List>() == nullptr) value = {Value::List{value}};
    check_items(std::get<Value::List>(value.held));
  } else if (!has_flag(option, RT_OPTION_TABLE)) {
    value = checked_item(option, value, entry.origin.folder);
  } else if (auto* table = std::get_if<Value::Table>(&value.held)) {
    check_items(table->values);
  } else {
    refuse(option.name, "got {}, expected {}, such as {{\"name\" = value}}",
           runtime::to_toml(value), describe_expected(option));
  }
  return value;
}

Value Section::checked_item(const rt_option& option, const Value& value,
                            const fs::path& folder) const {
  const auto* integer = value.get_if<int64_t>();
  const auto* real = value.get_if<double>();
  const auto* text = value.get_if<std::string>();
  std::string hint;
  if (option.type == RT_OPTION_BOOL && value.get_if<bool>() != nullptr) return value;
  if (option.type == RT_OPTION_INT && integer != nullptr) {
    if (in_range(option, static_cast<double>(*integer))) return value;
  } else if (option.type == RT_OPTION_FLOAT && (integer != nullptr || real != nullptr)) {
    const double number = real != nullptr ? *real : static_cast<double>(*integer);
    if (in_range(option, number)) return {number};
  } else if (option.type == RT_OPTION_PATH && text != nullptr && !text->empty()) {
    if (const std::string problem = problem_with_url(*text); !problem.empty())
      refuse(option.name, "{}", problem);
    // For a path option, the choices are keywords that may replace a path.
    const bool is_word =
        option.choices != nullptr && std::ranges::count(split(option.choices, '|'), *text) > 0;
    return is_word ? value : Value{resolve_path(folder, *text).string()};
  } else if (option.type == RT_OPTION_STRING && text != nullptr) {
    if (option.choices == nullptr) return value;
    const std::vector<std::string> choices = split(option.choices, '|');
    if (std::ranges::count(choices, *text) > 0) return value;
    hint = fmt::format(". Did you mean \"{}\"?", nearest(*text, choices));
  }
  refuse(option.name, "got {}, expected {}{}", runtime::to_toml(value), describe_expected(option),
         hint);
}

const Value* Section::value(const std::string& key) const {
  if (const auto found = values_.find(key); found != values_.end()) return &found->second;
  if (std::ranges::none_of(declarations_, [&](const rt_option& o) { return key == o.name; })) {
    fail("{}.{} was read but never declared", name_, key);
  }
  return nullptr;
}

std::string Section::locate(const std::string& key) const {
  const auto source = sources_.find(key);
  return fmt::format("{}: {}.{}", source != sources_.end() ? source->second : where_, name_, key);
}

bool Section::is_given(const std::string& key) const {
  return has(key) && sources_.contains(key) && !inherited_.contains(key);
}

bool Section::is_from_command_line(const std::string& key) const {
  return has(key) && sources_.contains(key) && sources_.at(key) == kCommandLine;
}

std::string Section::to_toml(bool only_given) const {
  std::string text = fmt::format("[{}]\n", name_);
  for (const rt_option& option : declarations_) {
    if (only_given ? is_given(option.name) : has(option.name))
      text += fmt::format("{} = {}\n", to_toml_key(option.name), written(option.name));
  }
  return text;
}

void Section::add_to(Settings& settings) const {
  for (const auto& [key, held] : values_) settings[name_ + "." + key] = written(key);
}

std::vector<Difference> differences(const Settings& first, const Settings& second) {
  Settings keys = first;
  keys.insert(second.begin(), second.end());
  std::vector<Difference> found;
  for (const auto& [key, text] : keys) {
    Difference sides{key, first.contains(key) ? first.at(key) : "unset",
                     second.contains(key) ? second.at(key) : "unset"};
    if (sides.first != sides.second) found.push_back(std::move(sides));
  }
  return found;
}

std::vector<size_t> matching(const Section& section, const std::string& key,
                             const std::string& pattern, const std::vector<std::string>& names,
                             const char* kind) {
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (matches(pattern, names[i])) found.push_back(i);
  }
  if (found.empty()) {
    section.refuse(key,
                   "\"{}\" matches no {}. A pattern must match a whole name, with * for any part; "
                   "the nearest name is \"{}\"",
                   pattern, kind, nearest(pattern, names));
  }
  return found;
}

Value default_of(const rt_option& option) {
  return *Section("", {option}, {}).value(option.name);
}

std::string describe_expected(const rt_option& option) {
  static const std::map<int32_t, std::pair<const char*, const char*>> kNames = {
      {RT_OPTION_BOOL, {"true or false", "true or false"}},
      {RT_OPTION_INT, {"an integer", "integers"}},
      {RT_OPTION_FLOAT, {"a number", "numbers"}},
      {RT_OPTION_STRING, {"a string", "strings"}},
      {RT_OPTION_PATH, {"a path", "paths"}}};
  const auto [one, several] = kNames.at(option.type);
  std::string text = has_flag(option, RT_OPTION_LIST)    ? fmt::format("a list of {}", several)
                     : has_flag(option, RT_OPTION_TABLE) ? fmt::format("a table of {}", several)
                                                         : one;
  if (has_flag(option, RT_OPTION_HUB_NAME)) text += " or a Hugging Face name";
  if (option.choices != nullptr) {
    text += fmt::format(", {}one of {}", option.type == RT_OPTION_PATH ? "or " : "",
                        fmt::join(split(option.choices, '|'), ", "));
  }
  if (has_flag(option, RT_OPTION_AT_LEAST)) text += fmt::format(", at least {}", option.minimum);
  if (has_flag(option, RT_OPTION_ABOVE)) text += fmt::format(", above {}", option.minimum);
  if (has_flag(option, RT_OPTION_AT_MOST)) text += fmt::format(", at most {}", option.maximum);
  if (has_flag(option, RT_OPTION_BELOW)) text += fmt::format(", below {}", option.maximum);
  return text;
}

std::string describe_options(const Declarations& declarations) {
  std::string text;
  for (const rt_option& option : declarations) {
    text += fmt::format("  {}: {}", option.name, describe_expected(option));
    if (option.default_value != nullptr) text += fmt::format("; default {}", option.default_value);
    if (has_flag(option, RT_OPTION_REQUIRED)) text += "; required";
    if (option.alternative != nullptr)
      text += fmt::format("; an alternative to {}", option.alternative);
    text += fmt::format("\n      {}\n", option.help != nullptr ? option.help : "");
  }
  return text;
}

std::string Section::portable_path(const std::string& path) const {
  for (const auto& [key, value] : hub_values_) {
    const auto& copy = get<std::string>(key);
    if (path != copy && !path.starts_with(copy + '/')) continue;
    if (is_url(value.name)) return plain_url(value.name) + path.substr(copy.size());
    hub::Name name = hub::parse_name(value.name).value();
    name.path += path.substr(copy.size());
    if (name.path.starts_with('/')) name.path.erase(0, 1);
    return name.text();
  }
  return path;
}

bool declares(const Declarations& declarations, std::string_view key) {
  return std::ranges::count(declarations, key, &rt_option::name) > 0;
}

}  // namespace runtime

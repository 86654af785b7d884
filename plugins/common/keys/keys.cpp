#include "keys/keys.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include <runtime/kit/files.hpp>

namespace keys {
namespace {

constexpr const char* kHarmlessKeys = "harmless_keys";
constexpr size_t kMaxShownBytes = 400;

// Strings are quoted and escaped, since the file is untrusted.
std::string shown(const Json& value) {
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kMaxShownBytes ? text.substr(0, kMaxShownBytes) + "..." : text;
}

std::string values_of(const rt::Option& option) {
  if (option.type == RT_OPTION_BOOL) return "true or false";
  if (option.type == RT_OPTION_STRING)
    return option.choices != nullptr ? rt::text("one of ", option.choices) : "a string";
  std::string text = option.type == RT_OPTION_INT ? "an integer" : "a number";
  const auto bound = [&](uint32_t flag, const char* words, double limit) {
    if ((option.flags & flag) == 0) return;
    text += rt::text(", ", words, " ",
                     limit == std::floor(limit) ? Json(std::llround(limit)) : Json(limit));
  };
  bound(RT_OPTION_AT_LEAST, "at least", option.minimum);
  bound(RT_OPTION_ABOVE, "above", option.minimum);
  bound(RT_OPTION_AT_MOST, "at most", option.maximum);
  bound(RT_OPTION_BELOW, "below", option.maximum);
  return text;
}

bool takes(const rt::Option& option, const Json& value) {
  if (option.type == RT_OPTION_BOOL) return value.is_boolean();
  if (option.type == RT_OPTION_STRING) {
    return value.is_string() &&
           (option.choices == nullptr ||
            rt::text("|", option.choices, "|").find("|" + value.get<std::string>() + "|") !=
                std::string::npos);
  }
  if (!value.is_number()) return false;
  const double x = value;
  const auto has = [&](uint32_t flag) { return (option.flags & flag) != 0; };
  return (option.type == RT_OPTION_FLOAT || x == std::floor(x)) &&
         (!has(RT_OPTION_AT_LEAST) || x >= option.minimum) &&
         (!has(RT_OPTION_ABOVE) || x > option.minimum) &&
         (!has(RT_OPTION_AT_MOST) || x <= option.maximum) &&
         (!has(RT_OPTION_BELOW) || x < option.maximum);
}

}  // namespace

rt::Option size(const char* name, const char* help) {
  return rt::Option::integer(name, help).at_least(1).at_most(1 << 24);
}

rt::Option probability(const char* name, const char* help) {
  return rt::Option::real(name, help).at_least(0).below(1);
}

rt::Option harmless_keys() {
  return rt::Option::string(
             kHarmlessKeys,
             "Unknown keys in the model's JSON files to ignore, because they do not affect results")
      .keeps_results()
      .list();
}

std::filesystem::path folder_of(const std::filesystem::path& source) {
  return is_directory(source) ? source : source.parent_path();
}

JsonConfig::JsonConfig(const rt::Options& options, const char* key, std::filesystem::path path)
    : options_(options), key_(key), path_(std::move(path)) {
  if (!exists(path_)) refuse("does not exist");
  try {
    values_ = Json::parse(rt::files::read_json(path_));
  } catch (const rt::Error& error) {
    options_.refuse(key_, error.what());
  } catch (const Json::exception& error) {
    refuse(rt::text("is not a valid config: ", std::string_view(error.what()).substr(0, 300)));
  }
  if (!values_.is_object()) refuse("is not a valid config: expected a JSON object");
}

const Json* JsonConfig::find(const std::string& name) const {
  seen_->insert(name);
  const auto found = values_.find(name);
  return found == values_.end() || found->is_null() ? nullptr : &*found;
}

const Json* JsonConfig::find(const rt::Option& option, size_t prefix_length) const {
  const Json* value = find(option.name + prefix_length);
  if (value == nullptr) return nullptr;
  const bool is_list = (option.flags & RT_OPTION_LIST) != 0;
  const auto fits = [&](const Json& item) { return takes(option, item); };
  if (is_list ? !value->is_array() || !std::all_of(value->begin(), value->end(), fits)
              : !fits(*value)) {
    refuse(rt::text("has ", option.name + prefix_length, " = ", shown(*value),
                    ", which is not supported; expected ", is_list ? "a list, each " : "",
                    values_of(option)));
  }
  return value;
}

JsonConfig JsonConfig::with(Json values) const {
  return {*this, std::move(values)};
}

JsonConfig JsonConfig::inner(const std::string& name) const {
  const Json* value = find(name);
  return value != nullptr && value->is_object() ? with(*value) : *this;
}

JsonConfig JsonConfig::part(const std::string& name, const Json& absent) const {
  const Json values = get(name, absent);
  if (!values.is_object()) refuse(rt::text("has a ", name, " that is not a JSON object"));
  return with(values);
}

void JsonConfig::expect(const Json& fixed) const {
  for (const auto& [name, wanted] : fixed.items()) {
    const Json* value = find(name);
    if (value == nullptr || *value == wanted ||
        (wanted.is_array() && std::count(wanted.begin(), wanted.end(), *value) > 0))
      continue;
    refuse(rt::text("has ", name, " = ", shown(*value), ", but this model needs ",
                    wanted.is_array() ? "one of " : "", wanted));
  }
}

void JsonConfig::require(const std::string& name, const char* option) const {
  if (find(name) != nullptr || (option != nullptr && options_.has(option))) return;
  refuse(rt::text("lacks ", name, "; add the value that the model was trained with",
                  option != nullptr ? rt::text(", or set it in model.", option) : ""));
}

std::string JsonConfig::family(const std::string& name, const std::vector<std::string>& supported,
                               const std::string& absent) const {
  std::string kind = get(name, absent);
  if (std::ranges::count(supported, kind) > 0) return kind;
  refuse(rt::text(
      kind.empty() ? rt::text("has no ", name, ", so its family is unknown")
                   : rt::text("has ", name, " = ", shown(kind), ", a family that is not supported"),
      "; the supported ones are ", Json(supported)));
}

void JsonConfig::ignore(std::string_view names) const {
  std::istringstream words{std::string(names)};
  for (std::string name; words >> name;) seen_->insert(name);
}

std::set<std::string> JsonConfig::declared_harmless() const {
  using Names = std::vector<std::string>;
  auto names = get<std::set<std::string>>(kHarmlessKeys, {});
  for (const std::string& name : options_.find<Names>(kHarmlessKeys).value_or(Names())) {
    if (values_.contains(name)) names.insert(name);
  }
  return names;
}

void JsonConfig::refuse_unknown(std::string_view harmless) const {
  ignore(harmless);
  const std::set<std::string> declared = declared_harmless();
  std::vector<std::string> unknown;
  for (const auto& [name, value] : values_.items()) {
    if (!value.is_null() && !seen_->contains(name) && !declared.contains(name))
      unknown.push_back(name);
  }
  if (unknown.empty()) return;
  refuse(rt::text("has keys that this model does not implement: ", shown(unknown),
                  ". They may describe another network. If you know that a key changes no result, "
                  "list it in model.",
                  kHarmlessKeys));
}

Json JsonConfig::for_export() const {
  Json kept = values_;
  if (const auto names = declared_harmless(); !names.empty()) kept[kHarmlessKeys] = names;
  // These describe the source's files, and not the network.
  for (const char* stale : {"dtype", "torch_dtype", "transformers_version", "_diffusers_version",
                            "_name_or_path", "_commit_hash", "_use_default_values"})
    kept.erase(stale);
  return kept;
}

void JsonConfig::check_integers(const std::string& name, const Json& numbers) const {
  const rt::Option integer = rt::Option::integer("", "").at_least(INT32_MIN).at_most(INT32_MAX);
  for (const Json& number : numbers) {
    if (!takes(integer, number))
      refuse(rt::text("has ", name, " = ", numbers, ", expected integers below 2^31"));
  }
}

void JsonConfig::refuse(const std::string& reason) const {
  options_.refuse(key_, path_.string(), " ", reason);
}

}  // namespace keys

#include "keys/keys.h"

#include <cmath>

#include "files/files.h"

namespace keys {
namespace {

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

std::filesystem::path folder_of(const std::filesystem::path& source) {
  return is_directory(source) ? source : source.parent_path();
}

Stored::Stored(const rt::Options& options, const char* key, std::filesystem::path path)
    : options_(options), key_(key), path_(std::move(path)) {
  if (!exists(path_)) refuse("does not exist");
  try {
    values_ = Json::parse(files::read_json(path_));
  } catch (const rt::Error& error) {
    options_.refuse(key_, error.what());
  } catch (const Json::exception& error) {
    refuse(rt::text("is not a valid config: ", std::string_view(error.what()).substr(0, 300)));
  }
  if (!values_.is_object()) refuse("is not a valid config: expected a JSON object");
}

const Json* Stored::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() || found->is_null() ? nullptr : &*found;
}

const Json* Stored::find(const rt::Option& option, size_t prefix_length) const {
  const Json* value = find(option.name + prefix_length);
  if (value != nullptr && !takes(option, *value)) {
    refuse(rt::text("has ", option.name + prefix_length, " = ", *value,
                    ", which is not supported; change it, or override it in [model]"));
  }
  return value;
}

Stored Stored::with(Json values) const {
  return {*this, std::move(values)};
}

Stored Stored::inner(const std::string& name) const {
  const Json* value = find(name);
  return value != nullptr && value->is_object() ? with(*value) : *this;
}

void Stored::expect(const Json& fixed) const {
  for (const auto& [name, wanted] : fixed.items()) {
    const Json* value = find(name);
    if (value == nullptr || std::count(wanted.begin(), wanted.end(), *value) > 0) continue;
    refuse(rt::text("has ", name, " = ", *value, ", but this model needs ",
                    wanted.is_array() ? "one of " : "", wanted));
  }
}

void Stored::check_integers(const std::string& name, const Json& numbers) const {
  const rt::Option integer = rt::Option::integer("", "").at_least(INT32_MIN).at_most(INT32_MAX);
  for (const Json& number : numbers) {
    if (!takes(integer, number))
      refuse(rt::text("has ", name, " = ", numbers, ", expected whole numbers below 2^31"));
  }
}

void Stored::refuse(const std::string& reason) const {
  options_.refuse(key_, path_.string(), " ", reason);
}

}  // namespace keys

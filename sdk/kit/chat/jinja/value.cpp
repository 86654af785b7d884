#include "value.h"

namespace rt::jinja {
namespace {

// Comparing, printing and freeing a value recurse. A record is wrapped in a few more levels.
constexpr int kMaxDepth = 64, kWrapping = 8;

template <typename T>
std::shared_ptr<const T> leased(T contents, size_t bytes) {
  struct Holder {
    Holder(T&& given, size_t size) : contents(std::move(given)), lease(sizeof(Holder) + size) {}

    T contents;
    Budget::Lease lease;
  };
  Budget::step();
  const auto holder = std::make_shared<Holder>(std::move(contents), bytes);
  return {holder, &holder->contents};
}

}  // namespace

Value::Value(Text text) {
  const size_t bytes = text.memory();
  held_ = leased(std::move(text), bytes);
}

Value::Value(List items, Sequence sequence) : sequence_(sequence) {
  for (const Value& item : items) enclose(item);
  const size_t bytes = items.size() * sizeof(Value);
  held_ = leased(std::move(items), bytes);
}

Value::Value(Dict entries) {
  for (const auto& [key, value] : entries) {
    enclose(key);
    enclose(value);
  }
  const size_t bytes = entries.size() * sizeof(Dict::value_type);
  held_ = leased(std::move(entries), bytes);
}

Value::Value(Function function) : held_(leased(std::move(function), 0)) {}

void Value::enclose(const Value& inner) {
  Budget::spend(sizeof(Value));
  if (inner.depth_ >= kMaxDepth + kWrapping)
    rt::refuse("it makes a value that is nested over ", kMaxDepth, " deep");
  depth_ = std::max<int>(depth_, inner.depth_ + 1);
}

Value Value::from_json(const nlohmann::ordered_json& data, std::optional<int> source) {
  const auto text_of = [&](const std::string& text) {
    return source ? Text(text, *source) : Text(text);
  };
  if (data.is_string()) return text_of(data.get_ref<const std::string&>());
  if (data.is_array()) {
    List items;
    for (const auto& item : data) items.push_back(from_json(item, source));
    return items;
  }
  if (data.is_object()) {
    Dict entries;
    for (const auto& [key, value] : data.items())
      entries.emplace_back(text_of(key), from_json(value, source));
    return entries;
  }
  if (data.is_boolean()) return data.get<bool>();
  if (data.is_number_float()) return data.get<double>();
  if (!data.is_number()) return nullptr;
  Value integer = data.get<int64_t>();
  if (data.is_number_unsigned() && data.get<int64_t>() < 0) integer.held_ = data.get<uint64_t>();
  return integer;
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_text()) return !string().empty();
  if (is_list()) return !list().empty() || sequence_ == kGenerator;
  if (is_dict()) return !dict().empty();
  return !is_undefined() && !is_none();
}

int64_t Value::integer() const {
  if (!is_integer()) refuse("an integer");
  return is_boolean() ? static_cast<int64_t>(std::get<bool>(held_)) : std::get<int64_t>(held_);
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_float() ? std::get<double>(held_) : static_cast<double>(integer());
}

const char* Value::type_name() const {
  static constexpr std::array kNames{
      "an undefined value",    "none",       "a boolean",  "an integer",
      "an integer above 2^63", "a float",    "a string",   "a list",
      "a dictionary",          "a function", "a namespace"};
  return kNames.at(held_.index());
}

void Value::refuse(const char* expected) const {
  rt::refuse("got ", type_name(), ", expected ", expected);
}

List Arguments::bind(std::string_view callee,
                     const std::vector<std::string_view>& parameters) const {
  if (positional.size() > parameters.size())
    rt::refuse(callee, " got ", positional.size(), " arguments, expected at most ",
               parameters.size());
  Budget::step(parameters.size() * (1 + named.size()));
  List values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto found = std::ranges::find(parameters, name.string());
    if (found == parameters.end())
      rt::refuse("the argument ", name.string(), " of ", callee, " is not supported");
    values[found - parameters.begin()] = value;
  }
  return values;
}

bool is_equal(const Value& left, const Value& right) {
  Budget::spend(sizeof(Value));
  if (left.is_text() && right.is_text()) {
    if (left.string().size() == right.string().size()) Budget::spend(left.string().size());
    return left.string() == right.string();
  }
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.is_list() && right.is_list())
    return left.sequence() == right.sequence() &&
           std::ranges::equal(left.list(), right.list(), is_equal);
  if (left.is_dict() && right.is_dict()) {
    return left.dict().size() == right.dict().size() &&
           std::ranges::all_of(left.dict(), [&](const auto& entry) {
             const Value* other = find(right.dict(), entry.first);
             return other != nullptr && is_equal(entry.second, *other);
           });
  }
  if (left.as_huge() != nullptr && right.as_huge() != nullptr)
    return *left.as_huge() == *right.as_huge();
  if (left.as_namespace() != nullptr && right.as_namespace() != nullptr)
    return left.as_namespace()->index == right.as_namespace()->index;
  return (left.is_none() && right.is_none()) || (left.is_undefined() && right.is_undefined());
}

const Value* find(const Dict& entries, const Value& key) {
  for (const auto& [name, value] : entries) {
    if (is_equal(name, key)) return &value;
  }
  return nullptr;
}

void assign(Dict& entries, const Value& key, Value value) {
  const auto found =
      std::ranges::find_if(entries, [&](const auto& entry) { return is_equal(entry.first, key); });
  (found != entries.end() ? *found : entries.emplace_back(key, Value())).second = std::move(value);
}

}  // namespace rt::jinja

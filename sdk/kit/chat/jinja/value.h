// The Python values that a template works with. They never change, so copies share their contents.
#pragma once

#include <optional>
#include <variant>

#include <runtime/kit/tokenizers/text.hpp>

#include "budget.h"
#include "text.h"

namespace rt::jinja {

class Context;
class Value;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in insertion order
using Function = std::function<Value(Context&, const Arguments&)>;

// A namespace changes and may hold itself, so the Context owns it.
struct Namespace {
  size_t index;
};

class Value {
 public:
  // Python prints a tuple differently, and counts even an empty generator as true.
  enum Sequence : uint8_t { kList, kTuple, kGenerator };

  Value() = default;  // undefined
  Value(std::nullptr_t) : held_(nullptr) {}
  Value(bool truth) : held_(truth) {}
  template <std::integral Integer>
  Value(Integer number) : held_(static_cast<int64_t>(number)) {}
  Value(double number) : held_(number) {}
  Value(const char* text) : Value(Text(text)) {}
  Value(const std::string& text) : Value(Text(text)) {}
  Value(Text text);
  Value(List items, Sequence sequence = kList);
  Value(Dict entries);
  Value(Namespace space) : held_(space) {}
  explicit Value(Function function);
  // With a `source`, every string and key in the data is marked as coming from it.
  static Value from_json(const nlohmann::ordered_json& data, std::optional<int> source = {});

  bool is_undefined() const { return held_.index() == 0; }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(held_); }
  bool is_boolean() const { return std::holds_alternative<bool>(held_); }
  bool is_float() const { return std::holds_alternative<double>(held_); }
  // As in Python, a boolean is an integer too.
  bool is_integer() const { return is_boolean() || std::holds_alternative<int64_t>(held_); }
  bool is_number() const { return is_integer() || is_float(); }
  bool is_text() const { return holds<Text>(); }
  bool is_list() const { return holds<List>(); }
  bool is_dict() const { return holds<Dict>(); }
  bool is_function() const { return holds<Function>(); }
  const Namespace* as_namespace() const { return std::get_if<Namespace>(&held_); }
  // Returns an integer of the input that is too large for arithmetic, or null.
  const uint64_t* as_huge() const { return std::get_if<uint64_t>(&held_); }
  bool is_true() const;

  // These refuse a value of another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const { return get<Text>("a string"); }
  const std::string& string() const { return text().bytes(); }
  const List& list() const { return get<List>("a list"); }
  const Dict& dict() const { return get<Dict>("a dictionary"); }
  const Function& function() const { return get<Function>("a function"); }

  Sequence sequence() const { return sequence_; }
  // The safe filter makes a string Markup, which escapes HTML in any string that is added to it.
  bool is_markup() const { return is_markup_; }
  Value as_markup() const {
    Value marked = *this;
    marked.is_markup_ = is_text();
    return marked;
  }
  // Returns the type with its article, for error messages.
  const char* type_name() const;

 private:
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  template <typename T>
  bool holds() const {
    return std::holds_alternative<Shared<T>>(held_);
  }
  template <typename T>
  const T& get(const char* expected) const {
    if (!holds<T>()) refuse(expected);
    return *std::get<Shared<T>>(held_);
  }
  [[noreturn]] void refuse(const char* expected) const;
  void enclose(const Value& inner);

  std::variant<std::monostate, std::nullptr_t, bool, int64_t, uint64_t, double, Shared<Text>,
               Shared<List>, Shared<Dict>, Shared<Function>, Namespace>
      held_;
  Sequence sequence_ = kList;
  uint8_t depth_ = 0;
  bool is_markup_ = false;
};

struct Arguments {
  // Returns one value for each parameter, which is undefined if the call leaves it out. Refuses
  // other arguments. `callee` is for the message.
  List bind(std::string_view callee, const std::vector<std::string_view>& parameters) const;

  List positional{};
  Dict named{};
};

bool is_equal(const Value& left, const Value& right);
// Returns null if the key is missing.
const Value* find(const Dict& entries, const Value& key);
void assign(Dict& entries, const Value& key, Value value);

}  // namespace rt::jinja

#include "expression.h"

#include <charconv>

#include "builtins.h"
#include "operators.h"

namespace rt::jinja {
namespace {

using tokenizers::is_among;

Expression constant(const Value& value) {
  return [value](Context& /*context*/) { return value; };
}

// A chain is evaluated in a loop, so that its length does not count as recursion.
Expression chained(const Expression& first, std::vector<Step> steps) {
  if (steps.empty()) return first;
  return [first, steps = std::move(steps)](Context& context) {
    Value value = first(context);
    for (const Step& step : steps) value = context.nested([&] { return step(context, value); });
    return value;
  };
}

Expression sequence_of(std::vector<Expression> items, Value::Sequence sequence) {
  return [items = std::move(items), sequence](Context& context) {
    List values;
    for (const Expression& one : items) values.push_back(one(context));
    return Value(std::move(values), sequence);
  };
}

// Jinja's `a.b` prefers a method to a key, and `a['b']` prefers the key. This decides what a JSON
// schema's "items" means.
Value member(Context& context, const Value& holder, const Value& key, bool prefers_method) {
  if (const Namespace* space = holder.as_namespace()) {
    const Value* found = find(context.members_of(*space), key);
    return found != nullptr ? *found : Value();
  }
  Value found = item(holder, key);
  if (!holder.is_dict() || !key.is_text() || !(prefers_method || found.is_undefined()) ||
      !is_among(key.string(), {"items", "keys", "values", "get"}))
    return found;
  return Value(Function([](Context& /*context*/, const Arguments& /*arguments*/) -> Value {
    rt::refuse("calling a method through a variable is not supported");
  }));
}

struct Call {
  Arguments operator()(Context& context) const {
    Arguments given;
    for (const Expression& one : positional) given.positional.push_back(one(context));
    for (const auto& [name, one] : named) given.named.emplace_back(name, one(context));
    return given;
  }

  std::vector<Expression> positional;
  std::vector<std::pair<Value, Expression>> named;
};

// Each function parses one level of precedence, from the lowest to the highest.
class Parser {
 public:
  explicit Parser(Lexer& lexer) : lexer_(lexer) {}

  Expression tuple() {
    std::vector<Expression> items{conditional()};
    if (!lexer_.sees(",")) return items[0];
    while (lexer_.accept(",") && !lexer_.sees(")") && !lexer_.sees("%}"))
      items.push_back(conditional());
    return sequence_of(items, Value::kTuple);
  }

  Expression conditional() {
    Expression value = lexer_.nested([&] { return logical("or"); });
    if (!lexer_.accept("if")) return value;
    const Expression condition = lexer_.nested([&] { return logical("or"); });
    const Expression otherwise =
        lexer_.accept("else") ? lexer_.nested([&] { return conditional(); }) : constant({});
    return [=](Context& context) {
      return condition(context).is_true() ? value(context) : otherwise(context);
    };
  }

  Expression logical(std::string_view word) {
    const bool is_or = word == "or";
    const auto operand = [&] { return is_or ? logical("and") : negation(); };
    const Expression first = operand();
    std::vector<Step> steps;
    while (lexer_.accept(word)) {
      steps.emplace_back([is_or, right = operand()](Context& context, const Value& left) {
        return left.is_true() == is_or ? left : right(context);
      });
    }
    return chained(first, std::move(steps));
  }

  Step filter() {
    const std::string name = lexer_.take(Token::kName);
    return [name, given = arguments()](Context& context, const Value& subject) {
      return apply_filter(name, subject, given(context));
    };
  }

 private:
  template <typename Parse>
  void each_until(std::string_view closing, const Parse& parse) {
    while (!lexer_.accept(closing)) {
      parse();
      if (!lexer_.sees(closing)) lexer_.expect(",");
    }
  }

  Call arguments() {
    Call call;
    if (!lexer_.accept("(")) return call;
    each_until(")", [&] {
      if (!lexer_.sees("=", 1)) return call.positional.push_back(conditional());
      const std::string name = lexer_.take(Token::kName);
      lexer_.expect("=");
      call.named.emplace_back(name, conditional());
    });
    return call;
  }

  // Consumes the next token and returns it, if it is one of these.
  std::optional<std::string> accept_any(tokenizers::Names signs) {
    for (const std::string_view sign : signs) {
      if (lexer_.accept(sign)) return std::string(sign);
    }
    return {};
  }

  Expression negation() {
    if (!lexer_.accept("not")) return comparison();
    return [inner = lexer_.nested([&] { return negation(); })](Context& context) {
      return Value(!inner(context).is_true());
    };
  }

  Expression comparison() {
    Expression first = arithmetic(0);
    std::vector<std::pair<std::string, Expression>> links;
    while (auto sign = accept_any({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
      if (sign == "not") lexer_.expect("in");
      links.emplace_back(sign == "not" ? "not in" : *sign, arithmetic(0));
    }
    if (links.empty()) return first;
    return [first, links](Context& context) -> Value {
      Value left = first(context);
      for (const auto& [sign, operand] : links) {
        Value right = operand(context);
        if (!compare(sign, left, right)) return false;
        left = std::move(right);
      }
      return true;
    };
  }

  Expression arithmetic(int level) {
    if (level == 3) return filtered();
    const Expression first = arithmetic(level + 1);
    std::vector<Step> steps;
    while (const auto sign = level == 0   ? accept_any({"+", "-"})
                             : level == 1 ? accept_any({"~"})
                                          : accept_any({"*", "/", "//", "%"})) {
      steps.emplace_back(
          [sign = *sign, right = arithmetic(level + 1)](Context& context, const Value& left) {
            return operate(sign, left, right(context));
          });
    }
    return chained(first, std::move(steps));
  }

  Step test() {
    const bool is_negated = lexer_.accept("not");
    const std::string name = lexer_.take(Token::kName);
    // A test's only argument needs no parentheses, as in `x is divisibleby 3`.
    const Token& next = lexer_.peek();
    const bool is_bare =
        next.kind == Token::kSign
            ? is_among(next.text, {"[", "{"})
            : next.kind != Token::kName || !is_among(next.text, {"else", "or", "and", "if", "is"});
    const Call given = is_bare ? Call{{lexer_.nested([&] { return postfix(); })}, {}} : arguments();
    return [=](Context& context, const Value& subject) {
      return Value(passes_test(name, subject, given(context)) != is_negated);
    };
  }

  Expression filtered() {
    const auto sign = accept_any({"-", "+"});
    const Expression first = postfix();
    std::vector<Step> steps;
    if (sign)
      steps.emplace_back([sign = *sign](Context& /*context*/, const Value& value) {
        return operate(sign, 0, value);
      });
    while (const auto link = accept_any({"|", "is"}))
      steps.push_back(link == "|" ? filter() : test());
    return chained(first, std::move(steps));
  }

  Step subscript() {
    std::vector<Expression> bounds;
    do {
      bounds.push_back(lexer_.sees(":") || lexer_.sees("]") ? constant(nullptr) : conditional());
    } while (bounds.size() < 3 && lexer_.accept(":"));
    lexer_.expect("]");
    if (bounds.size() == 1) {
      return [key = bounds[0]](Context& context, const Value& holder) {
        return member(context, holder, key(context), /*prefers_method=*/false);
      };
    }
    bounds.resize(3, constant(nullptr));
    return [bounds](Context& context, const Value& holder) {
      return slice(holder, bounds[0](context), bounds[1](context), bounds[2](context));
    };
  }

  Step attribute() {
    const Value key =
        lexer_.peek().kind == Token::kNumber ? number() : Value(lexer_.take(Token::kName));
    if (!lexer_.sees("("))
      return [key](Context& context, const Value& holder) {
        return member(context, holder, key, /*prefers_method=*/true);
      };
    return [name = key.string(), given = arguments()](Context& context, const Value& holder) {
      return call_method(name, holder, given(context));
    };
  }

  Expression postfix() {
    const Expression first = primary();
    std::vector<Step> steps;
    while (const auto sign = accept_any({"[", "."}))
      steps.push_back(sign == "[" ? subscript() : attribute());
    return chained(first, std::move(steps));
  }

  Expression named(const Value& name) {
    if (is_among(name.string(), {"true", "True", "false", "False"}))
      return constant(name.string().ends_with("rue"));
    if (is_among(name.string(), {"none", "None"})) return constant(nullptr);
    if (!lexer_.sees("(")) return [name](Context& context) { return context.get(name); };
    return [name, given = arguments()](Context& context) {
      const Value macro = context.get(name);
      return macro.is_undefined() ? call_function(name.string(), context, given(context))
                                  : macro.function()(context, given(context));
    };
  }

  Value number() {
    const std::string digits = lexer_.take(Token::kNumber);
    const auto parsed = [&](auto value) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
        rt::refuse("the number ", digits.substr(0, 40), " is too large");
      return Value(value);
    };
    return digits.find_first_of(".eE") == std::string::npos ? parsed(int64_t{}) : parsed(double{});
  }

  Expression dictionary() {
    std::vector<std::pair<Expression, Expression>> entries;
    each_until("}", [&] {
      const Expression key = conditional();
      lexer_.expect(":");
      entries.emplace_back(key, conditional());
    });
    return [entries](Context& context) {
      Dict values;
      for (const auto& [key, value] : entries) assign(values, key(context), value(context));
      return Value(std::move(values));
    };
  }

  Expression primary() {
    if (lexer_.peek().kind == Token::kNumber) return constant(number());
    if (lexer_.peek().kind == Token::kString) {
      std::string text;
      while (lexer_.peek().kind == Token::kString) text += lexer_.take(Token::kString);
      return constant(text);
    }
    if (lexer_.accept("[")) {
      std::vector<Expression> items;
      each_until("]", [&] { items.push_back(conditional()); });
      return sequence_of(items, Value::kList);
    }
    if (lexer_.accept("{")) return dictionary();
    if (!lexer_.accept("(")) return named(lexer_.take(Token::kName));
    Expression inner = lexer_.sees(")") ? sequence_of({}, Value::kTuple) : tuple();
    lexer_.expect(")");
    return inner;
  }

  Lexer& lexer_;
};

}  // namespace

Expression parse_expression(Lexer& lexer, bool allows_if) {
  return allows_if ? Parser(lexer).conditional() : Parser(lexer).logical("or");
}

Expression parse_tuple(Lexer& lexer) {
  return Parser(lexer).tuple();
}

Step parse_filter(Lexer& lexer) {
  return Parser(lexer).filter();
}

}  // namespace rt::jinja

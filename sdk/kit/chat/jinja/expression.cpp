#include "expression.h"

namespace rt::jinja {
namespace {

Expression constant(const Value& value) {
  return [value](Context& /*context*/) { return value; };
}

Expression negated(const Expression& inner) {
  return [inner](Context& context) -> Value { return !is_true(inner(context)); };
}

// Each function parses one level of precedence, from the lowest to the highest.
class Parser {
 public:
  explicit Parser(Lexer& lexer) : lexer_(lexer) {}

  Expression conditional() {
    Expression value = lexer_.nested([&] { return logical("or"); });
    if (!lexer_.accept("if")) return value;
    const Expression condition = logical("or");
    const Expression otherwise = lexer_.accept("else")
                                     ? lexer_.nested([&] { return conditional(); })
                                     : constant(undefined());
    return [=](Context& context) {
      return is_true(condition(context)) ? value(context) : otherwise(context);
    };
  }

  Expression logical(const std::string& word) {
    const bool is_or = word == "or";
    const auto operand = [&] { return is_or ? logical("and") : comparison(); };
    Expression left = operand();
    while (lexer_.accept(word)) {
      left = [=, right = operand()](Context& context) {
        const Value first = left(context);
        return is_true(first) == is_or ? first : right(context);
      };
    }
    return left;
  }

 private:
  // Keyword arguments are collected into one object at the end of the list.
  Expression list_until(std::string_view closing) {
    std::vector<std::pair<std::string, Expression>> items;
    while (!lexer_.accept(closing)) {
      std::string name;
      if (lexer_.sees("=", 1) || closing == "}") {
        name = lexer_.take(closing == "}" ? Token::kString : Token::kName);
        lexer_.expect(closing == "}" ? ":" : "=");
      }
      items.emplace_back(name, conditional());
      if (!lexer_.sees(closing)) lexer_.expect(",");
    }
    return [items](Context& context) {
      Value values = Value::array(), named;
      for (const auto& [name, value] : items)
        (name.empty() ? values.emplace_back() : named[name]) = value(context);
      if (!named.is_null()) values.push_back(named);
      return values;
    };
  }
  Expression arguments() { return lexer_.accept("(") ? list_until(")") : constant(Value::array()); }

  static Expression binary(const std::string& sign, const Expression& left,
                           const Expression& right) {
    return [=](Context& context) { return operate(sign, left(context), right(context)); };
  }

  Expression comparison() {
    if (lexer_.accept("not")) return negated(lexer_.nested([&] { return comparison(); }));
    Expression left = arithmetic(0);
    if (lexer_.sees("in", 1) && lexer_.accept("not") && lexer_.accept("in"))
      return negated(binary("in", left, arithmetic(0)));
    for (const char* sign : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (lexer_.accept(sign)) return binary(sign, left, arithmetic(0));
    }
    return left;
  }

  Expression arithmetic(size_t level) {
    static const std::vector<std::vector<std::string>> levels{{"+", "-"}, {"~"}, {"*", "//", "%"}};
    if (level == levels.size()) return filtered();
    Expression left = arithmetic(level + 1);
    while (std::ranges::any_of(levels[level],
                               [&](const std::string& sign) { return lexer_.sees(sign); })) {
      const std::string sign = lexer_.take(Token::kSign);
      left = binary(sign, left, arithmetic(level + 1));
    }
    return left;
  }

  Expression applied(const std::string& name, const Expression& value) {
    return [=, given = arguments()](Context& context) {
      const Value subject = value(context), values = given(context);
      context.spend(inserted_bytes(name, subject, values));
      return jinja::apply(name, subject, values);
    };
  }

  Expression filtered() {
    Expression value = lexer_.accept("-") ? binary("-", constant(0), postfix()) : postfix();
    while (true) {
      if (lexer_.accept("|")) {
        value = applied(lexer_.take(Token::kName), value);
      } else if (lexer_.accept("is")) {
        const bool is_negated = lexer_.accept("not");
        const std::string test = lexer_.take(Token::kName);
        value = [=, given = arguments()](Context& context) -> Value {
          return passes(test, value(context), given(context)) != is_negated;
        };
      } else {
        return value;
      }
    }
  }

  Expression subscript(const Expression& holder) {
    std::vector<Expression> bounds;
    do {
      bounds.push_back(lexer_.sees(":") || lexer_.sees("]") ? constant(nullptr) : conditional());
    } while (bounds.size() < 3 && lexer_.accept(":"));
    lexer_.expect("]");
    if (bounds.size() == 1)
      return [=](Context& context) { return item(holder(context), bounds[0](context)); };
    bounds.resize(3, constant(nullptr));
    return [=](Context& context) {
      return slice(holder(context), bounds[0](context), bounds[1](context), bounds[2](context));
    };
  }

  Expression postfix() {
    Expression value = primary();
    while (lexer_.sees("[") || lexer_.sees(".")) {
      if (lexer_.take(Token::kSign) == "[") {
        value = subscript(value);
      } else if (const std::string name = lexer_.take(Token::kName); lexer_.sees("(")) {
        value = applied(name, value);
      } else {
        value = [=](Context& context) { return item(value(context), name); };
      }
    }
    return value;
  }

  static Expression object_of(const Expression& list) {
    return [list](Context& context) {
      const Value values = list(context);
      return values.empty() ? Value::object() : values.back();
    };
  }

  Expression named(const std::string& name) {
    if (name == "true" || name == "True" || name == "false" || name == "False")
      return constant(name.ends_with("rue"));
    if (name == "none" || name == "None") return constant(nullptr);
    if (!lexer_.sees("(")) {
      return [name](Context& context) {
        const Value* value = context.find(name);
        return value != nullptr ? *value : undefined();
      };
    }
    if (name == "namespace") return object_of(arguments());
    return [name, given = arguments()](Context& context) -> Value {
      if (name == "raise_exception") rt::refuse(as_text(item(given(context), 0)));
      rt::refuse("the function ", name, " is not supported");
    };
  }

  Expression primary() {
    if (lexer_.peek().kind == Token::kNumber)
      return constant(std::stoll(lexer_.take(Token::kNumber)));
    if (lexer_.peek().kind == Token::kString) {
      std::string text;
      while (lexer_.peek().kind == Token::kString) text += lexer_.take(Token::kString);
      return constant(text);
    }
    if (lexer_.accept("[")) return list_until("]");
    if (lexer_.accept("{")) return object_of(list_until("}"));
    if (!lexer_.accept("(")) return named(lexer_.take(Token::kName));
    Expression inner = conditional();
    if (lexer_.accept(")")) return inner;
    lexer_.expect(",");
    const Expression first = [inner](Context& context) { return Value::array({inner(context)}); };
    return binary("+", first, list_until(")"));
  }

  Lexer& lexer_;
};

}  // namespace

Expression parse_expression(Lexer& lexer, bool allows_if) {
  return allows_if ? Parser(lexer).conditional() : Parser(lexer).logical("or");
}

}  // namespace rt::jinja

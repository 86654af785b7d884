#include <runtime/kit/chat/jinja.hpp>

#include "expression.h"

namespace rt::jinja {
namespace {

using Statement = std::function<void(Context&, std::string& out)>;

constexpr size_t kStatementWork = 16, kIterationWork = 256;

Statement parse_body(Lexer& lexer);

void expect_tag(Lexer& lexer, const std::string& name) {
  for (const char* part : {"{%", name.c_str(), "%}"}) lexer.expect(part);
}

Statement parse_if(Lexer& lexer) {
  const Expression condition = parse_expression(lexer);
  lexer.expect("%}");
  const Statement body = parse_body(lexer);
  Statement otherwise = [](Context& /*context*/, std::string& /*out*/) {};
  if (lexer.sees("elif", 1) && lexer.accept("{%") && lexer.accept("elif")) {
    otherwise = parse_if(lexer);
  } else {
    if (lexer.sees("else", 1)) {
      expect_tag(lexer, "else");
      otherwise = parse_body(lexer);
    }
    expect_tag(lexer, "endif");
  }
  return [=, otherwise = std::move(otherwise)](Context& context, std::string& out) {
    (is_true(condition(context)) ? body : otherwise)(context, out);
  };
}

Value loop_state(const Value& items, size_t i) {
  Value loop{{"index0", i},
             {"index", i + 1},
             {"revindex0", items.size() - i - 1},
             {"revindex", items.size() - i},
             {"first", i == 0},
             {"last", i + 1 == items.size()},
             {"length", items.size()}};
  if (i > 0) loop["previtem"] = items[i - 1];
  if (i + 1 < items.size()) loop["nextitem"] = items[i + 1];
  return loop;
}

Statement parse_for(Lexer& lexer) {
  std::vector<std::string> names{lexer.take(Token::kName)};
  while (lexer.accept(",")) names.push_back(lexer.take(Token::kName));
  lexer.expect("in");
  const Expression source = parse_expression(lexer, /*allows_if=*/false);
  const auto condition = lexer.accept("if") ? std::optional(parse_expression(lexer)) : std::nullopt;
  lexer.expect("%}");
  const Statement body = parse_body(lexer);
  expect_tag(lexer, "endfor");

  const auto scope_of = [names](const Value& one) {
    Value scope;
    for (size_t i = 0; i < names.size(); ++i) scope[names[i]] = names.size() > 1 ? one.at(i) : one;
    return scope;
  };
  return [=](Context& context, std::string& out) {
    Value items = Value::array();
    const Value all = source(context);
    // Python iterates over a dictionary in insertion order, which these values do not keep.
    if (all.is_object() && all.size() > 1) rt::refuse("a loop over a dictionary is not supported");
    for (const Value& one : items_of(all)) {
      context.spend(kIterationWork);
      context.scopes.push_back(scope_of(one));
      if (!condition || is_true((*condition)(context))) items.push_back(one);
      context.scopes.pop_back();
    }
    for (size_t i = 0; i < items.size(); ++i) {
      context.scopes.emplace_back(scope_of(items[i]))["loop"] = loop_state(items, i);
      body(context, out);
      context.scopes.pop_back();
    }
  };
}

Statement parse_set(Lexer& lexer) {
  const std::string name = lexer.take(Token::kName);
  const std::string member = lexer.accept(".") ? lexer.take(Token::kName) : "";
  lexer.expect("=");
  const Expression value = parse_expression(lexer);
  lexer.expect("%}");
  return [=](Context& context, std::string& /*out*/) {
    Value result = value(context);
    Value* holder = member.empty() ? &context.scopes.back() : context.find(name);
    if (holder == nullptr) rt::refuse(name, " is not a namespace");
    (*holder)[member.empty() ? name : member] = std::move(result);
  };
}

Statement parse_statement(Lexer& lexer) {
  if (lexer.peek().kind == Token::kText)
    return [text = lexer.take(Token::kText)](Context& context, std::string& out) {
      context.spend(text.size());
      out += text;
    };
  if (lexer.accept("{{")) {
    const Expression value = parse_expression(lexer);
    lexer.expect("}}");
    return [value](Context& context, std::string& out) { out += as_text(value(context)); };
  }
  lexer.expect("{%");
  if (lexer.accept("if")) return parse_if(lexer);
  if (lexer.accept("for")) return parse_for(lexer);
  if (lexer.accept("set")) return parse_set(lexer);
  if (!lexer.accept("generation")) lexer.refuse("if, for or set");
  lexer.expect("%}");
  Statement body = parse_body(lexer);
  expect_tag(lexer, "endgeneration");
  return body;
}

// Parses up to the tag that ends or continues the enclosing block.
Statement parse_body(Lexer& lexer) {
  const auto is_over = [&] {
    const std::string& word = lexer.peek(1).text;
    return lexer.peek().kind == Token::kEnd ||
           (lexer.sees("{%") && (word.starts_with("end") || word == "else" || word == "elif"));
  };
  std::vector<Statement> statements;
  while (!is_over()) statements.push_back(lexer.nested([&] { return parse_statement(lexer); }));
  return [statements](Context& context, std::string& out) {
    for (const Statement& statement : statements) {
      context.spend(kStatementWork);
      statement(context, out);
    }
  };
}

}  // namespace

Template::Template(const std::string& source) {
  Lexer lexer(source);
  const Statement body = parse_body(lexer);
  if (lexer.peek().kind != Token::kEnd) lexer.refuse("the end");
  render_ = [body](const Value& variables) {
    Context context(variables);
    std::string out;
    try {
      body(context, out);
    } catch (const Value::exception& error) {
      rt::refuse(error.what());
    }
    return out;
  };
}

}  // namespace rt::jinja

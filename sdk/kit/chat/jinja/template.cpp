#include <runtime/kit/chat/jinja.hpp>

#include "expression.h"
#include "operators.h"
#include "printing.h"

namespace rt::jinja {
namespace {

enum class Flow : uint8_t { kNext, kBreak, kContinue };
using Statement = std::function<Flow(Context&, Text& out)>;

// Assigns to one name, or unpacks a list into several.
void set_all(Context& context, const List& names, const Value& value) {
  if (names.size() == 1) return context.set(names[0], value);
  const Value items = items_of(value);
  if (items.list().size() != names.size())
    rt::refuse("it unpacks ", items.list().size(), " values into ", names.size(), " names");
  for (size_t i = 0; i < names.size(); ++i) context.set(names[i], items.list()[i]);
}

Value loop_state(const List& items, size_t i) {
  static const List names{"index0",   "last",   "first",    "index",   "revindex0",
                          "revindex", "length", "previtem", "nextitem"};
  const size_t count = items.size();
  const List values{i,
                    i + 1 == count,
                    i == 0,
                    i + 1,
                    count - i - 1,
                    count - i,
                    count,
                    i > 0 ? items[i - 1] : Value(),
                    i + 1 < count ? items[i + 1] : Value()};
  Dict state;
  for (size_t k = 0; k < names.size(); ++k) state.emplace_back(names[k], values[k]);
  return state;
}

// Returns what `body` prints, in a scope of its own. `prepare` sets that scope's variables.
Value captured(
    Context& context, size_t parent, const Statement& body,
    const std::function<void()>& prepare = [] {}) {
  return context.in_scope(parent, [&] {
    prepare();
    Text out;
    body(context, out);
    return Value(std::move(out));
  });
}

Statement printing(const Expression& value) {
  return [value](Context& context, Text& out) {
    // A macro may run inside the expression, while this text waits.
    const Budget::Lease lease(out.memory());
    print(value(context), out);
    return Flow::kNext;
  };
}

class StatementParser {
 public:
  explicit StatementParser(Lexer& lexer) : lexer_(lexer) {}

  // Parses up to the tag that ends or continues the enclosing block.
  Statement body() {
    const auto is_over = [&] {
      const std::string& word = lexer_.peek(1).text;
      return lexer_.peek().kind == Token::kEnd ||
             (lexer_.sees("{%") && (word.starts_with("end") || word == "else" || word == "elif"));
    };
    std::vector<Statement> statements;
    while (!is_over()) statements.push_back(lexer_.nested([&] { return statement(); }));
    return [all = std::make_shared<const std::vector<Statement>>(std::move(statements))](
               Context& context, Text& out) {
      for (const Statement& one : *all) {
        const Flow flow = context.nested([&] { return one(context, out); });
        if (flow != Flow::kNext) return flow;
      }
      return Flow::kNext;
    };
  }

 private:
  bool accept_tag(std::string_view name) {
    return lexer_.sees(name, 1) && lexer_.accept("{%") && lexer_.accept(name);
  }

  // Parses the end of an opening tag, and the body that follows.
  Statement block(bool is_in_loop) {
    lexer_.expect("%}");
    const bool was_in_loop = std::exchange(is_in_loop_, is_in_loop);
    Statement statements = body();
    is_in_loop_ = was_in_loop;
    return statements;
  }

  void close(std::string_view name) {
    if (!accept_tag(name)) lexer_.refuse(name);
    lexer_.expect("%}");
  }

  // Parses an optional else block, and the closing tag.
  Statement otherwise(std::string_view closing) {
    Statement statements = accept_tag("else")
                               ? block(is_in_loop_)
                               : [](Context& /*context*/, Text& /*out*/) { return Flow::kNext; };
    close(closing);
    return statements;
  }

  List names() {
    const bool has_parentheses = lexer_.accept("(");
    List all{lexer_.take(Token::kName)};
    while (lexer_.accept(",")) all.emplace_back(lexer_.take(Token::kName));
    if (has_parentheses) lexer_.expect(")");
    return all;
  }

  Statement conditional() {
    std::vector<std::pair<Expression, Statement>> branches;
    do {
      const Expression condition = parse_expression(lexer_);
      branches.emplace_back(condition, block(is_in_loop_));
    } while (accept_tag("elif"));
    return [branches, last = otherwise("endif")](Context& context, Text& out) {
      for (const auto& [condition, branch] : branches) {
        if (condition(context).is_true()) return branch(context, out);
      }
      return last(context, out);
    };
  }

  // Parses what a loop goes through, with its optional condition.
  Expression loop_items(const List& targets) {
    const Expression source = parse_expression(lexer_, /*allows_if=*/false);
    if (!lexer_.accept("if"))
      return [source](Context& context) { return items_of(source(context)); };
    return [=, condition = parse_expression(lexer_)](Context& context) {
      const Value all = items_of(source(context));
      List kept;
      for (const Value& one : all.list()) {
        const bool is_kept = context.in_scope(context.scope(), [&] {
          set_all(context, targets, one);
          return condition(context).is_true();
        });
        if (is_kept) kept.push_back(one);
      }
      return Value(std::move(kept));
    };
  }

  Statement loop() {
    const List targets = names();
    lexer_.expect("in");
    const Expression source = loop_items(targets);
    const Statement each = block(/*is_in_loop=*/true);
    return [=, name = Value("loop"), if_empty = otherwise("endfor")](Context& context, Text& out) {
      const Value items = source(context);
      // Jinja runs the else block unless some pass reaches the end of the body.
      bool has_finished = false;
      for (size_t i = 0; i < items.list().size(); ++i) {
        const Flow flow = context.in_scope(context.scope(), [&] {
          set_all(context, targets, items.list()[i]);
          context.set(name, loop_state(items.list(), i));
          return each(context, out);
        });
        if (flow == Flow::kBreak) break;
        has_finished = has_finished || flow == Flow::kNext;
      }
      return has_finished
                 ? Flow::kNext
                 : context.in_scope(context.scope(), [&] { return if_empty(context, out); });
    };
  }

  // Parses further filters and a block. The result is the block's text after all the filters.
  Expression filtered_block(std::vector<Step> filters, std::string_view closing) {
    while (lexer_.accept("|")) filters.push_back(parse_filter(lexer_));
    const Statement inner = block(/*is_in_loop=*/false);
    close(closing);
    return [=](Context& context) {
      Value text = captured(context, context.scope(), inner);
      for (const Step& filter : filters) text = filter(context, text);
      return text;
    };
  }

  Statement assignment() {
    const List targets = names();
    const Value member = lexer_.accept(".") ? Value(lexer_.take(Token::kName)) : Value();
    const bool is_inline = lexer_.accept("=");
    const Expression source = is_inline ? parse_tuple(lexer_) : filtered_block({}, "endset");
    if (is_inline) lexer_.expect("%}");
    return [=](Context& context, Text& out) {
      const Budget::Lease lease(out.memory());
      const Value value = source(context);
      if (member.is_undefined()) {
        set_all(context, targets, value);
      } else if (const Value holder = context.get(targets[0]); holder.as_namespace() != nullptr) {
        assign(context.members_of(*holder.as_namespace()), member, value);
      } else {
        rt::refuse(targets[0].string(), " is not a namespace");
      }
      return Flow::kNext;
    };
  }

  struct Macro {
    Value operator()(Context& context, size_t parent, const Arguments& arguments) const {
      std::vector<std::string_view> spellings;
      for (const Value& parameter : parameters) spellings.emplace_back(parameter.string());
      const List given = arguments.bind(name.string(), spellings);
      return captured(context, parent, body, [&] {
        for (size_t i = 0; i < parameters.size(); ++i) {
          const bool is_passed =
              i < arguments.positional.size() || find(arguments.named, parameters[i]) != nullptr;
          context.set(parameters[i],
                      is_passed || !defaults[i] ? given[i] : (*defaults[i])(context));
        }
      });
    }

    Value name;
    List parameters;
    std::vector<std::optional<Expression>> defaults;
    Statement body;
  };

  Statement definition() {
    const auto macro = std::make_shared<Macro>();
    macro->name = lexer_.take(Token::kName);
    for (lexer_.expect("("); !lexer_.accept(")");) {
      macro->parameters.emplace_back(lexer_.take(Token::kName));
      macro->defaults.push_back(lexer_.accept("=") ? std::optional(parse_expression(lexer_))
                                                   : std::nullopt);
      if (!lexer_.sees(")")) lexer_.expect(",");
    }
    macro->body = block(/*is_in_loop=*/false);
    close("endmacro");
    return [macro](Context& context, Text& /*out*/) {
      const Function call = [macro, parent = context.scope()](Context& caller,
                                                              const Arguments& given) {
        return (*macro)(caller, parent, given);
      };
      context.set(macro->name, Value(call));
      return Flow::kNext;
    };
  }

  Statement generation() {
    return printing([inner = filtered_block({}, "endgeneration")](Context& context) {
      Text text("", kGenerationStart);
      text.append(inner(context).text()).append(Text("", kGenerationEnd));
      return Value(std::move(text));
    });
  }

  Statement statement() {
    if (lexer_.peek().kind == Token::kText)
      return printing(
          [text = Value(lexer_.take(Token::kText))](Context& /*context*/) { return text; });
    if (lexer_.accept("{{")) {
      const Expression value = parse_tuple(lexer_);
      lexer_.expect("}}");
      return printing(value);
    }
    lexer_.expect("{%");
    if (lexer_.accept("if")) return conditional();
    if (lexer_.accept("for")) return loop();
    if (lexer_.accept("set")) return assignment();
    if (lexer_.accept("macro")) return definition();
    if (lexer_.accept("generation")) return generation();
    if (lexer_.accept("filter"))
      return printing(filtered_block({parse_filter(lexer_)}, "endfilter"));
    const bool is_break = lexer_.sees("break");
    if (!is_in_loop_ || !(lexer_.accept("break") || lexer_.accept("continue")))
      lexer_.refuse("if, for, set, macro, filter or generation, or break or continue in a loop");
    lexer_.expect("%}");
    return [is_break](Context& /*context*/, Text& /*out*/) {
      return is_break ? Flow::kBreak : Flow::kContinue;
    };
  }

  Lexer& lexer_;
  bool is_in_loop_ = false;
};

struct Extent {
  void add(const Value& value) {
    ++values;
    bytes += sizeof(Value) + (value.is_text() ? value.text().size() : 0);
    if (value.is_list()) {
      for (const Value& one : value.list()) add(one);
    } else if (value.is_dict()) {
      for (const auto& [key, one] : value.dict()) {
        bytes += key.text().size();
        add(one);
      }
    }
  }

  size_t values = 0, bytes = 0;
};

}  // namespace

Template::Template(const std::string& source) {
  Lexer lexer(source);
  const Statement body = StatementParser(lexer).body();
  if (lexer.peek().kind != Token::kEnd) lexer.refuse("the end");
  render_ = [body](const Value& variables) {
    Extent extent;
    extent.add(variables);
    const Budget budget(extent.values, extent.bytes);
    Context context(variables.dict());
    Text out;
    body(context, out);
    return out;
  };
}

std::string Template::render(const nlohmann::ordered_json& variables) const {
  return render_(Value::from_json(variables)).bytes();
}

Text Template::trace(const Value& variables) const {
  return render_(variables);
}

}  // namespace rt::jinja

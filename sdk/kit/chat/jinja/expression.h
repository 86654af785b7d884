#pragma once

#include "context.h"
#include "lexer.h"

namespace rt::jinja {

// A compiled expression. Copies share its code.
class Expression {
 public:
  template <std::invocable<Context&> Evaluate>
  Expression(Evaluate evaluate) : evaluate_(std::make_shared<Code>(std::move(evaluate))) {}

  Value operator()(Context& context) const {
    return context.nested([&] { return (*evaluate_)(context); });
  }

 private:
  using Code = std::function<Value(Context&)>;

  std::shared_ptr<const Code> evaluate_;
};

// One link of a chain such as `a.b[0] | trim`, which maps the value so far to the next.
using Step = std::function<Value(Context&, const Value&)>;

// Without `allows_if`, a following "if" is left for the caller.
Expression parse_expression(Lexer& lexer, bool allows_if = true);
// Like `parse_expression`, but several expressions with commas between them make a tuple.
Expression parse_tuple(Lexer& lexer);
// Parses a filter's name and its arguments.
Step parse_filter(Lexer& lexer);

}  // namespace rt::jinja

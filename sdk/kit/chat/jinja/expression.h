#pragma once

#include "context.h"
#include "lexer.h"

namespace rt::jinja {

// A compiled expression. Copies share its code, and each result counts against the work budget.
class Expression {
 public:
  template <std::invocable<Context&> Evaluate>
  Expression(Evaluate evaluate) : evaluate_(std::make_shared<Function>(std::move(evaluate))) {}

  Value operator()(Context& context) const {
    Value result = (*evaluate_)(context);
    context.spend_on(result);
    return result;
  }

 private:
  using Function = std::function<Value(Context&)>;

  std::shared_ptr<const Function> evaluate_;
};

// Without `allows_if`, a following "if" is left for the caller.
Expression parse_expression(Lexer& lexer, bool allows_if = true);

}  // namespace rt::jinja

#pragma once

#include "tokenizers/jinja/lexer.h"
#include "tokenizers/jinja/values.h"

namespace jinja {

// Objects of variables, the innermost last.
using Scopes = std::vector<Value>;
// Null if no scope has it.
Value* find_variable(Scopes& scopes, const std::string& name);

using Expression = std::function<Value(Scopes&)>;

// Without `allows_if`, a following "if" is left for the caller.
Expression parse_expression(Lexer& lexer, bool allows_if = true);

}  // namespace jinja

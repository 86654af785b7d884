// The state of one rendering: its variables, and its remaining work budget.
#pragma once

#include "values.h"

namespace rt::jinja {

class Context {
 public:
  // `variables` is an object.
  explicit Context(const Value& variables);

  // Returns null if no scope has the variable.
  Value* find(const std::string& name);

  // Work is counted in bytes produced. These refuse a runaway template, and values nested too
  // deeply.
  void spend(size_t bytes);
  void spend_on(const Value& value);

  std::vector<Value> scopes;  // objects, the innermost last

 private:
  double work_left_;
};

}  // namespace rt::jinja

// The state of one rendering: its variables, and the work that it may still do.
#pragma once

#include "values.h"

namespace rt::jinja {

class Context {
 public:
  // `variables` is an object.
  explicit Context(const Value& variables);

  // Null if no scope has it.
  Value* find(const std::string& name);

  // Work counts in bytes made. These refuse a template that runs away, or nests values too deep.
  void spend(size_t bytes);
  void spend_on(const Value& value);

  std::vector<Value> scopes;  // objects, the innermost last

 private:
  double work_left_;
};

}  // namespace rt::jinja

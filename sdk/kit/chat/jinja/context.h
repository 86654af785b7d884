// The variables and namespaces of one rendering.
#pragma once

#include <deque>

#include "value.h"

namespace rt::jinja {

class Context {
 public:
  explicit Context(Dict variables) : scopes_{{std::move(variables), 0}} {}

  // Returns an undefined value if no visible scope has the variable.
  Value get(const Value& name) const;
  void set(const Value& name, Value value) {
    assign(scopes_.back().variables, name, std::move(value));
  }

  // Runs `work` in a new scope. That sees the variables of `parent`, which for a macro is the scope
  // of its definition. An error ends the rendering, so nothing is restored after one.
  template <typename Work>
  auto in_scope(size_t parent, const Work& work) {
    if (parent >= scopes_.size())
      rt::refuse("a macro is called after the end of the block that defines it");
    scopes_.push_back({{}, parent});
    auto result = work();
    scopes_.pop_back();
    return result;
  }
  size_t scope() const { return scopes_.size() - 1; }

  // Runs `work` one level deeper, and refuses recursion that could overflow the stack.
  template <typename Work>
  auto nested(const Work& work) {
    Budget::step();
    if (++depth_ > kMaxDepth) rt::refuse("its macros recurse too deeply");
    auto result = work();
    --depth_;
    return result;
  }

  Value add_namespace(Dict members);
  Dict& members_of(const Namespace& space) { return namespaces_[space.index].members; }

 private:
  static constexpr int kMaxDepth = 512;

  struct Scope {
    Dict variables;
    size_t parent;
  };
  struct Members {
    explicit Members(Dict given)
        : members(std::move(given)),
          lease(sizeof(Members) + members.size() * sizeof(Dict::value_type)) {}

    Dict members;
    Budget::Lease lease;
  };

  std::vector<Scope> scopes_;
  std::deque<Members> namespaces_;
  int depth_ = 0;
};

}  // namespace rt::jinja

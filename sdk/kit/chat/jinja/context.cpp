#include "context.h"

namespace rt::jinja {

Value Context::get(const Value& name) const {
  for (size_t index = scope();; index = scopes_[index].parent) {
    if (const Value* found = find(scopes_[index].variables, name)) return *found;
    if (index == 0) return {};
  }
}

Value Context::add_namespace(Dict members) {
  namespaces_.emplace_back(std::move(members));
  return Namespace{namespaces_.size() - 1};
}

}  // namespace rt::jinja

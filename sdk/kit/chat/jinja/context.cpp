#include "context.h"

#include <ranges>

namespace rt::jinja {
namespace {

constexpr int kMaxDepth = 64;
constexpr size_t kMaxValueBytes = 1 << 28;
constexpr double kFreeWork = 1 << 22, kCopiesPerValue = 64;

struct Extent {
  void add(const Value& value, int depth = 0) {
    if (depth > kMaxDepth) rt::refuse("it makes a value that is nested over ", kMaxDepth, " deep");
    ++values;
    bytes += sizeof(Value);
    if (value.is_string()) bytes += value.get_ref<const std::string&>().size();
    if (!value.is_structured()) return;
    for (auto item = value.begin(); item != value.end(); ++item) {
      bytes += value.is_object() ? item.key().size() : 0;
      add(*item, depth + 1);
    }
  }

  size_t values = 0, bytes = 0;
};

}  // namespace

Context::Context(const Value& variables) : scopes(1, variables) {
  // Reading a variable copies it, and normal templates read the whole list of messages once per
  // message.
  Extent given;
  given.add(variables);
  work_left_ = kFreeWork + kCopiesPerValue * static_cast<double>(given.values * given.bytes);
}

Value* Context::find(const std::string& name) {
  for (Value& scope : std::views::reverse(scopes)) {
    if (scope.contains(name)) return &scope.at(name);
  }
  return nullptr;
}

void Context::spend(size_t bytes) {
  work_left_ -= static_cast<double>(bytes);
  if (work_left_ < 0 || bytes > kMaxValueBytes)
    rt::refuse("it does too much work for a conversation of this size");
}

void Context::spend_on(const Value& value) {
  Extent made;
  made.add(value);
  spend(made.bytes);
}

}  // namespace rt::jinja

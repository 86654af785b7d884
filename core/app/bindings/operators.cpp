// Calls any ATen operator by name, converting tagged values according to its schema.
#include <ATen/core/dispatch/Dispatcher.h>

#include <mutex>

#include "bindings/tables.h"
#include "device/dtype.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

using c10::IValue;
using c10::TypeKind;

struct Operator : rt_operator {
  c10::OperatorHandle handle;
  std::string name;
};

const Operator& find_operator(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Operator> found;
  const std::scoped_lock lock(mutex);
  if (const auto known = found.find(name); known != found.end()) return known->second;

  const size_t dot = name.find('.');
  const std::string base = "aten::" + name.substr(0, dot);
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {base, dot == std::string::npos ? "" : name.substr(dot + 1)});
  if (!handle) {
    std::vector<std::string> overloads;
    for (const c10::OperatorName& other : c10::Dispatcher::singleton().getAllOpNames()) {
      if (other.name == base) overloads.push_back("\"" + other.overload_name + "\"");
    }
    fail("there is no operator {}; the overloads of {} are: {}", name, base,
         overloads.empty() ? "none" : fmt::format("{}", fmt::join(overloads, ", ")));
  }
  if (handle->hasTag(at::Tag::nondeterministic_seeded)) {
    fail(
        "the operator {} may use random numbers that depend on the layout; use the layers random, "
        "dropout or attention",
        name);
  }
  return found.emplace(name, Operator{{}, *handle, name}).first->second;
}

std::optional<IValue> to_ivalue(const rt_value& value, const c10::Type& type);

std::optional<IValue> to_list(const rt_value& value, const c10::TypePtr& item_type) {
  // Kernels unbox symbolic integers from a list of plain ones.
  c10::impl::GenericList list(item_type->kind() == TypeKind::SymIntType ? c10::IntType::get()
                                                                        : item_type);
  for (const rt_value& item : span_of(value.items, value.count)) {
    const std::optional<IValue> converted = to_ivalue(item, *item_type);
    if (!converted) return std::nullopt;
    list.push_back(*converted);
  }
  return list;
}

// Returns nullopt if the value does not fit the type.
std::optional<IValue> to_ivalue(const rt_value& value, const c10::Type& type) {
  const TypeKind kind = type.kind();
  if (kind == TypeKind::OptionalType) {
    return value.kind == RT_VALUE_NONE ? std::optional(IValue())
                                       : to_ivalue(value, *type.containedType(0));
  }
  const bool is_scalar = kind == TypeKind::NumberType;
  switch (value.kind) {
    case RT_VALUE_TENSOR:
      if (kind == TypeKind::TensorType) return for_any_operator(value.tensor);
      break;
    case RT_VALUE_BOOL:
      if (kind == TypeKind::BoolType || is_scalar) return value.integer != 0;
      break;
    case RT_VALUE_INT:
      if (kind == TypeKind::IntType || kind == TypeKind::SymIntType || is_scalar)
        return value.integer;
      if (kind == TypeKind::FloatType) return static_cast<double>(value.integer);
      break;
    case RT_VALUE_FLOAT:
      if (kind == TypeKind::FloatType || is_scalar) return value.real;
      break;
    case RT_VALUE_STRING:
      if (kind == TypeKind::StringType) return required_text(value.string, "a string");
      break;
    case RT_VALUE_DTYPE:
      if (kind == TypeKind::ScalarTypeType) return from_abi(static_cast<rt_dtype>(value.integer));
      break;
    case RT_VALUE_LIST:
      if (kind == TypeKind::ListType) return to_list(value, type.containedType(0));
      break;
    default:
      break;
  }
  return std::nullopt;
}

torch::jit::Stack build_stack(const Operator& op, std::span<const rt_value> given) {
  const c10::FunctionSchema& schema = op.handle.schema();
  const std::vector<c10::Argument>& arguments = schema.arguments();
  if (given.size() > arguments.size()) {
    fail("{}: got {} arguments for {}", op.name, given.size(), c10::str(schema));
  }
  torch::jit::Stack stack;
  stack.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool omitted = i >= given.size() || given[i].kind == RT_VALUE_DEFAULT;
    // A factory operator has no input tensor to take the device from.
    const bool creates = omitted && arguments[i].name() == "device" &&
                         std::ranges::none_of(stack, &IValue::isTensor);
    std::optional<IValue> value = creates   ? std::optional(IValue(device().place))
                                  : omitted ? arguments[i].default_value()
                                            : to_ivalue(given[i], *arguments[i].real_type());
    if (!value) {
      fail("{}: the argument {} is {}; the schema is {}", op.name, arguments[i].name(),
           omitted ? "missing" : "of the wrong type", c10::str(schema));
    }
    stack.push_back(std::move(*value));
  }
  return stack;
}

void flatten(const IValue& value, std::vector<IValue>& out) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) flatten(item, out);
  } else if (value.isTensor() || value.isInt() || value.isDouble() || value.isBool() ||
             value.isNone()) {
    out.push_back(value);
  } else {
    fail("the operator gave a {}, which cannot be passed to a plugin", value.tagKind());
  }
}

rt_value to_result(const IValue& value) {
  if (value.isInt()) return {.kind = RT_VALUE_INT, .integer = value.toInt()};
  if (value.isDouble()) return {.kind = RT_VALUE_FLOAT, .real = value.toDouble()};
  if (value.isBool()) return {.kind = RT_VALUE_BOOL, .integer = value.toBool() ? 1 : 0};
  if (value.isNone() || !value.toTensor().defined()) return {};
  return {.kind = RT_VALUE_TENSOR, .tensor = wrap(value.toTensor())};
}

}  // namespace

void add_operator_functions(rt_host& host) {
  host.operator_find = [](const char* name, const rt_operator** out) {
    return guard([&] { *out = &find_operator(required_text(name, "an operator's name")); });
  };
  host.operator_call = [](const rt_operator* handle, const rt_value* arguments,
                          int32_t argument_count, rt_value* results, int32_t* result_count) {
    return guard([&] {
      const auto* op = static_cast<const Operator*>(handle);
      torch::jit::Stack stack = build_stack(*op, span_of(arguments, argument_count));
      op->handle.callBoxed(stack);
      std::vector<IValue> values;
      for (const IValue& value : stack) flatten(value, values);
      if (std::ssize(values) > *result_count) {
        fail("{} gave {} results, but there is room for {}", op->name, values.size(),
             *result_count);
      }
      std::ranges::transform(values, results, to_result);
      *result_count = static_cast<int32_t>(values.size());
    });
  };
}

}  // namespace runtime

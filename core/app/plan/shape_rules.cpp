#include "plan/shape_rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/empty.h>

#include "device/device.h"

namespace runtime {
namespace {

using c10::DispatchKey;
using c10::IValue;
using Values = std::vector<IValue>;
using Rule = Values (*)(const c10::OperatorHandle& op, const Values& arguments);

IValue with_each_tensor(const IValue& value, at::Tensor (*change)(const at::Tensor&)) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(with_each_tensor(item, change));
  return list;
}

at::Tensor same_shape(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), device().options(tensor.scalar_type()));
}

// This rule suits any operator whose shapes do not depend on values, but is slow for large tensors.
Values run_on_zeros(const c10::OperatorHandle& op, const Values& arguments) {
  Values stack;
  for (const IValue& argument : arguments)
    stack.push_back(with_each_tensor(argument, to_main_memory));
  op.callBoxed(stack);
  for (IValue& result : stack) result = with_each_tensor(result, same_shape);
  return stack;
}

std::vector<int64_t> broadcast_shape(const c10::OperatorHandle& op, const Values& arguments) {
  std::vector<int64_t> shape;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor() && arguments[i].toTensor().defined() &&
        !op.schema().arguments()[i].is_out())
      shape = at::infer_size(shape, arguments[i].toTensor().sizes());
  }
  return shape;
}

Values written_arguments(const c10::OperatorHandle& op, const Values& arguments) {
  Values results;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.schema().is_mutable({c10::SchemaArgType::input, i})) continue;
    // The operator would resize an empty `out`.
    if (op.schema().arguments()[i].is_out() && arguments[i].isTensor() &&
        arguments[i].toTensor().numel() == 0) {
      arguments[i].toTensor().resize_(
          op.hasTag(at::Tag::pointwise)
              ? broadcast_shape(op, arguments)
              : run_on_zeros(op, arguments).at(results.size()).toTensor().sizes().vec());
    }
    results.push_back(arguments[i]);
  }
  results.resize(op.schema().returns().size());
  return results;
}

// The result's dtype comes from running the operator on one element of each tensor.
Values pointwise(const c10::OperatorHandle& op, const Values& arguments) {
  const std::vector<int64_t> shape = broadcast_shape(op, arguments);
  Values corners;
  for (const IValue& argument : arguments) {
    corners.push_back(with_each_tensor(argument, [](const at::Tensor& tensor) {
      return tensor.new_empty(std::vector<int64_t>(tensor.dim(), 1));
    }));
  }
  Values results = run_on_zeros(op, corners);
  for (IValue& result : results) result = result.toTensor().new_empty(shape);
  return results;
}

Values like_first(const c10::OperatorHandle& /*op*/, const Values& arguments) {
  return {same_shape(arguments[0].toTensor())};
}

Values index_select(const c10::OperatorHandle& /*op*/, const Values& arguments) {
  const at::Tensor& source = arguments[0].toTensor();
  std::vector<int64_t> shape = source.sizes().vec();
  shape.at(c10::maybe_wrap_dim(arguments[1].toInt(), source.dim())) =
      arguments[2].toTensor().numel();
  return {source.new_empty(shape)};
}

Values convolution(const c10::OperatorHandle& op, const Values& arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &weight = arguments[1].toTensor();
  if (const bool is_transposed = arguments[6].toBool(); is_transposed)
    return run_on_zeros(op, arguments);
  const auto for_each_side = [&](size_t index) {
    std::vector<int64_t> values = arguments[index].toIntVector();
    values.resize(weight.dim() - 2, values.front());
    return values;
  };
  return {input.new_empty(at::native::conv_output_size(
      input.sizes(), weight.sizes(), for_each_side(4), for_each_side(3), for_each_side(5)))};
}

Values convolution_backward(const c10::OperatorHandle& /*op*/, const Values& arguments) {
  const at::Tensor &input = arguments[1].toTensor(), &weight = arguments[2].toTensor();
  const c10::List<bool> is_wanted = arguments.back().toBoolList();
  return {is_wanted[0] ? same_shape(input) : at::Tensor(),
          is_wanted[1] ? same_shape(weight) : at::Tensor(),
          is_wanted[2] ? input.new_empty({arguments[0].toTensor().size(1)}) : at::Tensor()};
}

template <Rule Shapes>
void kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto first = stack->end() - std::ssize(op.schema().arguments());
  const Values arguments(first, stack->end());
  stack->erase(first, stack->end());
  std::ranges::move(Shapes(op, arguments), std::back_inserter(*stack));
}

template <Rule Shapes>
void use(const c10::OperatorName& name) {
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;  // never undone
  registrations.push_back(c10::Dispatcher::singleton().registerImpl(
      name, DispatchKey::Meta, c10::KernelFunction::makeFromBoxedFunction<kernel<Shapes>>(),
      std::nullopt, nullptr, "a dry run"));
}

struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void register_shape_rules() {
  NoWarnings silence;  // LibTorch warns when a kernel is replaced.
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    const auto has = [&](DispatchKey key) { return op->hasKernelForDispatchKey(key); };
    if (!op || !has(DispatchKey::CPU) || has(DispatchKey::Meta) ||
        has(DispatchKey::CompositeImplicitAutograd) ||
        has(DispatchKey::CompositeExplicitAutograd) ||
        has(DispatchKey::CompositeExplicitAutogradNonFunctional))
      continue;
    op->schema().is_mutable()        ? use<written_arguments>(name)
    : op->hasTag(at::Tag::pointwise) ? use<pointwise>(name)
                                     : use<run_on_zeros>(name);
  }
  // LibTorch's own rules for these two fail on a tensor with no rows.
  use<like_first>({"aten::index_add", ""});
  use<written_arguments>({"aten::index_add_", ""});
  use<index_select>({"aten::index_select", ""});
  use<convolution>({"aten::convolution", ""});
  use<convolution_backward>({"aten::convolution_backward", ""});
  use<run_on_zeros>({"aten::_local_scalar_dense", ""});
}

}  // namespace runtime

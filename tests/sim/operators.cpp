#include "operators.h"

#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "basic_operators.h"
#include "gpus.h"
#include "steps.h"
#include "tensors.h"

namespace runtime::sim {
namespace {

using c10::DispatchKey;
using c10::IValue;

// Attention takes its unfused path on these GPUs. With the CPU on it too, both round alike.
[[gnu::constructor]] void unfuse_cpu_attention() {
  at::globalContext().setSDPUseFlash(false);
}

std::map<std::string, Compute>& rules() {
  static auto& only = *new std::map<std::string, Compute>;
  return only;
}

// Such as "add.Tensor".
std::string short_name(const c10::OperatorName& name) {
  return name.name.substr(name.name.find("::") + 2) + (name.overload_name.empty() ? "" : ".") +
         name.overload_name;
}

struct Operator {
  explicit Operator(const c10::OperatorHandle& op) : name(short_name(op.operator_name())) {
    const std::vector<c10::Argument>& results = op.schema().returns();
    is_view = !results.empty() && results[0].alias_info() != nullptr &&
              !results[0].alias_info()->isWrite();
    is_view = is_view || name.starts_with("set_.source") || name == "is_set_to";
    // These read a value of the device on the host, where the others take it by pointer.
    const bool reads_value = name == "masked_fill_.Tensor" || name == "index_fill_.int_Tensor";
    may_wait = reads_value || op.hasTag(at::Tag::dynamic_output_shape) ||
               op.hasTag(at::Tag::data_dependent_output) || name.starts_with("_index_put_impl") ||
               name.starts_with("index.");
    takes_host_scalars = reads_value || op.hasTag(at::Tag::pointwise) || name == "fill_.Tensor" ||
                         name.starts_with("_index_put_impl");
    if (const auto found = rules().find(name); found != rules().end()) rule = found->second;
  }

  std::string name;
  bool is_view, may_wait, takes_host_scalars;
  Compute rule = nullptr;
};

const Operator& operator_of(const c10::OperatorHandle& op) {
  static auto& known = *new std::map<const c10::FunctionSchema*, Operator>;
  const auto lock = lock_state();
  return known.try_emplace(&op.schema(), op).first->second;
}

// For an operator that may wait. The CUDA kernel needs a value or a size on the host.
bool waits(const Call& call, const std::vector<IValue>& on_device) {
  if (!call["output_size"].isNone()) return false;
  if (const IValue& indices = call["indices"]; indices.isList()) {
    return std::ranges::any_of(indices.toListRef(), [](const IValue& index) {
      return index.isTensor() && index.toTensor().scalar_type() == at::kBool;
    });
  }
  return call["value"].isNone() || on_device.back().toTensor().is_cuda();
}

template <typename Convert>
IValue with_each_tensor(const IValue& value, const Convert& convert) {
  if (value.isTensor()) return value.toTensor().defined() ? convert(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, with_each_tensor(list.get(i), convert));
  return list;
}

// The tensors of one call. Views share what their tensors share, so that the CPU kernel's checks
// for overlap still work.
class Views {
 public:
  explicit Views(const Operator& op) : op_(op), tick_(enqueue(current_stream())) {}

  at::Tensor view_of(const at::Tensor& tensor, const c10::Argument& argument) {
    const bool writes = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    if (!tensor.is_cuda()) {
      if (tensor.dim() == 0 && !writes && op_.takes_host_scalars) return tensor;
      violate(Rule::kMixedDevices,
              "`{}` got {} as `{}`, expected all its tensors on the GPU; move it with to_device",
              op_.name, describe(tensor), argument.name());
    }
    use_tensor(tensor, {op_.name, tick_, writes});
    counts().bytes[op_.name] +=
        std::min(extent_in_bytes(tensor), static_cast<int64_t>(tensor.nbytes()));
    c10::Storage storage;
    for (const auto& [original, view] : pairs_) {
      if (original.is_same(tensor)) return view;
      if (original.is_alias_of(tensor) && original.numel() > 0) storage = view.storage();
    }
    // An empty `out` gets a tensor that the kernel can resize.
    pairs_.emplace_back(
        tensor, tensor.numel() == 0
                    ? at::empty(tensor.sizes(), tensor.scalar_type())
                    : host_view(tensor, storage ? storage : host_storage(tensor.storage())));
    return pairs_.back().second;
  }

  void follow_resizes() const {
    for (const auto& [original, view] : pairs_) {
      if (original.sizes() == view.sizes()) continue;
      const at::Tensor resized = device_copy(view, op_.name);
      original.unsafeGetTensorImpl()->set_storage_keep_dtype(resized.storage());
      original.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes(), view.strides(), 0);
    }
  }

  at::Tensor on_device(const at::Tensor& result) const {
    for (const auto& [original, view] : pairs_) {
      if (view.is_same(result)) return original;
    }
    counts().bytes[op_.name] += static_cast<int64_t>(result.nbytes());
    return device_copy(result, op_.name);
  }

 private:
  const Operator& op_;
  Tick tick_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs_;  // on the device, and on the host
};

void run_operator(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const Operator& op = operator_of(handle);
  if (op.is_view) return handle.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);

  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const std::vector<c10::Argument>& schema = handle.schema().arguments();
  const std::vector<IValue> arguments = torch::jit::pop(*stack, schema.size());
  Views views(op);
  Call call(handle, op.name, arguments);
  for (size_t i = 0; i < schema.size(); ++i) {
    const auto view = [&](const at::Tensor& tensor) { return views.view_of(tensor, schema[i]); };
    call.arguments[i] =
        arguments[i].isDevice() ? c10::Device(c10::kCPU) : with_each_tensor(arguments[i], view);
    if (schema[i].name() == "generator" && arguments[i].isNone())
      call.arguments[i] = gpu_generator();
  }
  if (op.may_wait && waits(call, arguments)) {
    note_wait(fmt::format("`{}`", op.name == "_local_scalar_dense" ? "item" : op.name));
    make_host_wait(clock_of(current_stream()));
  }
  std::vector<IValue> results;
  if (op.rule != nullptr) {
    std::ranges::copy(op.rule(call), std::back_inserter(results));
  } else {
    results = call.run_cpu_kernel();
  }
  views.follow_resizes();
  for (size_t i = 0; i < results.size(); ++i) {
    // A rule gives only tensors. No caller reads a result that is a number.
    const bool is_number = op.rule != nullptr &&
                           handle.schema().returns()[i].type()->kind() != c10::TypeKind::TensorType;
    const IValue result = is_number ? IValue(0) : results[i];
    stack->push_back(
        with_each_tensor(result, [&](const at::Tensor& made) { return views.on_device(made); }));
  }
  ++counts().launches[op.name];
}

}  // namespace

const IValue& Call::operator[](const char* argument) const {
  static const IValue none;
  const std::optional<int> index = op_.schema().argumentIndexWithName(argument);
  return index ? arguments[*index] : none;
}

at::Tensor Call::tensor(const char* argument) const {
  const IValue& value = (*this)[argument];
  return value.isNone() ? at::Tensor() : value.toTensor();
}

std::vector<IValue> Call::run_cpu_kernel() const {
  std::vector<IValue> stack = arguments;
  op_.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), &stack);
  return stack;
}

OperatorRule::OperatorRule(std::initializer_list<const char*> names, Compute compute) {
  for (const char* name : names) rules()[name] = compute;
}

void register_operators() {
  const auto kernel = [] { return torch::CppFunction::makeFromBoxedFunction<&run_operator>(); };
  // Registrations last as long as their libraries.
  auto& all = *new torch::Library(torch::Library::IMPL, "_", DispatchKey::CUDA, __FILE__, __LINE__);
  auto& aten =
      *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  all.fallback(kernel());
  register_basic_operators(aten);
  // A composite kernel comes before the fallback, even where a real GPU has a kernel of its own.
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("aten::")) continue;
    const c10::OperatorHandle op = *dispatcher.findOp(name);
    const bool is_composite =
        op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
        op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
    if (is_composite &&
        (op.hasKernelForDispatchKey(DispatchKey::CPU) || rules().contains(short_name(name))))
      aten.impl(short_name(name).c_str(), kernel());
  }
}

}  // namespace runtime::sim

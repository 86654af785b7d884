// ATen's operators on the simulated GPU. Each one is checked, and then computed by its CPU kernel
// or by a rule.
#pragma once

#include <ATen/core/ivalue.h>

#include "device/device.h"
#include "rules.h"

namespace c10 {
class OperatorHandle;
}

namespace runtime::sim {

// The arguments of an operator, with CPU views in place of the tensors on the device.
class Call {
 public:
  Call(const c10::OperatorHandle& op, std::string_view name, std::vector<c10::IValue> arguments)
      : arguments(std::move(arguments)), op_(op), name_(name) {}

  // By its name in the schema. It is None if this LibTorch's schema lacks it.
  const c10::IValue& operator[](const char* argument) const;
  // Undefined for None.
  at::Tensor tensor(const char* argument) const;

  // States a condition of the real operator.
  template <typename... Arguments>
  void require(bool holds, fmt::format_string<Arguments...> format, Arguments&&... values) const {
    if (holds) return;
    violate(Rule::kRejectedArguments, "`{}`: {}", name_,
            fmt::format(format, std::forward<Arguments>(values)...));
  }

  std::vector<c10::IValue> run_cpu_kernel() const;

  std::vector<c10::IValue> arguments;

 private:
  const c10::OperatorHandle& op_;
  std::string_view name_;
};

// Gives the operator's results as CPU tensors. For an argument that it returns, it gives that view.
using Compute = Tensors (*)(Call& call);

// A constant of this type, at namespace scope, replaces the CPU kernels of the named overloads.
struct OperatorRule {
  OperatorRule(std::initializer_list<const char*> names, Compute compute);
};

void register_operators();

}  // namespace runtime::sim

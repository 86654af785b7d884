#include "plan/flop_counter.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include "device/dry.h"

namespace runtime {
namespace {

double flops_of(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  const auto elements = [&](size_t i) {
    return static_cast<double>(arguments[i].toTensor().numel());
  };
  const auto matmul = [&](size_t left) {
    return 2 * elements(left) * static_cast<double>(arguments[left + 1].toTensor().size(-1));
  };
  if (name == "aten::mm" || name == "aten::bmm") return matmul(0);
  if (name == "aten::addmm" || name == "aten::addmm_" || name == "aten::baddbmm") return matmul(1);
  if (name != "aten::convolution" && name != "aten::convolution_backward") return 0;
  // Each position of the output meets all the weights once, and in the backward pass twice.
  const at::Tensor& positions = arguments[0].toTensor();
  const double count = elements(0) / static_cast<double>(std::max<int64_t>(positions.size(1), 1));
  if (name == "aten::convolution_backward") return 4 * count * elements(2);
  double stride = 1;
  for (const int64_t step : arguments[3].toIntVector()) stride *= static_cast<double>(step);
  return 2 * count / stride * elements(1);
}

}  // namespace

void count_operator_flops() {
  const auto count = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    dry::add_flops(flops_of(call.name(), call.inputs()));
    return nullptr;
  };
  at::addThreadLocalCallback(
      at::RecordFunctionCallback(count).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

}  // namespace runtime

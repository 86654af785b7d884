// Matmuls and convolutions, which a GPU accumulates in fp32 and rounds once.
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>

#include "gpus.h"
#include "operators.h"

namespace runtime::sim {
namespace {

bool has_16_bits(c10::ScalarType type) {
  return type == at::kBFloat16 || type == at::kHalf;
}

Tensors accumulate_in_fp32(Call& call) {
  const at::Tensor first = call.arguments[0].toTensor();
  const c10::ScalarType type = first.scalar_type();
  call.require(at::isFloatingType(type), "got {}, expected floating-point tensors",
               c10::toString(type));
  std::vector<std::pair<at::Tensor, at::Tensor>> widened;
  for (c10::IValue& argument : call.arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor tensor = argument.toTensor();
    call.require(tensor.scalar_type() == type, "got {} and {}, expected one type",
                 c10::toString(type), c10::toString(tensor.scalar_type()));
    if (has_16_bits(type)) argument = widened.emplace_back(tensor, tensor.to(at::kFloat)).second;
  }
  Tensors results;
  for (const c10::IValue& value : call.run_cpu_kernel()) {
    const at::Tensor& wide = value.toTensor();
    const auto given =
        std::ranges::find_if(widened, [&](const auto& pair) { return pair.second.is_same(wide); });
    results.push_back(given != widened.end() ? given->first.resize_(wide.sizes()).copy_(wide)
                      : wide.defined()       ? wide.to(type)
                                             : wide);
  }
  return results;
}

const OperatorRule kInFp32({"mm", "mm.out", "addmm", "addmm.out", "addmm_", "bmm", "bmm.out",
                            "baddbmm", "baddbmm.out", "baddbmm_", "convolution",
                            "convolution_backward"},
                           accumulate_in_fp32);

// Checks the types of a matmul with `out_dtype`, and returns the type that it accumulates in.
c10::ScalarType checked_accumulator(const Call& call, const at::Tensor& left,
                                    const at::Tensor& right) {
  const c10::ScalarType input = left.scalar_type(), type = call["out_dtype"].toScalarType();
  call.require(right.scalar_type() == input && at::isFloatingType(input),
               "got matrices of {} and {}, expected one floating-point type", c10::toString(input),
               c10::toString(right.scalar_type()));
  call.require(type == input || (type == at::kFloat && has_16_bits(input)),
               "got out_dtype {} for matrices of {}, expected their type, or Float for 16 bits",
               c10::toString(type), c10::toString(input));
  call.require(input != at::kBFloat16 || type == input || gpus().capability >= 80,
               "an fp32 result of bf16 matrices needs compute capability 8.0, but this GPU has {}",
               gpus().capability / 10.0);
  return has_16_bits(input) ? at::kFloat : input;
}

// mm and addmm with `out_dtype`, which only CUDA has.
Tensors with_result_type(Call& call) {
  const bool adds = !call["mat1"].isNone();
  const at::Tensor left = call.tensor(adds ? "mat1" : "self"), right = call.tensor("mat2");
  const c10::ScalarType input = left.scalar_type(), type = call["out_dtype"].toScalarType();
  call.require(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0),
               "got {} and {}, expected matrices [m, k] and [k, n]", left.sizes().vec(),
               right.sizes().vec());
  const c10::ScalarType wide = checked_accumulator(call, left, right);
  const std::vector<int64_t> shape{left.size(0), right.size(1)};
  at::Tensor out = call.tensor("out");
  if (!out.defined()) out = at::empty(shape, type);
  call.require(out.scalar_type() == type && out.sizes() == shape,
               "got `out` of {}{}, expected {}{}", c10::toString(out.scalar_type()),
               out.sizes().vec(), c10::toString(type), shape);

  if (!adds) return {out.copy_(left.to(wide).mm(right.to(wide)))};
  const at::Tensor self = call.tensor("self");
  call.require(self.scalar_type() == type || self.scalar_type() == input,
               "got `self` of {}, expected out_dtype or the matrices' type",
               c10::toString(self.scalar_type()));
  return {out.copy_(at::addmm(self.to(wide), left.to(wide), right.to(wide), call["beta"].toScalar(),
                              call["alpha"].toScalar()))};
}

const OperatorRule kWithResultType({"addmm.dtype", "addmm.dtype_out", "mm.dtype", "mm.dtype_out"},
                                   with_result_type);

Tensors batched_with_result_type(Call& call) {
  const at::Tensor left = call.tensor("self"), right = call.tensor("mat2");
  const c10::ScalarType wide = checked_accumulator(call, left, right);
  return {left.to(wide).bmm(right.to(wide)).to(call["out_dtype"].toScalarType())};
}

const OperatorRule kBatchedWithResultType({"bmm.dtype"}, batched_with_result_type);

}  // namespace
}  // namespace runtime::sim

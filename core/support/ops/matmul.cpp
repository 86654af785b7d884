#include "ops/matmul.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "device/dry.h"
#include "device/span.h"
#include "ops/fusing.h"

namespace runtime {
namespace {

// With fewer rows, packing the right operand costs more than our kernel saves.
constexpr int64_t kLeastRowsForKernel = 16;

// MKL is tuned for Intel's processors, and is slower than our kernel on AMD's.
bool prefers_own_kernel() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

}  // namespace

void matmul_by_kernel(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                      const at::Tensor& bias, bool accumulates) {
  const Span span("matmul");
  const auto strided = [](const at::Tensor& matrix) {
    return kernels::StridedMatrix{floats(matrix), matrix.stride(0), matrix.stride(1)};
  };
  const at::Tensor offsets = dense(bias);
  const kernels::Matmul all{left.size(0),  right.size(1),  left.size(1),
                            strided(left), strided(right), floats(offsets),
                            accumulates,   floats(result), result.stride(0)};
  // Threads share out the longer side, in steps that are whole tiles.
  constexpr int64_t kStep = 96;
  const bool by_rows = all.rows > all.columns;
  const int64_t length = std::max(all.rows, all.columns);
  in_parallel((length + kStep - 1) / kStep, std::min(all.rows, all.columns) * all.depth,
              [&](int64_t begin, int64_t end) {
                const int64_t first = begin * kStep, count = std::min(end * kStep, length) - first;
                kernels::matmul(by_rows ? all.part(first, count, 0, all.columns)
                                        : all.part(0, all.rows, first, count));
              });
}

void matmul_into(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                 const at::Tensor& bias, bool accumulates) {
  at::Tensor out = result;
  if (result.is_cpu() && fusable({result, left, right, bias}) && prefers_own_kernel() &&
      left.size(0) >= kLeastRowsForKernel && right.numel() > 0 && result.stride(1) == 1) {
    matmul_by_kernel(result, left, right, bias, accumulates);
  } else if (result.dtype() != left.dtype() && device().is_dry()) {
    // LibTorch has no shape rule for the overload below.
    dry::add_flops(2.0 * static_cast<double>(left.numel() * right.size(1)));
  } else if (result.dtype() != left.dtype()) {
    // cuBLAS adds its fp32 accumulators straight into the result.
    at::addmm_out(out, result, left, right, result.scalar_type(), accumulates ? 1 : 0);
  } else if (accumulates) {
    result.addmm_(left, right);
  } else {
    bias.defined() ? at::addmm_out(out, bias, left, right) : at::mm_out(out, left, right);
  }
}

at::Tensor matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  matmul_into(result, left, right, bias);
  return result;
}

}  // namespace runtime

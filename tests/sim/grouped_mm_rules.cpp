// _grouped_mm, as its kernel for Hopper and Blackwell behaves. What that may leave unwritten is
// NaN.
#include <ATen/ops/full.h>

#include "gpus.h"
#include "operators.h"

namespace runtime::sim {
namespace {

constexpr int64_t kAlignedElements = 8;  // elements of bf16

// Returns whether the matrix, or each of the stack, is stored row by row.
bool is_row_major(const Call& call, const at::Tensor& matrix) {
  const bool by_columns =
      matrix.stride(-2) == 1 && matrix.stride(-1) >= std::max<int64_t>(matrix.size(-2), 1);
  const bool by_rows =
      matrix.stride(-1) == 1 && matrix.stride(-2) >= std::max<int64_t>(matrix.size(-1), 1);
  call.require((by_columns || by_rows) &&
                   matrix.stride(by_columns ? -1 : -2) % kAlignedElements == 0 &&
                   (matrix.dim() == 2 || matrix.stride(0) % kAlignedElements == 0) &&
                   reinterpret_cast<uintptr_t>(matrix.const_data_ptr()) % 16 == 0,
               "got the shape {} with the strides {}, expected one stride of 1, and the others and "
               "the address in multiples of 16 bytes",
               matrix.sizes().vec(), matrix.strides().vec());
  return !by_columns;
}

Tensors grouped_mm(Call& call) {
  const at::Tensor left = call.tensor("self"), right = call.tensor("mat2"),
                   ends = call.tensor("offs");
  const int generation = gpus().capability / 10;
  call.require(
      left.scalar_type() == at::kBFloat16 && right.scalar_type() == at::kBFloat16 &&
          (generation == 9 || generation == 10),
      "outside bf16 on compute capabilities 9 and 10, it waits for the device in each call");
  call.require(
      left.dim() == 2 && ends.defined() && ends.scalar_type() == at::kInt && ends.dim() == 1 &&
          ends.size(0) < 1024 && left.size(1) == right.size(-2) &&
          (right.dim() == 2 || right.size(0) == ends.size(0)),
      "got {} and {}, expected a matrix, a matrix or a stack, and under 1,024 int32 offsets",
      left.sizes().vec(), right.sizes().vec());
  const bool splits_depth = right.dim() == 2;
  const bool is_left_by_rows = is_row_major(call, left),
             is_right_by_rows = is_row_major(call, right);
  const bool needs_aligned_groups =
      splits_depth ? is_left_by_rows || !is_right_by_rows : !is_left_by_rows;

  const at::Tensor a = left.to(at::kFloat), b = right.to(at::kFloat);
  const at::Tensor result = splits_depth ? at::full({ends.size(0), a.size(0), b.size(1)}, NAN)
                                         : at::full({a.size(0), b.size(2)}, NAN);
  for (int64_t group = 0, begin = 0; group < ends.size(0); ++group) {
    const auto count = ends[group].item<int64_t>() - begin;
    call.require(count >= 0 && (!needs_aligned_groups || begin % kAlignedElements == 0),
                 "group {} has {} rows from {} on, which its layout does not allow", group, count,
                 begin);
    if (!splits_depth) {
      result.narrow(0, begin, count).copy_(a.narrow(0, begin, count).mm(b[group]));
    } else if (count > 0) {
      result[group].copy_(a.narrow(1, begin, count).mm(b.narrow(0, begin, count)));
    }
    begin += count;
  }
  return {result.to(at::kBFloat16)};
}

const OperatorRule kGroupedMm({"_grouped_mm"}, grouped_mm);

}  // namespace
}  // namespace runtime::sim

// The common ATen operators, under PyTorch's names. `Operator` reaches all the others.
#pragma once

#include <runtime/operator.hpp>

#include <algorithm>

namespace rt {

namespace detail {

template <size_t N>
struct OperatorName {
  constexpr OperatorName(const char (&name)[N]) { std::copy_n(name, N, letters); }
  char letters[N]{};
};

}  // namespace detail

// Returns an operator that is looked up on first use: rt::op<"tanh">()(x).
template <detail::OperatorName Name>
const Operator& op() {
  static const Operator found(Name.letters);
  return found;
}

// clang-format off
inline Tensor operator+(const Tensor& a, const Tensor& b) { return op<"add.Tensor">()(a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return op<"sub.Tensor">()(a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return op<"mul.Tensor">()(a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return op<"div.Tensor">()(a, b); }
inline Tensor operator+(const Tensor& a, double b) { return op<"add.Scalar">()(a, b); }
inline Tensor operator-(const Tensor& a, double b) { return op<"sub.Scalar">()(a, b); }
inline Tensor operator*(const Tensor& a, double b) { return op<"mul.Scalar">()(a, b); }
inline Tensor operator/(const Tensor& a, double b) { return op<"div.Scalar">()(a, b); }
inline Tensor operator<(const Tensor& a, double b) { return op<"lt.Scalar">()(a, b); }
inline Tensor operator>=(const Tensor& a, double b) { return op<"ge.Scalar">()(a, b); }

inline Tensor cos(const Tensor& x) { return op<"cos">()(x); }
inline Tensor sin(const Tensor& x) { return op<"sin">()(x); }
inline Tensor outer(const Tensor& a, const Tensor& b) { return op<"outer">()(a, b); }
inline Tensor sum(const Tensor& x, int axis) { return op<"sum.dim_IntList">()(x, Shape{axis}); }
inline bool equal(const Tensor& a, const Tensor& b) { return op<"equal">().number(a, b) != 0; }
inline bool is_finite(const Tensor& x) { return op<"is_nonzero">().number(op<"all">()(op<"isfinite">()(x))) != 0; }

inline Tensor to(const Tensor& x, rt_dtype dtype) { return op<"to.dtype">()(x, Dtype{dtype}); }
inline Tensor zeros(const Shape& shape, rt_dtype dtype) { return op<"zeros">()(shape, Dtype{dtype}); }
inline Tensor arange(int64_t end, rt_dtype dtype) { return op<"arange">()(end, Dtype{dtype}); }
inline Tensor reshape(const Tensor& x, const Shape& shape) { return op<"reshape">()(x, shape); }
inline Tensor contiguous(const Tensor& x) { return op<"contiguous">()(x); }
inline Tensor select(const Tensor& x, int axis, int64_t index) { return op<"select.int">()(x, axis, index); }
inline Tensor narrow(const Tensor& x, int axis, int64_t start, int64_t length) { return op<"narrow">()(x, axis, start, length); }
inline Tensor index_select(const Tensor& x, int axis, const Tensor& index) { return op<"index_select">()(x, axis, index); }
inline Tensor cat(const std::vector<Tensor>& parts, int axis) { return op<"cat">()(parts, axis); }
inline std::vector<Tensor> split(const Tensor& x, const Shape& sizes, int axis) { return op<"split_with_sizes">().tensors(static_cast<int32_t>(sizes.size()), x, sizes, axis); }
inline Tensor permute(const Tensor& x, const Shape& axes) { return op<"permute">()(x, axes); }
inline Tensor where(const Tensor& mask, const Tensor& a, const Tensor& b) { return op<"where.self">()(mask, a, b); }
// Puts zeros before and after `x` along an axis.
inline Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after) {
  Shape widths(2 * (x.shape().size() - axis), 0);  // from the last axis backwards
  widths.end()[-2] = before;
  widths.end()[-1] = after;
  return before + after == 0 ? x : op<"constant_pad_nd">()(x, widths);
}

inline void zero_(const Tensor& x) { op<"zero_">()(x); }
inline void copy_(const Tensor& x, const Tensor& source) { op<"copy_">()(x, source); }
inline void add_(const Tensor& x, const Tensor& other) { op<"add_.Tensor">()(x, other); }
// clang-format on

}  // namespace rt

// Helpers that the SIMD kernels share. Highway compiles this once per instruction set, hence the
// toggled guard.
#if defined(RUNTIME_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNTIME_SIMD_INL_H
#undef RUNTIME_SIMD_INL_H
#else
#define RUNTIME_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Vector splat(float x) {
  return hn::Set(kFloats, x);
}
HWY_INLINE float total(Vector x) {
  return hn::ReduceSum(kFloats, x);
}

// One vector's worth of an array. Past its end, loads give zero and stores do nothing.
template <bool IsWhole>
struct Lanes {
  int64_t offset;
  size_t count;

  HWY_INLINE Vector load(const float* array) const {
    return IsWhole ? hn::LoadU(kFloats, array + offset) : hn::LoadN(kFloats, array + offset, count);
  }
  template <typename Tag, typename T>
  HWY_INLINE void store_as(Tag tag, hn::Vec<Tag> x, T* array) const {
    if constexpr (IsWhole) {
      hn::StoreU(x, tag, array + offset);
    } else {
      hn::StoreN(x, tag, array + offset, count);
    }
  }
  HWY_INLINE void store(Vector x, float* array) const { store_as(kFloats, x, array); }
  // Returns `x` within the array, and `outside` past its end.
  HWY_INLINE Vector or_else(Vector x, float outside) const {
    return IsWhole ? x : hn::IfThenElse(hn::FirstN(kFloats, count), x, splat(outside));
  }
};

template <typename Body>
HWY_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(Lanes<true>{i, kLanes});
  if (i < count) body(Lanes<false>{i, static_cast<size_t>(count - i)});
}

// Returns the sum of term(lanes, start) over `count` elements, in blocks that are short enough for
// fp32.
template <typename Term>
HWY_INLINE double long_sum(int64_t count, Term term) {
  constexpr int64_t kBlock = 1024;
  double sum = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    Vector sums = splat(0);
    for_each_vector(std::min(kBlock, count - start),
                    [&](auto lanes) HWY_ATTR { sums = hn::Add(sums, term(lanes, start)); });
    sum += total(sums);
  }
  return sum;
}

template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float constant, Rest... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// Computes 2^x for x up to about 0, to within 2e-7. Results below 2^-100 become 0, which avoids
// denormals. This takes half the work of Highway's version, which must also handle large arguments.
HWY_INLINE Vector exp2_negative(Vector x) {
  // Adding this rounds to a whole number, and leaves it, biased, in the lowest bits.
  const Vector magic = splat(0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, magic);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, magic));
  const Vector power =
      hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), shifted)));
  const Vector series = polynomial(fraction, 1.0F, 6.9314718e-1F, 2.4022651e-1F, 5.5504109e-2F,
                                   9.6181291e-3F, 1.3333558e-3F, 1.5403530e-4F);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100)), hn::Mul(series, power));
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

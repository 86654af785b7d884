// A matmul that packs the right operand, and reads a row-major left operand where it is.
#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <new>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

// A tile of the result stays in registers.
constexpr int64_t kTileRows = 6, kTileColumns = 2 * kLanes;
// A block of the right operand stays in the L2 cache, and a tile's left rows in the L1 cache.
constexpr int64_t kBlockDepth = 384, kBlockColumns = 192, kBlockRows = 1536;

// Transposes 4 x 4 elements.
HWY_INLINE void transpose(const float* source, int64_t source_stride, float* target) {
  const hn::FixedTag<float, 4> four;
  const auto row = [&](int64_t i) HWY_ATTR { return hn::LoadU(four, source + i * source_stride); };
  const auto a = hn::InterleaveLower(four, row(0), row(2));
  const auto b = hn::InterleaveLower(four, row(1), row(3));
  const auto c = hn::InterleaveUpper(four, row(0), row(2));
  const auto d = hn::InterleaveUpper(four, row(1), row(3));
  hn::Store(hn::InterleaveLower(four, a, b), four, target);
  hn::Store(hn::InterleaveUpper(four, a, b), four, target + kTileColumns);
  hn::Store(hn::InterleaveLower(four, c, d), four, target + 2 * kTileColumns);
  hn::Store(hn::InterleaveUpper(four, c, d), four, target + 3 * kTileColumns);
}

// Copies [depth, columns] into panels of [depth, Width]. The last one is padded with zeros.
template <int64_t Width>
void pack(StridedMatrix source, int64_t depth, int64_t columns, float* panels) {
  const int64_t whole = columns / Width * Width;
  const auto place = [&](int64_t k, int64_t j) {
    return panels + j / Width * Width * depth + k * Width + j % Width;
  };
  int64_t packed_depth = 0;
  if (source.column_stride == 1) {
    for (; packed_depth < depth; ++packed_depth) {
      for (int64_t j = 0; j < whole; j += Width)
        hwy::CopyBytes<Width * sizeof(float)>(source.at(packed_depth, j).data,
                                              panels + j * depth + packed_depth * Width);
    }
  } else if (Width == kTileColumns && source.row_stride == 1) {
    packed_depth = depth / 4 * 4;
    for (int64_t j = 0; j < whole; j += 4) {
      for (int64_t k = 0; k < packed_depth; k += 4)
        transpose(source.at(k, j).data, source.column_stride, place(k, j));
    }
  }
  const int64_t padded = (columns + Width - 1) / Width * Width;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = k < packed_depth ? whole : 0; j < padded; ++j)
      *place(k, j) = j < columns ? *source.at(k, j).data : 0;
  }
}

// Computes one tile, whose `right` is a panel. Each row of `left` advances by `Step`.
template <int64_t Step>
HWY_INLINE void multiply_tile(const Matmul& tile) {
  std::array<const float*, kTileRows> left{};
  Vector sums[kTileRows][2];
  HWY_UNROLL(6)
  for (int64_t i = 0; i < kTileRows; ++i) {
    // Rows past the end repeat the last one, and are not stored.
    const int64_t row = std::min(i, tile.rows - 1);
    left[i] = tile.left.at(row, 0).data;
    sums[i][0] = sums[i][1] = splat(0);
    hwy::Prefetch(tile.result + row * tile.result_stride);
    hwy::Prefetch(tile.result + row * tile.result_stride + tile.columns - 1);
  }
  const float* right = tile.right.data;
  HWY_UNROLL(4)
  for (int64_t k = 0; k < tile.depth; ++k, right += kTileColumns) {
    const Vector low = hn::Load(kFloats, right), high = hn::Load(kFloats, right + kLanes);
    HWY_UNROLL(6)
    for (int64_t i = 0; i < kTileRows; ++i) {
      const Vector factor = splat(left[i][k * Step]);
      sums[i][0] = hn::MulAdd(factor, low, sums[i][0]);
      sums[i][1] = hn::MulAdd(factor, high, sums[i][1]);
    }
  }
  HWY_ALIGN std::array<float, kTileRows * kTileColumns> stored;  // NOLINT(*-member-init)
  HWY_UNROLL(6)
  for (int64_t i = 0; i < kTileRows; ++i) {
    hn::Store(sums[i][0], kFloats, &stored[i * kTileColumns]);
    hn::Store(sums[i][1], kFloats, &stored[i * kTileColumns + kLanes]);
  }
  for (int64_t i = 0; i < tile.rows; ++i) {
    float* result = tile.result + i * tile.result_stride;
    const float* added = tile.accumulates ? result : tile.bias;
    for_each_vector(tile.columns, [&](auto lanes) HWY_ATTR {
      const Vector sum = hn::Load(kFloats, &stored[i * kTileColumns + lanes.offset]);
      lanes.store(added != nullptr ? hn::Add(sum, lanes.load(added)) : sum, result);
    });
  }
}

// `block.left` is row-major if `Step` is 1, and else in panels of kTileRows rows.
template <int64_t Step>
void multiply_block(const Matmul& block, float* right_panels) {
  for (int64_t first = 0; first < block.columns; first += kBlockColumns) {
    const int64_t columns = std::min(kBlockColumns, block.columns - first);
    pack<kTileColumns>(block.right.at(0, first), block.depth, columns, right_panels);
    for (int64_t i = 0; i < block.rows; i += kTileRows) {
      for (int64_t j = 0; j < columns; j += kTileColumns) {
        Matmul tile = block.part(i, std::min(kTileRows, block.rows - i), first + j,
                                 std::min(kTileColumns, columns - j));
        if (Step > 1) tile.left = {block.left.data + i * block.depth, 1, Step};
        tile.right.data = right_panels + j * block.depth;
        multiply_tile<Step>(tile);
      }
    }
  }
}

void matmul(const Matmul& problem) {
  thread_local const auto panels =
      hwy::AllocateAligned<float>((kBlockColumns + kBlockRows) * kBlockDepth);
  if (!panels) throw std::bad_alloc();
  float* left_panels = &panels[kBlockColumns * kBlockDepth];
  const int64_t blocks = (problem.depth + kBlockDepth - 1) / kBlockDepth;
  for (int64_t index = 0; index < blocks; ++index) {
    const int64_t begin = problem.depth * index / blocks;
    Matmul block = problem;
    block.depth = problem.depth * (index + 1) / blocks - begin;
    block.left = problem.left.at(0, begin);
    block.right = problem.right.at(begin, 0);
    block.accumulates = problem.accumulates || index > 0;
    if (block.left.column_stride == 1) {
      multiply_block<1>(block, panels.get());
      continue;
    }
    for (int64_t row = 0; row < block.rows; row += kBlockRows) {
      Matmul rows = block.part(row, std::min(kBlockRows, block.rows - row), 0, block.columns);
      pack<kTileRows>({rows.left.data, rows.left.column_stride, rows.left.row_stride}, rows.depth,
                      rows.rows, left_panels);
      rows.left = {left_panels, 0, 0};
      multiply_block<kTileRows>(rows, panels.get());
    }
  }
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(matmul);

void matmul(const Matmul& problem) {
  HWY_DYNAMIC_DISPATCH(matmul)(problem);
}

}  // namespace runtime::kernels
#endif

// Flash attention with queries along the vector lanes. The softmax then needs no reduction across
// lanes, and heads of any size, however small, keep the multipliers busy.
#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

constexpr int64_t kTile = 2 * kLanes;  // queries at a time
constexpr int64_t kBlock = 96;         // keys at a time; their scores stay in the L1 cache

constexpr int64_t kCacheLine = 16;  // floats

// Computes c[Rows, Vectors * kLanes] (+)= a[Rows, depth] b[depth, Vectors * kLanes], in registers.
template <int Rows, int Vectors, bool Add>
HWY_INLINE void multiply_block(StridedMatrix a, const float* b, int64_t depth, float* c,
                               int64_t stride) {
  Vector sums[Rows][Vectors];
  HWY_UNROLL(6)
  for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(2)
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = Add ? hn::Load(kFloats, c + i * stride + j * kLanes) : splat(0);
    }
  }
  for (int64_t k = 0; k < depth; ++k, a.data += a.column_stride, b += stride) {
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat(a.data[i * a.row_stride]);
      HWY_UNROLL(2)
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, hn::Load(kFloats, b + j * kLanes), sums[i][j]);
      }
    }
  }
  HWY_UNROLL(6)
  for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(2)
    for (int j = 0; j < Vectors; ++j) hn::Store(sums[i][j], kFloats, c + i * stride + j * kLanes);
  }
}

// Does the same for any number of rows. `stride` separates the rows of both b and c.
template <bool Add, int Vectors = 2>
HWY_INLINE void multiply(int64_t rows, StridedMatrix a, const float* b, int64_t depth, float* c,
                         int64_t stride = kTile) {
  while (rows > 0) {
    // Eight rows are better split as 4 + 4 than as 6 + 1 + 1.
    const int64_t taken = rows >= 6 && rows != 8 ? 6 : rows >= 4 ? 4 : 1;
    if (taken == 6) multiply_block<6, Vectors, Add>(a, b, depth, c, stride);
    if (taken == 4) multiply_block<4, Vectors, Add>(a, b, depth, c, stride);
    if (taken == 1) multiply_block<1, Vectors, Add>(a, b, depth, c, stride);
    rows -= taken;
    a.data += taken * a.row_stride;
    c += taken * stride;
  }
}

// Computes sums[keys, width] += weights[keys, kTile] rows[kTile, width]
void add_to_keys(int64_t keys, const float* weights, const float* rows, float* sums,
                 int64_t width) {
  const StridedMatrix a{weights, kTile, 1};
  int64_t column = 0;
  for (; column + kTile <= width; column += kTile) {
    multiply<true>(keys, a, rows + column, kTile, sums + column, width);
  }
  if (column < width) multiply<true, 1>(keys, a, rows + column, kTile, sums + column, width);
}

// One key/value head of one sample, and the tile of queries that is attending to it.
class Head {
 public:
  Head(const AttentionProblem& problem, const AttentionSegment& segment, int64_t kv_head)
      : problem_(problem),
        segment_(segment),
        size_(problem.head_size),
        width_((size_ + kLanes - 1) / kLanes * kLanes),
        kv_head_(kv_head),
        keys_(buffer(segment.key_count * width_)),
        values_(buffer(segment.key_count * width_)) {
    for (int64_t j = 0; j < segment.key_count; ++j) {
      copy_head(problem.key + key_offset(j), &keys_[j * width_]);
      copy_head(problem.value + key_offset(j), &values_[j * width_]);
    }
  }

  void forward() {
    const Buffer outputs = buffer(size_ * kTile);  // [size, kTile]
    while (next_tile()) {
      list_prefetches({problem_.query, problem_.output}, {});
      std::fill_n(outputs.get(), size_ * kTile, 0.0F);
      HWY_ALIGN std::array<float, kTile> maxima{}, sums{};
      maxima.fill(-1e30F);  // finite, so that a block of masked keys gives zeros
      for (int64_t first = keys_begin(); first < keys_end(); first += kBlock) {
        const int64_t count = score(first);
        for (int64_t lane = 0; lane < kTile; lane += kLanes) {
          fold_block(count, &scores_[lane], &maxima[lane], &sums[lane], &outputs[lane]);
        }
        multiply<true>(size_, {&values_[first * width_], 1, width_}, scores_.get(), count,
                       outputs.get());
      }
      for (int64_t i = 0; i < tile_count_; ++i) {
        problem_.log_sums[query_index(i)] = maxima[i] + std::log2(sums[i]);
        store_column(outputs.get(), i, 1 / sums[i], problem_.output);
      }
    }
  }

  void backward(const AttentionGradients& gradients) {
    const Buffer key_sums = zeros(segment_.key_count * width_);
    const Buffer value_sums = zeros(segment_.key_count * width_);
    const Buffer query_sums = buffer(size_ * kTile), upstream = buffer(size_ * kTile);
    const Buffer query_rows = buffer(kTile * width_), upstream_rows = buffer(kTile * width_);
    const Buffer score_gradients = buffer(kBlock * kTile);
    while (next_tile()) {
      list_prefetches({problem_.query, problem_.output, gradients.output, gradients.query},
                      {gradients.key, gradients.value});
      std::fill_n(query_sums.get(), size_ * kTile, 0.0F);
      load_columns(gradients.output, 1, upstream.get());
      load_rows(gradients.output, upstream_rows.get());
      load_rows(problem_.query, query_rows.get());
      HWY_ALIGN std::array<float, kTile> log_sums{}, dots{};
      for (int64_t i = 0; i < tile_count_; ++i) {
        log_sums[i] = problem_.log_sums[query_index(i)];
        dots[i] = dot(&upstream_rows[i * width_], problem_.output + query_index(i) * size_);
      }
      for (int64_t first = keys_begin(); first < keys_end(); first += kBlock) {
        const int64_t count = score(first), at = first * width_;
        multiply<false>(count, {&values_[at], width_, 1}, upstream.get(), size_,
                        score_gradients.get());
        for (int64_t lane = 0; lane < kTile; lane += kLanes) {
          differentiate_block(count, &scores_[lane], &score_gradients[lane], &log_sums[lane],
                              &dots[lane]);
        }
        multiply<true>(size_, {&keys_[at], 1, width_}, score_gradients.get(), count,
                       query_sums.get());
        add_to_keys(count, scores_.get(), upstream_rows.get(), &value_sums[at], width_);
        add_to_keys(count, score_gradients.get(), query_rows.get(), &key_sums[at], width_);
      }
      for (int64_t i = 0; i < tile_count_; ++i) {
        store_column(query_sums.get(), i, problem_.scale, gradients.query);
      }
    }
    for (int64_t j = 0; j < segment_.key_count; ++j) {
      add_head(&key_sums[j * width_], problem_.scale, gradients.key + key_offset(j));
      add_head(&value_sums[j * width_], 1, gradients.value + key_offset(j));
    }
  }

 private:
  using Buffer = hwy::AlignedFreeUniquePtr<float[]>;

  static Buffer buffer(int64_t count) {
    Buffer memory = hwy::AllocateAligned<float>(count);
    if (!memory) throw std::bad_alloc();
    return memory;
  }
  static Buffer zeros(int64_t count) {
    Buffer memory = buffer(count);
    std::fill_n(memory.get(), count, 0.0F);
    return memory;
  }

  int64_t key_offset(int64_t j) const {
    return ((segment_.key_row + j) * problem_.kv_heads + kv_head_) * size_;
  }
  int64_t query_index(int64_t i) const {
    const int64_t head = kv_head_ * (problem_.heads / problem_.kv_heads) + group_member_;
    return (segment_.query_row + tile_start_ + i) * problem_.heads + head;
  }
  int64_t tile_position() const { return segment_.query_position + tile_start_; }
  int64_t keys_begin() const {
    return problem_.window > 0 ? std::max<int64_t>(0, tile_position() - problem_.window + 1) : 0;
  }
  int64_t keys_end() const {
    return problem_.causal ? tile_position() + tile_count_ : segment_.key_count;
  }

  bool next_tile() {
    tile_start_ += tile_count_;
    if (tile_start_ == segment_.query_count) {
      tile_start_ = 0;
      if (++group_member_ == problem_.heads / problem_.kv_heads) return false;
    }
    tile_count_ = std::min(kTile, segment_.query_count - tile_start_);
    load_columns(problem_.query, problem_.scale * kLog2E, queries_.get());
    return true;
  }

  // A head is a short slice of every row, a pattern that the hardware prefetcher misses. This lists
  // the addresses needed next: the next tile's query rows, and one tile of key rows for this head's
  // gradients and for the next head. The softmax loops prefetch them, one cache line at a time.
  void list_prefetches(std::initializer_list<const float*> by_query,
                       std::initializer_list<const float*> key_sums) {
    prefetches_.clear();
    const auto add = [&](const float* row) {
      for (int64_t c = 0; c < size_; c += kCacheLine) prefetches_.push_back(row + c);
    };
    for (int64_t j = tile_start_; j < std::min(tile_start_ + kTile, segment_.key_count); ++j) {
      for (const float* sums : key_sums) add(sums + key_offset(j));
      if (kv_head_ + 1 == problem_.kv_heads) continue;
      for (const float* array : {problem_.key, problem_.value}) add(array + key_offset(j) + size_);
    }
    for (int64_t i = kTile; i < std::min(2 * kTile, segment_.query_count - tile_start_); ++i) {
      for (const float* array : by_query) add(array + query_index(i) * size_);
    }
  }
  HWY_INLINE void prefetch_one() {
    if (prefetches_.empty()) return;
    hwy::Prefetch(prefetches_.back());
    prefetches_.pop_back();
  }

  // Fills scores_ [keys, kTile], in base 2, for the block of keys from `first`.
  int64_t score(int64_t first) {
    const int64_t count = std::min(kBlock, keys_end() - first);
    multiply<false>(count, {&keys_[first * width_], width_, 1}, queries_.get(), size_,
                    scores_.get());
    for (int64_t j = 0; problem_.causal && j < count; ++j) {
      // The queries of the tile from `begin` to `end` see this key.
      const int64_t begin = first + j - tile_position();
      const int64_t end =
          problem_.window > 0 ? std::max<int64_t>(0, begin + problem_.window) : kTile;
      float* row = &scores_[j * kTile];
      if (begin > 0) std::fill(row, row + begin, -INFINITY);
      if (end < kTile) std::fill(row + end, row + kTile, -INFINITY);
    }
    return count;
  }

  // Runs one step of the online softmax, which turns scores into weights, and rescales the results
  // of earlier blocks.
  void fold_block(int64_t count, float* scores, float* maxima, float* sums, float* outputs) {
    const Vector before = hn::Load(kFloats, maxima);
    Vector high = before, sum = splat(0);
    for (int64_t j = 0; j < count; ++j) high = hn::Max(high, hn::Load(kFloats, scores + j * kTile));
    for (float* row = scores; row < scores + count * kTile; row += kTile) {
      const Vector weight = exp2_negative(hn::Sub(hn::Load(kFloats, row), high));
      hn::Store(weight, kFloats, row);
      sum = hn::Add(sum, weight);
      prefetch_one();
    }
    const Vector shrink = exp2_negative(hn::Sub(before, high));
    hn::Store(high, kFloats, maxima);
    hn::Store(hn::MulAdd(hn::Load(kFloats, sums), shrink, sum), kFloats, sums);
    for (float* row = outputs; row < outputs + size_ * kTile; row += kTile) {
      hn::Store(hn::Mul(hn::Load(kFloats, row), shrink), kFloats, row);
    }
  }

  // Turns scores into weights, and the weights' gradients into the scores' gradients.
  void differentiate_block(int64_t count, float* scores, float* score_gradients,
                           const float* log_sums, const float* dots) {
    const Vector log_sum = hn::Load(kFloats, log_sums), dot = hn::Load(kFloats, dots);
    for (int64_t at = 0; at < count * kTile; at += kTile) {
      const Vector weight = exp2_negative(hn::Sub(hn::Load(kFloats, scores + at), log_sum));
      hn::Store(weight, kFloats, scores + at);
      hn::Store(hn::Mul(weight, hn::Sub(hn::Load(kFloats, score_gradients + at), dot)), kFloats,
                score_gradients + at);
      prefetch_one();
    }
  }

  void copy_head(const float* source, float* padded) const {
    for_each_vector(size_, [&](auto lanes) HWY_ATTR {
      hn::Store(lanes.load(source), kFloats, padded + lanes.offset);
    });
  }
  void add_head(const float* source, float factor, float* sums) const {
    for_each_vector(size_, [&](auto lanes) HWY_ATTR {
      lanes.store(hn::MulAdd(lanes.load(source), splat(factor), lanes.load(sums)), sums);
    });
  }
  float dot(const float* a, const float* b) const {
    Vector sum = splat(0);
    for_each_vector(
        size_, [&](auto lanes) HWY_ATTR { sum = hn::MulAdd(lanes.load(a), lanes.load(b), sum); });
    return total(sum);
  }

  // Loads the tile's part of a [rows, heads, size] array. Lanes past the last query are zero.
  void load_rows(const float* array, float* rows) const {
    for (int64_t i = 0; i < tile_count_; ++i)
      copy_head(array + query_index(i) * size_, rows + i * width_);
    std::fill(rows + tile_count_ * width_, rows + kTile * width_, 0.0F);
  }
  void load_columns(const float* array, float factor, float* columns) const {
    if (tile_count_ < kTile) std::fill_n(columns, size_ * kTile, 0.0F);
    for (int64_t i = 0; i < tile_count_; ++i) {
      const float* row = array + query_index(i) * size_;
      for (int64_t c = 0; c < size_; ++c) columns[c * kTile + i] = row[c] * factor;
    }
  }
  void store_column(const float* columns, int64_t i, float factor, float* array) const {
    float* row = array + query_index(i) * size_;
    for (int64_t c = 0; c < size_; ++c) row[c] = columns[c * kTile + i] * factor;
  }

  const AttentionProblem problem_;
  const AttentionSegment segment_;
  const int64_t size_, width_, kv_head_;
  const Buffer keys_, values_;                    // [keys, width]
  const Buffer queries_ = buffer(size_ * kTile);  // [size, kTile], scaled
  const Buffer scores_ = buffer(kBlock * kTile);
  std::vector<const float*> prefetches_;
  int64_t group_member_ = 0, tile_start_ = 0, tile_count_ = 0;
};

void attend(const AttentionProblem& problem, const AttentionSegment& segment, int64_t kv_head,
            const AttentionGradients* gradients) {
  if (segment.query_count == 0) return;
  Head head(problem, segment, kv_head);
  if (gradients == nullptr) {
    head.forward();
  } else {
    head.backward(*gradients);
  }
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(attend);

void attention_forward(const AttentionProblem& problem, const AttentionSegment& segment,
                       int64_t kv_head) {
  HWY_DYNAMIC_DISPATCH(attend)(problem, segment, kv_head, nullptr);
}

void attention_backward(const AttentionProblem& problem, const AttentionSegment& segment,
                        int64_t kv_head, const AttentionGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(attend)(problem, segment, kv_head, &gradients);
}

}  // namespace runtime::kernels
#endif

// The arrangement of ranks along the axes. This is only arithmetic, with no communication.
#pragma once

#include <runtime/abi.h>

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace runtime {

constexpr size_t kAxisCount = 5;  // besides the expert axis
constexpr uint32_t kAllAxes = (1 << kAxisCount) - 1;
constexpr uint32_t kSampleAxes = RT_AXIS_REPLICATE | RT_AXIS_SHARD;
constexpr uint32_t kRowAxes = RT_AXIS_CONTEXT | RT_AXIS_TENSOR;

// The expert axis cuts each of the others into an outer and an inner factor, and consists of the
// inner ones. This is a set of such factors.
class Axes {
 public:
  // Takes RT_AXIS values.
  constexpr Axes(uint32_t axes = 0)
      : factors_(axes == RT_AXIS_EXPERT ? kInner
                                        : (axes << kAxisCount & kInner) | (axes & kAllAxes)) {}

  // Factor 2i is the outer one of axis i, and factor 2i + 1 is its inner one.
  bool has_factor(size_t factor) const {
    return (factors_ >> (factor / 2 + factor % 2 * kAxisCount) & 1) != 0;
  }
  friend Axes operator|(Axes a, Axes b) { return of(a.factors_ | b.factors_); }
  friend Axes operator&(Axes a, Axes b) { return of(a.factors_ & b.factors_); }
  Axes operator~() const { return of(factors_ ^ (kInner | kAllAxes)); }
  auto operator<=>(const Axes&) const = default;

 private:
  static constexpr uint32_t kInner = kAllAxes << kAxisCount;

  static Axes of(uint32_t factors) {
    Axes axes;
    axes.factors_ = factors;
    return axes;
  }

  uint32_t factors_;
};

struct AxisClaim {
  std::string strategy;
  uint32_t axis;
  int64_t size;  // or RT_REMAINING_RANKS, or RT_HOST_RANKS
};

class Mesh {
 public:
  // Refuses claims that do not multiply to `world_size`. The expert axis must divide `experts`,
  // which is 0 for a model without any.
  Mesh(std::vector<AxisClaim> claims, int rank, int world_size, int node_size, int64_t experts = 0);

  int rank() const { return rank_; }
  // These return the number of ranks that differ from this one only along `axes`, and this rank's
  // index among them.
  int size(Axes axes = kAllAxes) const;
  int index(Axes axes) const { return index_of(rank_, axes); }
  int index_of(int rank, Axes axes) const;
  std::vector<int> ranks_along(Axes axes) const;

  // Returns a text such as "4 ranks (shard 2 x tensor 2)".
  std::string describe() const;
  // Names the axes along which `ranks` differ, as in "shard x context".
  std::string describe_axes(const std::vector<int>& ranks) const;

 private:
  int& outer_factor(uint32_t axis) { return factors_.at(size_t{2} * std::countr_zero(axis)); }
  void cut_expert_axis(const AxisClaim& claim, int64_t experts);

  std::array<int, 2 * kAxisCount> factors_{1, 1, 1, 1, 1, 1, 1, 1, 1, 1};  // see Axes
  int rank_;
};

}  // namespace runtime

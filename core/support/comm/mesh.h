// The arrangement of ranks along the five axes. This is only arithmetic, with no communication.
#pragma once

#include <runtime/abi.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace runtime {

constexpr size_t kAxisCount = 5;
constexpr uint32_t kAllAxes = (1 << kAxisCount) - 1;
constexpr uint32_t kSampleAxes = RT_AXIS_REPLICATE | RT_AXIS_SHARD;
constexpr uint32_t kRowAxes = RT_AXIS_CONTEXT | RT_AXIS_TENSOR;

struct AxisClaim {
  std::string strategy;
  uint32_t axis;
  int64_t size;  // or RT_REMAINING_RANKS, or RT_HOST_RANKS
};

class Mesh {
 public:
  // Refuses claims that do not multiply to `world_size`.
  Mesh(const std::vector<AxisClaim>& claims, int rank, int world_size, int node_size);

  int rank() const { return rank_; }
  // These return the number of ranks that differ from this one only along `axes`, and this rank's
  // index among them.
  int size(uint32_t axes = kAllAxes) const;
  int index(uint32_t axes) const { return index_of(rank_, axes); }
  int index_of(int rank, uint32_t axes) const;
  std::vector<int> ranks_along(uint32_t axes) const;

  // Returns a text such as "4 ranks (shard 2 x tensor 2)".
  std::string describe() const;
  // Names the axes along which `ranks` differ, as in "shard x context".
  std::string describe_axes(const std::vector<int>& ranks) const;

 private:
  std::array<int, kAxisCount> sizes_{1, 1, 1, 1, 1};
  int rank_;
};

}  // namespace runtime

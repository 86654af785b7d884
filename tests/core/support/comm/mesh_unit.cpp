#include "comm/mesh.h"

#include "unit.h"

namespace runtime {

TEST_CASE("the tensor axis is innermost and the pipeline outermost") {
  const Mesh mesh({{"c", RT_AXIS_TENSOR, 2},
                   {"b", RT_AXIS_SHARD, RT_REMAINING_RANKS},
                   {"a", RT_AXIS_PIPELINE, 2}},
                  9, 12, 12);
  CHECK(mesh.ranks_along(RT_AXIS_TENSOR) == std::vector{8, 9});
  CHECK(mesh.ranks_along(RT_AXIS_SHARD) == std::vector{7, 9, 11});
  CHECK(mesh.ranks_along(RT_AXIS_PIPELINE | RT_AXIS_TENSOR) == std::vector{2, 3, 8, 9});
  CHECK(mesh.index(kSampleAxes) == 1);
}

TEST_CASE("the expert axis is cut out of the other axes, innermost first") {
  const auto mesh_with = [](int64_t size) {
    return Mesh({{"a", RT_AXIS_PIPELINE, 2},
                 {"b", RT_AXIS_SHARD, RT_REMAINING_RANKS},
                 {"c", RT_AXIS_TENSOR, 2},
                 {"d", RT_AXIS_EXPERT, size}},
                15, 24, 8, /*experts=*/36);
  };
  CHECK(mesh_with(4).ranks_along(RT_AXIS_EXPERT) == std::vector{12, 13, 14, 15});
  CHECK(mesh_with(3).ranks_along(RT_AXIS_EXPERT) == std::vector{13, 15, 17});
  CHECK(mesh_with(RT_REMAINING_RANKS).size(RT_AXIS_EXPERT) == 12);
  const Axes replicas = Axes(RT_AXIS_SHARD | RT_AXIS_TENSOR) & ~Axes(RT_AXIS_EXPERT);
  CHECK(mesh_with(4).ranks_along(replicas) == std::vector{15, 19, 23});
  // A plugin of ABI 1.0 may set bits that it does not know.
  CHECK(mesh_with(4).ranks_along(~uint32_t{RT_AXIS_TENSOR}) ==
        mesh_with(1).ranks_along(kAllAxes & ~RT_AXIS_TENSOR));
}

TEST_CASE("a node-sized axis takes the ranks that inner axes leave on the node") {
  const std::vector<AxisClaim> claims = {{"a", RT_AXIS_REPLICATE, RT_REMAINING_RANKS},
                                         {"a", RT_AXIS_SHARD, RT_HOST_RANKS},
                                         {"b", RT_AXIS_TENSOR, 2}};
  CHECK(Mesh(claims, 0, 32, 8).describe() == "32 ranks (replicate 4 x shard 4 x tensor 2)");
  CHECK(Mesh(claims, 0, 6, 6).describe() == "6 ranks (shard 3 x tensor 2)");
  CHECK(Mesh(claims, 0, 4, 1).describe() == "4 ranks (replicate 2 x tensor 2)");
}

}  // namespace runtime

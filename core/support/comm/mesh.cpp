#include "comm/mesh.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"

namespace runtime {
namespace {

constexpr std::array<const char*, kAxisCount> kAxisNames = {"pipeline", "replicate", "shard",
                                                            "context", "tensor"};

void check_distinct(const std::vector<AxisClaim>& claims) {
  for (size_t i = 0; i < claims.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const AxisClaim &a = claims[j], &b = claims[i];
      if (a.axis == b.axis) {
        refuse("strategy: {} and {} both need the {} axis; keep one of them", a.strategy,
               b.strategy, kAxisNames[std::countr_zero(a.axis)]);
      }
      if (a.size == RT_REMAINING_RANKS && b.size == RT_REMAINING_RANKS) {
        const AxisClaim& other = (a.axis & kSampleAxes) == 0 ? a : b;
        refuse("strategy: {} and {} both take the remaining ranks; {}", a.strategy, b.strategy,
               (other.axis & kSampleAxes) != 0
                   ? "keep one of them"
                   : fmt::format("give {0} a size, such as {0}=2", other.strategy));
      }
    }
  }
}

}  // namespace

Mesh::Mesh(const std::vector<AxisClaim>& claims, int rank, int world_size, int node_size)
    : rank_(rank) {
  check_distinct(claims);
  double claimed = 1;  // cannot overflow
  bool absorbs = false;
  std::vector<std::string> factors;
  for (const AxisClaim& claim : claims) {
    absorbs = absorbs || claim.size == RT_REMAINING_RANKS;
    if (claim.size < 1) continue;
    claimed *= static_cast<double>(claim.size);
    factors.push_back(fmt::format("{}={}", claim.strategy, claim.size));
  }
  int remaining = claimed <= world_size ? world_size / static_cast<int>(claimed) : 0;
  const std::string demand = fmt::format("{} takes {:.0f} ranks", fmt::join(factors, ","), claimed);
  if (remaining * claimed != world_size) {
    refuse("strategy: {}, which does not divide the job's {} rank{}; --nproc {:.0f} would work",
           demand, world_size, world_size == 1 ? "" : "s",
           absorbs ? (remaining + 1) * claimed : claimed);
  }
  if (remaining > 1 && !absorbs) {
    refuse(
        "strategy: there are {} ranks, but {}; add a data-parallel strategy to --strategy "
        "(`runtime plugins` lists them), or use --nproc {:.0f}",
        world_size, factors.empty() ? "no strategy uses them" : demand, claimed);
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size > 0) sizes_[std::countr_zero(claim.axis)] = static_cast<int>(claim.size);
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size != RT_HOST_RANKS) continue;
    const int inner = size(kAllAxes & ~(2 * claim.axis - 1));
    const int taken = std::gcd(remaining, std::max(1, node_size / inner));
    sizes_[std::countr_zero(claim.axis)] = taken;
    remaining /= taken;
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size == RT_REMAINING_RANKS) sizes_[std::countr_zero(claim.axis)] = remaining;
  }
}

int Mesh::size(uint32_t axes) const {
  int size = 1;
  for (size_t i = 0; i < kAxisCount; ++i) size *= (axes >> i & 1) != 0 ? sizes_[i] : 1;
  return size;
}

int Mesh::index_of(int rank, uint32_t axes) const {
  int index = 0;
  for (size_t i = 0, stride = size(); i < kAxisCount; ++i) {
    stride /= sizes_[i];
    if ((axes >> i & 1) != 0)
      index = index * sizes_[i] + rank / static_cast<int>(stride) % sizes_[i];
  }
  return index;
}

std::vector<int> Mesh::ranks_along(uint32_t axes) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size(); ++rank) {
    if (index_of(rank, ~axes) == index(~axes)) ranks.push_back(rank);
  }
  return ranks;
}

std::string Mesh::describe_axes(const std::vector<int>& ranks) const {
  std::vector<const char*> names;
  for (size_t i = 0; i < kAxisCount; ++i) {
    const auto differs = [&](int rank) {
      return index_of(rank, 1U << i) != index_of(ranks[0], 1U << i);
    };
    if (std::ranges::any_of(ranks, differs)) names.push_back(kAxisNames[i]);
  }
  return fmt::format("{}", fmt::join(names, " x "));
}

std::string Mesh::describe() const {
  std::vector<std::string> factors;
  for (size_t i = 0; i < kAxisCount; ++i) {
    if (sizes_[i] > 1) factors.push_back(fmt::format("{} {}", kAxisNames[i], sizes_[i]));
  }
  return factors.empty() ? "1 rank"
                         : fmt::format("{} ranks ({})", size(), fmt::join(factors, " x "));
}

}  // namespace runtime

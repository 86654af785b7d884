#include "comm/mesh.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "base/error.h"

namespace runtime {
namespace {

constexpr std::array kAxisNames{"pipeline", "replicate", "shard", "context", "tensor", "expert"};

void check_distinct(const std::vector<AxisClaim>& claims) {
  for (size_t i = 0; i < claims.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const AxisClaim &a = claims[j], &b = claims[i];
      if (a.axis == b.axis) {
        refuse("strategy: {} and {} both need the {} axis; keep one of them", a.strategy,
               b.strategy, kAxisNames[std::countr_zero(a.axis)]);
      }
      if (a.size == RT_REMAINING_RANKS && b.size == RT_REMAINING_RANKS &&
          ((a.axis | b.axis) & RT_AXIS_EXPERT) == 0) {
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

Mesh::Mesh(std::vector<AxisClaim> claims, int rank, int world_size, int node_size, int64_t experts)
    : rank_(rank) {
  check_distinct(claims);
  std::optional<AxisClaim> of_experts;
  if (const auto found = std::ranges::find(claims, RT_AXIS_EXPERT, &AxisClaim::axis);
      found != claims.end()) {
    of_experts = *found;
    claims.erase(found);
  }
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
        world_size,
        !factors.empty() ? demand
        : of_experts     ? of_experts->strategy + " only groups ranks that other strategies have"
                         : "no strategy uses them",
        claimed);
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size > 0) outer_factor(claim.axis) = static_cast<int>(claim.size);
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size != RT_HOST_RANKS) continue;
    const int inner = size(kAllAxes & ~(2 * claim.axis - 1));
    const int taken = std::gcd(remaining, std::max(1, node_size / inner));
    outer_factor(claim.axis) = taken;
    remaining /= taken;
  }
  for (const AxisClaim& claim : claims) {
    if (claim.size == RT_REMAINING_RANKS) outer_factor(claim.axis) = remaining;
  }
  if (of_experts) cut_expert_axis(*of_experts, experts);
}

void Mesh::cut_expert_axis(const AxisClaim& claim, int64_t experts) {
  if (experts == 0)
    refuse("strategy.{0}: the model has no experts; remove {0} from the strategies",
           claim.strategy);
  const int ranks = size(kAllAxes & ~RT_AXIS_PIPELINE);
  const auto largest = static_cast<int>(std::gcd<int64_t>(ranks, experts));
  if (claim.size > 0 && largest % claim.size != 0) {
    std::vector<int> sizes;
    for (int ways = 1; ways <= largest; ++ways) {
      if (largest % ways == 0) sizes.push_back(ways);
    }
    refuse(
        "strategy.{}.size: got {}, expected a size that divides both the {} experts and the {} "
        "rank{}{}. These sizes would work: {}{}",
        claim.strategy, claim.size, experts, ranks, ranks == 1 ? "" : "s",
        ranks < size() ? " of a pipeline stage" : "", fmt::join(sizes, ", "),
        experts % claim.size == 0
            ? fmt::format("; or use --nproc {}",
                          std::lcm<int64_t>(ranks, claim.size) * size() / ranks)
            : "");
  }
  int rest = claim.size > 0 ? static_cast<int>(claim.size) : largest;
  for (size_t axis = kAxisCount - 1; axis > 0; --axis) {
    const int inner = factors_[2 * axis + 1] = std::gcd(rest, factors_[2 * axis]);
    factors_[2 * axis] /= inner;
    rest /= inner;
  }
}

int Mesh::size(Axes axes) const {
  int size = 1;
  for (size_t i = 0; i < factors_.size(); ++i) size *= axes.has_factor(i) ? factors_[i] : 1;
  return size;
}

int Mesh::index_of(int rank, Axes axes) const {
  int index = 0, stride = 1;
  for (size_t i = factors_.size(); i-- > 0; rank /= factors_[i]) {
    if (!axes.has_factor(i)) continue;
    index += rank % factors_[i] * stride;
    stride *= factors_[i];
  }
  return index;
}

std::vector<int> Mesh::ranks_along(Axes axes) const {
  std::vector<int> ranks;
  for (int rank = 0, count = size(), own = index(~axes); rank < count; ++rank) {
    if (index_of(rank, ~axes) == own) ranks.push_back(rank);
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
    if (size(1U << i) > 1) factors.push_back(fmt::format("{} {}", kAxisNames[i], size(1U << i)));
  }
  if (factors.empty()) return "1 rank";
  const int sharing = size(RT_AXIS_EXPERT);
  return fmt::format("{} ranks ({}{})", size(), fmt::join(factors, " x "),
                     sharing > 1 ? fmt::format(", with the experts split {} ways", sharing) : "");
}

}  // namespace runtime

#include "stages.h"

#include <algorithm>
#include <limits>
#include <set>

namespace pp {
namespace {

using Units = std::vector<const rt_unit*>;

std::vector<int32_t> listed_starts(const rt::Options& options, const Units& units,
                                   const std::vector<std::string>& names) {
  std::vector<int32_t> starts{0};
  for (const std::string& name : names) {
    const auto unit = std::ranges::find(units, name, &rt_unit::name);
    if (unit == units.end() || unit - units.begin() <= starts.back()) {
      std::string later;
      for (const rt_unit* known : std::span(units).subspan(starts.back() + 1))
        later += rt::text(" ", known->name);
      options.refuse("split_before", "got \"", name,
                     "\", expected one of the units after the last cut:", later);
    }
    starts.push_back(static_cast<int32_t>(unit - units.begin()));
  }
  return starts;
}

// Returns cumulative costs. A unit that declares no FLOPs costs 1.
std::vector<double> running_costs(const rt::Layout& layout, int32_t units) {
  std::vector<double> sums{0};
  for (int32_t unit = 0; unit < units; ++unit)
    sums.push_back(sums.back() + 1 + layout.unit(unit).flops);
  return sums;
}

// Minimizes the sum of the stages' squared costs, which balances all stages and not only the
// slowest.
std::vector<int32_t> balanced_starts(const std::vector<double>& sums, int32_t stages) {
  struct Best {
    double squares = std::numeric_limits<double>::infinity();
    int32_t last_start = 0;
  };
  const auto units = static_cast<int32_t>(sums.size()) - 1;
  std::vector<std::vector<Best>> best(stages + 1,
                                      std::vector<Best>(units + 1));  // [stages, units covered]
  best[0][0].squares = 0;
  for (int32_t stage = 1; stage <= stages; ++stage) {
    for (int32_t end = stage; end <= units; ++end) {
      for (int32_t start = stage - 1; start < end; ++start) {
        const double cost = sums[end] - sums[start],
                     squares = best[stage - 1][start].squares + cost * cost;
        if (squares < best[stage][end].squares) best[stage][end] = {squares, start};
      }
    }
  }
  std::vector<int32_t> starts(stages);
  for (int32_t stage = stages, end = units; stage > 0; --stage)
    end = starts[stage - 1] = best[stage][end].last_start;
  return starts;
}

}  // namespace

std::vector<int32_t> cut_chunks(const rt::Options& options, const rt::Blueprint& model,
                                const rt::Layout& layout, int32_t stages,
                                int32_t chunks_per_stage) {
  const Units units = model.units();
  const auto count = static_cast<int32_t>(units.size());
  const int32_t chunks = stages * chunks_per_stage;
  const std::string described = chunks_per_stage > 1
                                    ? rt::text(stages, " stages of ", chunks_per_stage, " chunks")
                                    : rt::text(stages, " stages");
  if (chunks > count) {
    options.refuse("size", described, " need ", chunks, " units, but the model has ", count,
                   "; a size of up to ", std::max(count / chunks_per_stage, 1), " would work");
  }
  const auto names = options.find<std::vector<std::string>>("split_before");
  if (names && std::ssize(*names) != chunks - 1)
    options.refuse("split_before", "got ", names->size(), " units, but ", described, " need ",
                   chunks - 1);
  std::vector<int32_t> starts = names ? listed_starts(options, units, *names)
                                      : balanced_starts(running_costs(layout, count), chunks);
  starts.push_back(count);
  return starts;
}

std::vector<std::string> keys_crossing(const rt::Blueprint& model, int32_t boundary) {
  const Units units = model.units();
  std::set<std::string> needed;
  for (auto index = std::ssize(units) - 1; index >= boundary; --index) {
    const rt_unit& unit = *units[index];
    for (const char* key : std::span(unit.writes, unit.write_count)) needed.erase(key);
    needed.insert(unit.reads, unit.reads + unit.read_count);
  }
  return {needed.begin(), needed.end()};
}

}  // namespace pp

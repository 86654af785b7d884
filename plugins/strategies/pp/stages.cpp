#include "stages.h"

#include <algorithm>
#include <limits>
#include <set>

namespace pp {
namespace {

using Units = std::vector<const rt_unit*>;

std::vector<int32_t> listed_starts(const rt::Options& options, const Units& units,
                                   const std::vector<std::string>& names, int32_t stages) {
  if (std::ssize(names) != stages - 1) {
    options.refuse("split_before", "got ", names.size(), " units, but ", stages, " stages need ",
                   stages - 1);
  }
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

double typical_tokens(const rt::Blueprint& model) {
  int64_t tokens = model.extra_tokens();
  for (const rt_field* field : model.fields()) {
    if ((field->flags & RT_FIELD_ALTERNATIVE) != 0) continue;
    int64_t elements = 1;
    for (const rt_dimension& dimension : std::span(field->dimensions, field->ndim))
      elements *= dimension.size;
    tokens += rt::tokens_of(*field, elements);
  }
  return static_cast<double>(tokens);
}

// Returns cumulative costs for a sample of typical length. A unit that declares no FLOPs costs 1.
std::vector<double> running_costs(const rt::Blueprint& model) {
  const double tokens = typical_tokens(model);
  std::vector<double> sums{0};
  for (const rt_unit* unit : model.units())
    sums.push_back(sums.back() + 1 + unit->flops_per_token + tokens * unit->flops_per_token_pair);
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

std::vector<int32_t> cut_stages(const rt::Options& options, const rt::Blueprint& model,
                                int32_t stages) {
  const Units units = model.units();
  if (stages > std::ssize(units)) {
    options.refuse("size", stages, " stages need a unit each, but the model has ", units.size(),
                   "; a size of up to ", units.size(), " would work");
  }
  const auto names = options.find<std::vector<std::string>>("split_before");
  std::vector<int32_t> starts = names ? listed_starts(options, units, *names, stages)
                                      : balanced_starts(running_costs(model), stages);
  starts.push_back(static_cast<int32_t>(units.size()));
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

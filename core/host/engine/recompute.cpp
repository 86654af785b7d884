#include "engine/recompute.h"

#include <set>

namespace runtime {

std::vector<Recompute> plan_recomputation(const TrainSettings& train, const Blueprint& model) {
  std::vector<Recompute> plan(model.units.size(), Recompute::kNone);
  std::vector<std::string> names;
  for (const rt_unit& unit : model.units) names.emplace_back(unit.name);

  std::set<size_t> chosen;
  for (const std::string& pattern : train.recompute_units) {
    const std::vector<size_t> found =
        matching(train.section(), "recompute_units", pattern, names, "unit");
    chosen.insert(found.begin(), found.end());
  }

  int64_t counted = 0;
  for (const size_t unit : chosen) {
    if (counted++ % train.recompute_every == 0) plan[unit] = train.recompute;
  }
  return plan;
}

}  // namespace runtime

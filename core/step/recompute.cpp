#include "step/recompute.h"

#include <set>

namespace runtime {

std::vector<Recompute> plan_recomputation(const Section& train, const Blueprint& model) {
  const auto& mode = train.get<std::string>("recompute");
  const auto every = train.get<int64_t>("recompute_every");
  const std::vector<std::string> patterns = train.list<std::string>("recompute_units");
  std::vector<Recompute> plan(model.units.size(), Recompute::kNone);
  std::vector<std::string> names;
  for (const rt_unit& unit : model.units) names.emplace_back(unit.name);

  std::set<size_t> chosen;
  for (const std::string& pattern : patterns) {
    const std::vector<size_t> found = matching(train, "recompute_units", pattern, names, "unit");
    chosen.insert(found.begin(), found.end());
  }
  if (mode == "none") return plan;
  int64_t counted = 0;
  for (const size_t unit : chosen) {
    if (counted++ % every == 0)
      plan[unit] = mode == "full" ? Recompute::kFull : Recompute::kSelective;
  }
  return plan;
}

}  // namespace runtime

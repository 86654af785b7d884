// Finds the layouts of the installed strategies that fit in a device's memory.
#pragma once

#include "plan/dry_run.h"

namespace runtime {

struct FittingLayout {
  std::string arguments;  // for `runtime run`
  int64_t peak_bytes;
  int64_t idle_ranks;
  double sent_bytes;  // per rank and step
  double seconds;     // per step
};

// Builds the config with other strategies, in --strategy's syntax, and further overrides.
using Variant = std::function<Experiment(const std::string& strategies,
                                         const std::vector<std::string>& overrides)>;

// Counts the ranks that get no sample in a step.
int64_t idle_ranks(const Mesh& mesh, const DummyBatch& data);

// Returns the layouts that fit, best first. docs/planning.md lists the layouts that it tries.
std::vector<FittingLayout> find_layouts(const Variant& variant, const Model& model,
                                        const DummyBatch& data, const World& world,
                                        const Hardware& hardware, int64_t limit);

}  // namespace runtime

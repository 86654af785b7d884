// Which layouts of the installed strategies fit a device's memory.
#pragma once

#include "plan/dry_run.h"

namespace runtime {

struct FittingLayout {
  std::string arguments;  // for `runtime run`
  int64_t peak_bytes;
  int64_t idle_ranks;
  double sent_bytes;  // per rank and step
  double seconds;     // of a step at assumed rates: it only serves to order layouts
};

// The config with other strategies, as --strategy lists them, and further overrides.
using Variant = std::function<Experiment(const std::string& strategies,
                                         const std::vector<std::string>& overrides)>;

// Those that get no sample in a step.
int64_t idle_ranks(const Mesh& mesh, const DummyBatch& data);

// Best first. docs/planning.md says which it tries.
std::vector<FittingLayout> find_layouts(const Variant& variant, const Model& model,
                                        const DummyBatch& data, const World& world, int64_t limit);

}  // namespace runtime

// Helpers for commands that run a config with some of its settings changed.
#pragma once

#include "bindings/host_table.h"
#include "launch/launcher.h"
#include "plugin/experiment.h"

namespace runtime {

using Overrides = std::vector<std::string>;

inline Invocation with(Invocation given, const Overrides& further) {
  given.overrides.insert(given.overrides.end(), further.begin(), further.end());
  return given;
}

inline Experiment experiment_of(const Invocation& given, std::string_view task = "") {
  Experiment experiment(read_config(given.file, given.strategies, given.overrides), host_table(),
                        task);
  remote::configure(experiment.remote);
  return experiment;
}

inline Invocation without_quantising(const Invocation& given) {
  return with(given, {"precision.fp8=off", "precision.fp8_layers=[]", "precision.fp4=off",
                      "precision.fp4_layers=[]"});
}

// Selects plain SGD in fp32, since Adam and clipping hide a wrong gradient scale and magnify
// rounding noise. The learning rate is high enough for an update to far exceed the weights'
// rounding error.
inline Invocation for_comparing(const Invocation& given, const fs::path& run_folder) {
  return with(
      without_quantising(given),
      {"precision.compute=fp32", "precision.reduce=fp32", "precision.master=fp32",
       "optimizer.name=sgd", "optimizer.momentum=0", "optimizer.clip_norm=0", "optimizer.lr=0.01",
       "optimizer.lr_scale={}", "run.dir=" + to_toml({run_folder.string()})});
}

}  // namespace runtime

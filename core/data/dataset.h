#pragma once

#include <vector>

#include "abi/plugin.h"
#include "base/random.h"
#include "config/experiment.h"
#include "model/blueprint.h"

namespace runtime {

// A dataset plugin. Its const members may run on several threads at a time.
class Dataset {
 public:
  Dataset(const PluginSection& section, const Blueprint& model);

  int64_t size() const { return size_; }
  std::vector<int64_t> block_ends() const;
  int64_t length(int64_t index) const;
  void read(int64_t index, RandomKey key, rt_sample& sample) const;

 private:
  rt_dataset_api api_;
  PluginInstance instance_;
  int64_t size_;
};

}  // namespace runtime

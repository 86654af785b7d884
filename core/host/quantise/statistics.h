// Measures the quantisation error of this rank's matrices in a step; see docs/precision.md.
#pragma once

#include <map>

#include "base/file.h"
#include "quantise/recipe.h"

namespace runtime {

class Statistics {
 public:
  struct Site {
    int64_t layer;
    std::string weight;
    Operand operand;

    auto operator<=>(const Site&) const = default;
  };

  void add(const Site& site, const at::Tensor& matrix, const Quantised& quantised);
  // Appends a JSON line for each site. It waits for the device.
  void write(const fs::path& file, int64_t step) const;

 private:
  std::map<Site, Tensors> parts_;  // one for each micro-batch
};

}  // namespace runtime

#pragma once

#include "comm/communicator.h"
#include "engine/pass.h"

namespace runtime {

// Collects the rows of the model's row metrics over a validation; see rt_row_metric.
class RowMetrics {
 public:
  explicit RowMetrics(const Model& model) : model_(model) {}

  void add(const MetricRows& rows);
  // Gathers all ranks' rows, and returns the metrics. All ranks call it together.
  NamedValues compute(Communicator& communicator) const;

 private:
  const Model& model_;
  MetricRows rows_;
};

}  // namespace runtime

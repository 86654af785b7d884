#pragma once

#include <vector>

#include "device/device.h"
#include "kernels/cuda/sample_table.h"

namespace runtime {

// Consecutive rows of a tensor that belong to one sample of the batch.
struct RowRange {
  int64_t sample, first, count;

  at::Tensor of(const at::Tensor& rows) const {
    return rows.defined() ? rows.narrow(0, first, count) : rows;
  }
};

// Groups a tensor's rows by sample. Copies share what has been uploaded.
class SampleRows {
 public:
  // The ranges cover the rows in order, and no two have the same sample.
  explicit SampleRows(std::vector<RowRange> ranges)
      : state_(std::make_shared<State>(std::move(ranges))) {}

  const std::vector<RowRange>& ranges() const { return state_->ranges; }
  // Describes the ranges to a kernel. It is uploaded once.
  cuda::SampleTable table(int64_t samples) const;
  // Expands [samples, ...] to [rows, ...].
  at::Tensor spread(const at::Tensor& per_sample) const;

 private:
  struct State {
    std::vector<RowRange> ranges;
    at::Tensor table{}, samples{};
  };

  std::shared_ptr<State> state_;
};

}  // namespace runtime

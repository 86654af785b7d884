// The layers of a mixture of experts. `dispatch` copies each row once for each of its choices, in
// the order of the experts. `grouped_linear` works on those sorted rows, and `combine` adds them
// up.
#pragma once

#include <memory>

#include "ops/layers.h"

namespace runtime {

// Says how many consecutive rows each expert has. Copies share what has been computed.
class ExpertGroups {
 public:
  explicit ExpertGroups(std::vector<int64_t> counts);
  // Counts int64 choices of any shape, without waiting for the device.
  ExpertGroups(const at::Tensor& choices, int64_t experts);

  int64_t size() const { return state_->experts; }
  int64_t rows() const { return state_->rows; }
  // The first call may wait for the device, unless the unit is being recomputed.
  const std::vector<int64_t>& counts() const;
  // These return int64 counts and their running sum in int32, on the device.
  const at::Tensor& device_counts() const;
  const at::Tensor& ends() const;

 private:
  struct State {
    int64_t experts, rows;
    std::vector<int64_t> counts{};
    at::Tensor device_counts{}, ends{};
  };

  std::shared_ptr<State> state_;
};

// Copies counts to main memory. It is the one wait for the device that a layer of experts may have.
// In a dry run, the result is undefined.
at::Tensor read_counts(const at::Tensor& counts);

// Returns each choice's place among the choices, sorted by expert. Those of -1 come last.
at::Tensor places_of(const at::Tensor& choices, int64_t experts);

// rt_experts_extension describes these two. `weights` is fp32 [rows, k], or undefined for ones.
at::Tensor dispatch(const at::Tensor& input, const at::Tensor& places, int64_t count);
at::Tensor combine(const at::Tensor& sorted, const at::Tensor& places, const at::Tensor& weights);

// `weight` is [experts, out, in]. The result is cut into `output_count` ranges of columns.
Tensors grouped_linear(const at::Tensor& input, const Weight& weight, const ExpertGroups& groups,
                       int64_t output_count = 1);

}  // namespace runtime

// In delayed scaling, a matrix's scale comes from its amax (largest magnitude) in earlier steps.
#pragma once

#include <deque>

#include "checkpoint/checkpoint.h"
#include "comm/group.h"
#include "quantise/linear.h"

namespace runtime {

// Every rank keeps the same amax history, for all quantised weights of the model.
class History {
 public:
  History(const PrecisionSettings& precision, const Blueprint& model,
          const std::vector<int32_t>& weights, const Device& device, bool is_first_rank);

  DelayedScale scale_of(int32_t weight, Operand operand, bool records) const;
  // Adds the maximum over the ranks to the history, or zeros if the step is skipped.
  void end_step(Group& all, const at::Tensor& gradient_norm);

  State state() const;
  // A stored history of another length is truncated or padded with zeros.
  void load(Checkpoint& checkpoint);

 private:
  void derive();

  double margin_;
  bool takes_newest_;
  std::map<int32_t, int64_t> slots_;             // by weight
  at::Tensor steps_;                             // [slots, kOperands, length], newest first
  at::Tensor recorded_, derived_, own_factors_;  // [slots, kOperands]

  // Checkpoints hold each slot like a parameter with its weight's name.
  Shape stored_shape_;
  std::deque<rt_parameter> declarations_;
  std::deque<Parameter> stored_;
};

}  // namespace runtime

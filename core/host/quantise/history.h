// Delayed scaling: a matrix's scale comes from its largest magnitudes in the steps before.
#pragma once

#include <deque>

#include "checkpoint/checkpoint.h"
#include "comm/group.h"
#include "quantise/recipe.h"

namespace runtime {

// Every rank has the same, for all weights of the model.
class History {
 public:
  History(const PrecisionSettings& precision, const Blueprint& model,
          const std::vector<int32_t>& weights, const Device& device, bool is_first_rank);

  // What to scale by, given the matrix's own largest magnitude. That one serves where the history
  // has only zeros, as in the first step.
  at::Tensor largest(int32_t weight, Operand operand, const at::Tensor& own, bool records) const;
  // Adds what the ranks have recorded as the newest step, or zeros if that is being skipped.
  void end_step(Group& all, const at::Tensor& gradient_norm);

  State state() const;
  // A history of another length is cut, or filled with zeros.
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

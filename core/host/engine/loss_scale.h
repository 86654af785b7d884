#pragma once

#include "settings/settings.h"

namespace runtime {

// Dynamic loss scaling keeps fp16 gradients from underflowing to zero.
class LossScale {
 public:
  explicit LossScale(const PrecisionSettings& precision)
      : value_(precision.loss_scale), growth_steps_(precision.loss_scale_steps) {}

  double value() const { return value_; }
  int64_t good_steps() const { return good_steps_; }
  void restore(double value, int64_t good_steps) {
    value_ = value;
    good_steps_ = good_steps;
  }

  void after_good_step() {
    if (++good_steps_ % growth_steps_ == 0) value_ *= 2;
  }
  // Halves the scale. Returns false if it was already at most 1, and so did not cause the overflow.
  bool after_overflow() {
    good_steps_ = 0;
    if (value_ <= 1) return false;
    value_ /= 2;
    return true;
  }

 private:
  double value_;
  int64_t growth_steps_, good_steps_ = 0;
};

}  // namespace runtime

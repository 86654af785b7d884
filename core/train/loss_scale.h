#pragma once

#include <cmath>

#include "config/section.h"

namespace runtime {

// The factor on the loss that keeps fp16 gradients from rounding to zero.
class LossScale {
 public:
  explicit LossScale(const Section& precision)
      : value_(precision.get<double>("loss_scale")),
        growth_steps_(precision.get<int64_t>("loss_scale_steps")) {}

  double value() const { return value_; }

  // Adjusts the factor, and says whether the step's gradient can be used.
  bool accept(double gradient_norm) {
    if (std::isfinite(gradient_norm)) {
      if (++good_steps_ % growth_steps_ == 0) value_ *= 2;
      return true;
    }
    if (value_ <= 1) {
      fail(
          "the gradient is not finite in fp16 even with no loss scaling; use "
          "precision.compute=bf16, or lower the rate");
    }
    value_ /= 2;
    good_steps_ = 0;
    return false;
  }

 private:
  double value_;
  int64_t growth_steps_, good_steps_ = 0;
};

}  // namespace runtime

#pragma once

#include "sharding/buffer.h"

namespace sharding {

// Sums a flat tensor over a group, in place, travelling in the reduction's own type.
class Reduction {
 public:
  Reduction() = default;
  // With `scatter`, each rank gets the sum of only its own stretch.
  Reduction(rt::Group group, rt::Tensor flat, bool scatter, rt_dtype reduce_dtype,
            Buffer::Source staging);

  // The part of the tensor that holds the sum after `finish`.
  const rt::Tensor& result() const { return result_; }

  // With `scatter` and a `target`, the sum goes there instead.
  void start(const rt::Tensor& target = {});
  // Says whether there was anything to finish.
  bool finish();

 private:
  rt::Group group_;
  rt::Tensor flat_, result_, target_;
  bool scatter_ = false, started_ = false;
  Buffer staging_;
  rt::Work work_;
};

}  // namespace sharding

#pragma once

#include "sharding/buffer.h"

namespace sharding {

// All-reduces or reduce-scatters a flat tensor in place, communicating in `reduce_dtype`.
class Reduction {
 public:
  Reduction() = default;
  // With `scatter`, each rank gets only its slice of the sum.
  Reduction(rt::Group group, rt::Tensor flat, bool scatter, rt_dtype reduce_dtype,
            Buffer::Source staging);

  // Returns the part of the tensor that holds the sum after `finish`.
  const rt::Tensor& result() const { return result_; }

  bool is_staged() const { return static_cast<bool>(staging_); }

  // With `scatter` and a `target`, the sum goes there instead.
  void start(const rt::Tensor& target = {});
  // Returns whether a reduction was pending.
  bool finish();

 private:
  rt::Group group_;
  rt::Tensor flat_, result_, target_;
  bool scatter_ = false, started_ = false;
  Buffer staging_;
  rt::Work work_;
};

}  // namespace sharding

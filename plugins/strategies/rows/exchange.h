#pragma once

#include <runtime/strategy.hpp>

namespace rows {

// Moves [rows, width] tensors between "own", this rank's rows of a stream, and "gathered", those of
// all ranks along one axis, in the order of the whole rows. Ranks may have any number of rows.
// Nothing here is differentiable; the two collectives are each other's adjoint.
class Exchange {
 public:
  Exchange(const rt::Group& group, uint32_t axis, const rt::Stream& stream);

  // The result spans a storage of its own.
  rt::Tensor all_gather(const rt::Tensor& own) const;
  rt::Tensor reduce_scatter(const rt::Tensor& gathered) const;

 private:
  rt::Group group_;
  int64_t own_rows_ = 0;
  int64_t padded_rows_ = 0;  // the most that any rank has
  // Each gathered row's place among the ranks' padded parts, unless they already are in order.
  rt::Tensor places_;
};

}  // namespace rows

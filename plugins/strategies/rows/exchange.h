#pragma once

#include <runtime/strategy.hpp>

namespace rows {

// Moves [rows, width] tensors between two forms: "own" has this rank's rows of a stream, and
// "gathered" has the rows of all ranks along one axis, in their original order. Ranks may have
// different numbers of rows. Neither collective is differentiable, but each is the other's adjoint.
class Exchange {
 public:
  Exchange(const rt::Group& group, uint32_t axis, const rt::Stream& stream);

  // The result does not share its storage with another tensor.
  rt::Tensor all_gather(const rt::Tensor& own) const;
  rt::Tensor reduce_scatter(const rt::Tensor& gathered) const;

 private:
  rt::Group group_;
  int64_t own_rows_ = 0;
  int64_t padded_rows_ = 0;  // the largest row count of any rank
  // This holds each gathered row's index in the ranks' padded parts. It is empty if they are
  // already in order.
  rt::Tensor places_;
};

}  // namespace rows

#pragma once

#include <runtime/overlap.hpp>

namespace rows {

// Relates two orders of the rows of all ranks along an axis: the stream's, and rank by rank.
struct Order {
  int64_t count(int32_t rank) const { return starts[rank + 1] - starts[rank]; }

  std::vector<int64_t> starts;     // each rank's first row, and then the number of rows
  rt::Tensor to_stream, to_ranks;  // Selecting these rows gives that order from the other.
};
// The result is made once for each stream, and lives as long as it.
const Order& order_of(const rt::Group& group, uint32_t axis, const rt::Stream& stream);

// Moves [rows, width] tensors between two forms: "own" has this rank's rows of a stream, and
// "gathered" has the rows of all ranks along one axis, in their original order. Ranks may have
// different numbers of rows. Neither collective is differentiable, but each is the other's adjoint.
class Exchange {
 public:
  // The result is made once for each stream, and lives as long as it.
  static const Exchange& of(const rt::Group& group, uint32_t axis, const rt::Stream& stream);

  // The result does not share its storage with another tensor.
  rt::Tensor all_gather(const rt::Tensor& own) const;
  rt::Tensor reduce_scatter(const rt::Tensor& gathered) const;

 private:
  Exchange(const rt::Group& group, uint32_t axis, const rt::Stream& stream);

  rt::Group group_;
  int64_t own_rows_ = 0;
  int64_t padded_rows_ = 0;  // the largest row count of any rank
  // This holds each gathered row's index in the ranks' padded parts. It is empty if they are
  // already in order.
  rt::Tensor places_;
};

}  // namespace rows

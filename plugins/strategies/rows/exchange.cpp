#include "rows/exchange.h"

#include <algorithm>

namespace rows {

Exchange::Exchange(const rt::Group& group, uint32_t axis, const rt::Stream& stream)
    : group_(group) {
  struct Held {
    rt_span span;
    int64_t peer, row;
  };
  std::vector<Held> held;
  for (int32_t peer = 0; peer < group.size(); ++peer) {
    int64_t rows = 0;
    for (const rt_span& span : stream.peer_rows(axis, peer))
      held.push_back({span, peer, std::exchange(rows, rows + span.count)});
    padded_rows_ = std::max(padded_rows_, rows);
    if (peer == group.rank()) own_rows_ = rows;
  }
  std::ranges::sort(held, {},
                    [](const Held& h) { return std::pair(h.span.sample, h.span.position); });
  std::vector<int64_t> places;
  for (const auto& [span, peer, row] : held) {
    for (int64_t i = 0; i < span.count; ++i) places.push_back(peer * padded_rows_ + row + i);
  }
  if (std::ssize(places) != padded_rows_ * group.size() || !std::ranges::is_sorted(places)) {
    places_ = rt::Tensor::of(places, {std::ssize(places)});
  }
}

rt::Tensor Exchange::all_gather(const rt::Tensor& own) const {
  if (own.size(0) != own_rows_)
    rt::fail("got ", own.size(0), " rows, expected this rank's ", own_rows_,
             " of the stream; after a linear layer with a segment in dimension 0, the next needs "
             "one in dimension 1");
  const rt::Tensor parts =
      rt::Tensor::empty({padded_rows_ * group_.size(), own.size(1)}, own.dtype());
  group_.all_gather(parts, rt::contiguous(rt::pad(own, 0, 0, padded_rows_ - own_rows_))).wait();
  return places_ ? rt::index_select(parts, 0, places_) : parts;
}

rt::Tensor Exchange::reduce_scatter(const rt::Tensor& gathered) const {
  rt::Tensor parts = rt::contiguous(gathered);
  if (places_) {
    parts = rt::zeros({padded_rows_ * group_.size(), gathered.size(1)}, gathered.dtype());
    rt::op<"index_copy_">()(parts, 0, places_, gathered);
  }
  const rt::Tensor own = rt::Tensor::empty({padded_rows_, gathered.size(1)}, gathered.dtype());
  group_.reduce_scatter(own, parts).wait();
  return rt::narrow(own, 0, 0, own_rows_);
}

}  // namespace rows

#include "rows/exchange.h"

#include <algorithm>
#include <array>

namespace rows {
namespace {

// A plugin has one axis, so each kind of attachment needs one key.
const std::array<char, 2> kKeys{};
const void *const kOrderKey = kKeys.data(), *const kExchangeKey = &kKeys[1];

std::vector<int64_t> row_counts(const rt::Group& group, uint32_t axis, const rt::Stream& stream) {
  std::vector<int64_t> counts(group.size());
  for (int32_t peer = 0; peer < group.size(); ++peer) {
    for (const rt_span& span : stream.peer_rows(axis, peer)) counts[peer] += span.count;
  }
  return counts;
}

// Returns where each row is, in the stream's order, if each rank's rows begin at `starts`.
std::vector<int64_t> places_of(const rt::Group& group, uint32_t axis, const rt::Stream& stream,
                               const std::vector<int64_t>& starts) {
  std::vector<std::pair<rt_span, int64_t>> held;
  for (int32_t peer = 0; peer < group.size(); ++peer) {
    int64_t row = starts[peer];
    for (const rt_span& span : stream.peer_rows(axis, peer))
      held.emplace_back(span, std::exchange(row, row + span.count));
  }
  std::ranges::sort(held, {},
                    [](const auto& h) { return std::pair(h.first.sample, h.first.position); });
  std::vector<int64_t> places;
  for (const auto& [span, row] : held) {
    for (int64_t i = 0; i < span.count; ++i) places.push_back(row + i);
  }
  return places;
}

}  // namespace

const Order& order_of(const rt::Group& group, uint32_t axis, const rt::Stream& stream) {
  return rt::attached<Order>(stream, kOrderKey, [&] {
    std::vector<int64_t> starts{0};
    for (const int64_t count : row_counts(group, axis, stream))
      starts.push_back(starts.back() + count);
    const std::vector<int64_t> places = places_of(group, axis, stream, starts);
    std::vector<int64_t> inverse(places.size());
    for (int64_t row = 0; row < std::ssize(places); ++row) inverse[places[row]] = row;
    const rt::Shape shape{starts.back()};
    return Order{starts, rt::Tensor::of(places, shape), rt::Tensor::of(inverse, shape)};
  });
}

const Exchange& Exchange::of(const rt::Group& group, uint32_t axis, const rt::Stream& stream) {
  return rt::attached<Exchange>(stream, kExchangeKey,
                                [&] { return Exchange(group, axis, stream); });
}

Exchange::Exchange(const rt::Group& group, uint32_t axis, const rt::Stream& stream)
    : group_(group) {
  const std::vector<int64_t> counts = row_counts(group, axis, stream);
  own_rows_ = counts[group.rank()];
  padded_rows_ = std::ranges::max(counts);
  std::vector<int64_t> starts(group.size());
  for (int32_t peer = 0; peer < group.size(); ++peer) starts[peer] = peer * padded_rows_;
  const std::vector<int64_t> places = places_of(group, axis, stream, starts);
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

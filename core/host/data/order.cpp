#include "data/order.h"

#include <algorithm>
#include <bit>

namespace runtime {
namespace {

// Returns the first value in [0, end) for which `holds` is false.
template <typename Predicate>
int64_t partition_point(int64_t end, Predicate holds) {
  int64_t begin = 0;
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace

// A Feistel network permutes the next even power of two, and is repeated on values past `size`.
int64_t permute(int64_t index, int64_t size, RandomKey key) {
  // Halves of fewer than 3 bits mix poorly.
  const int bits = 64 - std::countl_zero(static_cast<uint64_t>(size)),
            half = std::max(3, (bits + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half, right = value & mask;
    for (uint64_t round = 0; round < 8; ++round) {
      left ^= philox(key.value(), right, round)[0] & mask;
      std::swap(left, right);
    }
    value = left << half | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

int64_t Subset::held_out_sample(int64_t interval) const {
  const auto start = [&](int64_t i) {
    return static_cast<int64_t>(static_cast<__int128_t>(i) * total_ / held_out_);
  };
  return start(interval) + philox(0, interval)[0] % (start(interval + 1) - start(interval));
}

int64_t Subset::operator[](int64_t index) const {
  if (is_validation_) return held_out_sample(index);
  // held_out_sample(s) - s training samples come before the held-out sample s.
  return index +
         partition_point(held_out_, [&](int64_t s) { return held_out_sample(s) - s <= index; });
}

int64_t Subset::count_before(int64_t dataset_index) const {
  const int64_t held =
      partition_point(held_out_, [&](int64_t s) { return held_out_sample(s) < dataset_index; });
  return is_validation_ ? held : dataset_index - held;
}

SampleOrder::SampleOrder(Subset subset, const std::vector<int64_t>& block_ends,
                         std::optional<RandomKey> key)
    : subset_(subset), key_(key), block_starts_{0} {
  for (const int64_t end : block_ends) block_starts_.push_back(subset_.count_before(end));
}

void SampleOrder::begin_epoch(int64_t epoch, RandomKey key) {
  epoch_ = epoch;
  const int64_t blocks = std::ssize(block_starts_) - 1;
  shuffled_blocks_.clear();
  shuffled_starts_ = {0};
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t block = permute(i, blocks, key);
    shuffled_blocks_.push_back(block);
    shuffled_starts_.push_back(shuffled_starts_.back() + block_starts_[block + 1] -
                               block_starts_[block]);
  }
}

int64_t SampleOrder::at(int64_t position) {
  const int64_t epoch = position / epoch_size(), offset = position % epoch_size();
  if (!key_) return subset_[offset];
  const RandomKey key = key_->child(epoch);
  if (epoch != epoch_) begin_epoch(epoch, key.child("blocks"));

  const auto slot_of = [&](int64_t place) -> size_t {
    return std::ranges::upper_bound(shuffled_starts_, place) - shuffled_starts_.begin() - 1;
  };
  const size_t first = slot_of(offset) / kWindowBlocks * kWindowBlocks;
  const int64_t begin = shuffled_starts_[first];
  const int64_t end = shuffled_starts_[std::min(first + kWindowBlocks, shuffled_blocks_.size())];
  const int64_t place = begin + permute(offset - begin, end - begin, key.child(first));
  const size_t slot = slot_of(place);
  return subset_[block_starts_[shuffled_blocks_[slot]] + place - shuffled_starts_[slot]];
}

}  // namespace runtime

#include "data/data_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace runtime {

std::optional<PlannedSample> IndexedOrder::peek() {
  if (!is_endless_ && cursor_.samples == order_.epoch_size()) return std::nullopt;
  const int64_t index = order_.at(cursor_.samples);
  return PlannedSample{samples_, index, samples_->length(index)};
}

void IndexedOrder::move_to(int64_t position) {
  cursor_.samples = position;
  cursor_.epoch = std::max<int64_t>(position - 1, 0) / order_.epoch_size();
}

// The sources are split in two by weight, again and again. At each split, the first half's count is
// its share of the positions so far, rounded. So the choice needs no state.
size_t source_at(std::span<const double> weights, int64_t position) {
  constexpr int kBits = 60;
  if (weights.size() == 1) return 0;
  std::vector<double> sums{0};
  std::partial_sum(weights.begin(), weights.end(), std::back_inserter(sums));
  const auto distance_to_half = [&](double sum) { return std::abs(sums.back() / 2 - sum); };
  const size_t half =
      std::ranges::min_element(sums.begin() + 1, sums.end() - 1, {}, distance_to_half) -
      sums.begin();
  const __int128_t share = std::llround(std::ldexp(sums[half] / sums.back(), kBits));
  const auto count_before = [&](int64_t end) {
    return static_cast<int64_t>((end * share + (int64_t{1} << (kBits - 1))) >> kBits);
  };
  const int64_t taken = count_before(position);
  return count_before(position + 1) > taken
             ? source_at(weights.first(half), taken)
             : half + source_at(weights.subspan(half), position - taken);
}

void DataOrder::add(std::unique_ptr<DatasetOrder> source, double weight) {
  sources_.push_back(std::move(source));
  weights_.push_back(weight);
}

std::optional<PlannedSample> DataOrder::peek() {
  while (position_ < end_ && std::ranges::max(weights_) > 0) {
    const size_t source = source_at(weights_, position_);
    if (std::optional<PlannedSample> sample = sources_[source]->peek()) {
      sample->position = position_;
      return sample;
    }
    weights_[source] = 0;
  }
  return std::nullopt;
}

void DataOrder::advance() {
  sources_[source_at(weights_, position_++)]->advance();
}

std::vector<DataCursor> DataOrder::cursors() const {
  std::vector<DataCursor> cursors;
  cursors.reserve(sources_.size());
  for (const auto& source : sources_) cursors.push_back(source->cursor());
  return cursors;
}

}  // namespace runtime

#include "data/order.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "data/planner.h"
#include "settings/options.h"
#include "unit.h"

namespace runtime {

TEST_CASE("each epoch visits each training sample once and no held-out one") {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) {
    return std::uniform_int_distribution<int64_t>(1, most)(random);
  };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t total = up_to(400), held_out = up_to(total) - 1;
    std::vector<int64_t> ends{0};
    while (ends.back() < total) ends.push_back(std::min(total, ends.back() + up_to(1 + trial)));
    ends.erase(ends.begin());
    SampleOrder order(Subset::training(total, held_out), ends, RandomKey(trial));
    const Subset validation = Subset::validation(total, held_out);
    for (const int64_t epoch : {3, 0}) {
      std::vector<int64_t> seen, all(total);
      for (int64_t i = 0; i < order.epoch_size(); ++i)
        seen.push_back(order.at(epoch * order.epoch_size() + i));
      for (int64_t i = 0; i < validation.size(); ++i) seen.push_back(validation[i]);
      std::ranges::sort(seen);
      std::iota(all.begin(), all.end(), 0);
      CHECK(seen == all);
    }
  }
}

TEST_CASE("the shuffle reads few blocks at a time and differs between epochs") {
  std::vector<int64_t> ends(64);
  for (int64_t i = 0; i < 64; ++i) ends[i] = 50 * (i + 1);
  SampleOrder order(Subset::training(3200, 0), ends, RandomKey(0));
  std::set<int64_t> blocks;
  int repeats = 0, neighbours = 0;
  for (int64_t i = 0; i < 800; ++i) {
    blocks.insert(order.at(i) / 50);
    repeats += order.at(i) == order.at(3200 + i) ? 1 : 0;
    neighbours += order.at(i) + 1 == order.at(i + 1) ? 1 : 0;
  }
  CHECK(blocks.size() == SampleOrder::kWindowBlocks);
  CHECK(*blocks.rbegin() > 32);
  CHECK(repeats < 8);
  CHECK(neighbours < 8);
}

TEST_CASE("a permutation sends an element to each position equally often") {
  std::array<int, 5> counts{};
  for (uint64_t key = 0; key < 5000; ++key) ++counts.at(permute(0, 5, RandomKey(key)));
  for (const int count : counts) CHECK(std::abs(count - 1000) < 115);  // four standard deviations
}

TEST_CASE("a mixture keeps each share within three samples over any stretch") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 60; ++trial) {
    std::vector<double> weights(1 + trial % 12);
    for (double& weight : weights)
      weight = std::pow(10, std::uniform_real_distribution(-3.0, 0.0)(random));
    if (trial % 5 == 4 && weights.size() > 1) weights[trial % weights.size()] = 0;
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    const int64_t first = trial % 2 == 0 ? 0 : int64_t{1} << 40;
    std::vector<double> excess(weights.size()), lowest = excess, highest = excess;
    for (int64_t position = first; position < first + 2000; ++position) {
      const size_t chosen = source_at(weights, position);
      REQUIRE(weights[chosen] > 0);
      ++excess[chosen];
      for (size_t i = 0; i < weights.size(); ++i) {
        excess[i] -= weights[i] / total;
        lowest[i] = std::min(lowest[i], excess[i]);
        highest[i] = std::max(highest[i], excess[i]);
      }
    }
    for (size_t i = 0; i < weights.size(); ++i) CHECK(highest[i] - lowest[i] < 3);
  }
}

TEST_CASE("a batch is distributed by cost, with the same number of micro-batches on each rank") {
  const TrainSettings train(
      {{}, {{"batch_samples", {{int64_t{40}}}}, {"micro_batch_tokens", {{int64_t{120}}}}}});
  const BatchPlanner planner(train, [](int64_t length) { return static_cast<double>(length); });
  PlannedSamples batch(40);
  for (int64_t i = 0; i < 40; ++i)
    batch[i] = {.length = permute(i, 100, RandomKey(0)) + 1, .position = i};
  std::set<int64_t> positions, counts, loads;
  for (int share = 0; share < 3; ++share) {
    const std::vector<PlannedSamples> micro_batches = planner.distribute(batch, share, 3);
    int64_t load = 0;
    for (const PlannedSamples& micro_batch : micro_batches) {
      const int64_t before = load;
      for (const PlannedSample& sample : micro_batch) {
        CHECK(positions.insert(sample.position).second);
        load += sample.length;
      }
      CHECK(load - before <= 120);
    }
    counts.insert(std::ssize(micro_batches));
    loads.insert(load);
  }
  CHECK(positions.size() == 40);
  CHECK(counts.size() == 1);
  CHECK(*loads.rbegin() - *loads.begin() < *loads.begin() / 20);
}

}  // namespace runtime

#include "data/planner.h"

#include <algorithm>
#include <limits>
#include <queue>

namespace runtime {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

}  // namespace

void BatchPlanner::check_fits(const PlannedSample& sample, const char* key,
                              std::optional<int64_t> max_tokens) const {
  if (max_tokens && sample.length > *max_tokens) {
    train_.refuse(key,
                  "got {}, but sample {} alone has {} tokens; raise it, or truncate the samples",
                  *max_tokens, sample.index, sample.length);
  }
}

PlannedSamples BatchPlanner::take_batch(DataOrder& order) const {
  const int64_t max_samples = train_.batch_samples.value_or(kUnlimited);
  PlannedSamples batch;
  for (int64_t room = train_.batch_tokens.value_or(kUnlimited); std::ssize(batch) < max_samples;
       order.advance()) {
    std::optional<PlannedSample> sample = order.peek();
    if (sample && batch.empty()) check_fits(*sample, "batch_tokens", train_.batch_tokens);
    if (!sample || sample->length > room) break;
    room -= sample->length;
    batch.push_back(std::move(*sample));
  }
  return batch;
}

void BatchPlanner::check_budgets(DatasetOrder& order, int64_t count) const {
  constexpr int64_t kChecked = 100'000;  // Checking this many takes under a second.
  if (!train_.batch_tokens && !train_.micro_batch_tokens) return;
  PlannedSample longest;
  for (int64_t i = 0; i < std::min(kChecked, count); ++i, order.advance()) {
    const std::optional<PlannedSample> sample = order.peek();
    if (!sample) break;
    if (sample->length > longest.length) longest = *sample;
  }
  check_fits(longest, "batch_tokens", train_.batch_tokens);
  check_fits(longest, "micro_batch_tokens", train_.micro_batch_tokens);
}

int64_t BatchPlanner::steps_for(DataOrder order, int64_t samples) const {
  if (const auto size = train_.batch_samples) return (samples + *size - 1) / *size;
  int64_t steps = 0;
  for (; order.position() < samples; ++steps) take_batch(order);
  return steps;
}

std::vector<PlannedSamples> BatchPlanner::cut_micro_batches(const PlannedSamples& samples) const {
  const int64_t max_samples = train_.micro_batch_samples.value_or(kUnlimited);
  const int64_t max_tokens = train_.micro_batch_tokens.value_or(kUnlimited);
  std::vector<PlannedSamples> micro_batches(1);
  int64_t tokens = 0;
  for (const PlannedSample& sample : samples) {
    check_fits(sample, "micro_batch_tokens", train_.micro_batch_tokens);
    if (std::ssize(micro_batches.back()) == max_samples || tokens + sample.length > max_tokens) {
      micro_batches.emplace_back();
      tokens = 0;
    }
    micro_batches.back().push_back(sample);
    tokens += sample.length;
  }
  return micro_batches;
}

std::vector<PlannedSamples> BatchPlanner::distribute(PlannedSamples batch, int share,
                                                     int shares) const {
  // The costliest sample left goes to the share with the least work so far.
  std::ranges::stable_sort(batch, std::greater(), &PlannedSample::length);
  using Load = std::pair<double, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int i = 0; i < shares; ++i) loads.emplace(0, i);
  std::vector<PlannedSamples> assigned(shares);
  for (const PlannedSample& sample : batch) {
    const auto [work, lightest] = loads.top();
    loads.pop();
    loads.emplace(work + cost_(sample.length), lightest);
    assigned[lightest].push_back(sample);
  }

  size_t count = 0;
  for (const PlannedSamples& samples : assigned) {
    count = std::max(count, cut_micro_batches(samples).size());
  }
  std::vector<PlannedSamples> micro_batches = cut_micro_batches(assigned[share]);
  micro_batches.resize(count);
  return micro_batches;
}

}  // namespace runtime

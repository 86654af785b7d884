#include "data/streamed_order.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/parallel.h"

namespace runtime {
namespace {

// Lanes mostly wait for storage, so this does not depend on the cores.
constexpr int64_t kLanesAtOnce = 16;

}  // namespace

ShardSplit::ShardSplit(int64_t shard_count, double fraction) {
  constexpr int64_t kFewestShards = 4;
  if (fraction == 0) return;
  const double wanted = fraction * static_cast<double>(shard_count);
  const int64_t count =
      std::min(shard_count, std::max(kFewestShards, static_cast<int64_t>(std::ceil(2 * wanted))));
  for (int64_t i = 0; i < count; ++i) shards_.push_back((2 * i + 1) * shard_count / (2 * count));
  probability_ = wanted / static_cast<double>(count);
}

bool ShardSplit::holds_out(int64_t shard, int64_t sample) const {
  return std::ranges::binary_search(shards_, shard) &&
         philox(0, sample, shard)[0] < std::ldexp(probability_, 32);
}

StreamedOrder::StreamedOrder(const Shards& shards, ShardSplit split, Use use,
                             std::optional<RandomKey> key, DataCursor start)
    : shards_(shards), split_(std::move(split)), use_(use), key_(key), window_{std::move(start)} {
  const rt_shards_info& info = shards.info();
  const std::string layout = checksum(fmt::format("{} {} {} {}", info.hash, info.shard_count,
                                                  info.shuffled_count, key.has_value()));
  DataCursor& cursor = window_.cursor;
  const auto is_known = [&](const Lane& lane) { return lane.shard < info.shard_count; };
  if (cursor.layout == layout && std::ranges::all_of(cursor.lanes, is_known)) return;
  if (cursor.samples > 0)
    spdlog::info("the streamed data has changed, so a new epoch of it begins");
  cursor = {cursor.samples, cursor.epoch + (cursor.samples > 0 ? 1 : 0)};
  cursor.layout = layout;
  fill_lanes(cursor);
}

// No lane is left only at the end of a validation.
void StreamedOrder::fill_lanes(DataCursor& cursor) const {
  const int64_t count =
      use_ == Use::kHeldOut ? std::ssize(split_.shards()) : shards_.info().shard_count;
  if (use_ == Use::kTraining && cursor.lanes.empty() && cursor.shards_begun >= count) {
    ++cursor.epoch;
    cursor.window = cursor.shards_begun = 0;
  }
  const int64_t lanes = key_ ? shards_.info().shuffled_count : 1;
  for (int64_t& slot = cursor.shards_begun; std::ssize(cursor.lanes) < lanes && slot < count;
       ++slot) {
    const int64_t shard =
        key_ ? permute(slot, count, key_->child(cursor.epoch).child("shards")) : slot;
    cursor.lanes.push_back({use_ == Use::kHeldOut ? split_.shards()[shard] : shard});
  }
}

StreamedOrder::Window StreamedOrder::load(Window window) const {
  const std::vector<Lane>& lanes = window.cursor.lanes;
  window.readers.resize(lanes.size());
  window.chunks.resize(lanes.size());
  in_parallel(std::ssize(lanes), kLanesAtOnce, [&](int64_t i) {
    auto& reader = window.readers[i];
    if (!reader) reader = std::make_unique<Shards::Reader>(shards_, lanes[i].shard, lanes[i].start);
    window.chunks[i] = reader->next();
  });
  for (size_t i = 0; i < lanes.size(); ++i) {
    for (int64_t index = 0; index < window.chunks[i].samples->size(); ++index) {
      if (split_.holds_out(lanes[i].shard, lanes[i].first_sample + index) ==
          (use_ == Use::kHeldOut))
        window.samples.emplace_back(i, index);
    }
  }
  return window;
}

void StreamedOrder::start_next_window() {
  Window next{window_.cursor};
  ++next.cursor.window;
  next.cursor.offset = 0;
  next.cursor.lanes.clear();
  for (size_t i = 0; i < window_.chunks.size(); ++i) {
    const Lane& lane = window_.cursor.lanes[i];
    const auto& [samples, start] = window_.chunks[i];
    if (start == RT_END_OF_SHARD) continue;
    next.cursor.lanes.push_back({lane.shard, start, lane.first_sample + samples->size()});
    next.readers.push_back(std::move(window_.readers[i]));
  }
  window_.readers.clear();
  fill_lanes(next.cursor);
  next_ = std::async(std::launch::async, &StreamedOrder::load, this, std::move(next));
}

std::optional<PlannedSample> StreamedOrder::peek() {
  if (!std::exchange(is_loaded_, true)) window_ = load({window_.cursor});
  const int64_t first_epoch = window_.cursor.epoch, consumed = window_.cursor.samples;
  while (window_.cursor.offset >= std::ssize(window_.samples)) {
    if (window_.cursor.lanes.empty() && use_ != Use::kTraining) return std::nullopt;
    if (window_.cursor.epoch > first_epoch + 1)
      refuse("the streamed data has no sample to train on; check it, and data.validation_fraction");
    if (!next_.valid()) start_next_window();
    window_ = next_.get();
    window_.cursor.samples = consumed;
  }
  const DataCursor& cursor = window_.cursor;
  const auto [lane, index] =
      window_.samples[key_ ? permute(cursor.offset, std::ssize(window_.samples),
                                     key_->child(cursor.epoch).child(cursor.window))
                           : cursor.offset];
  const std::shared_ptr<const Samples>& samples = window_.chunks[lane].samples;
  return PlannedSample{samples, index, samples->length(index)};
}

void StreamedOrder::advance() {
  ++window_.cursor.samples;
  // Starting any earlier would take cores from a run's first steps.
  if (++window_.cursor.offset > std::ssize(window_.samples) / 4 && !next_.valid())
    start_next_window();
}

}  // namespace runtime

#include "data/data_source.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/parallel.h"
#include "data/streamed_order.h"

namespace runtime {

const Dataset& DataSource::dataset() {
  if (dataset_) return *dataset_;
  if (held_out_of_ != nullptr)
    prefer(held_out_of_->is_streamed() ? RT_PREFER_STREAMING : RT_PREFER_INDEX);
  return dataset_.emplace(section, model_, streaming_);
}

DataSplit DataSource::split() {
  if (!holds_out()) return {};
  if (const Shards* shards = dataset().shards()) {
    const int64_t count = shards->info().shard_count;
    return {count, std::ssize(ShardSplit(count, settings.validation_fraction).shards())};
  }
  if (split_) return *split_;
  const int64_t size = dataset().size();
  const int64_t count =
      std::max<int64_t>(1, std::llround(settings.validation_fraction * static_cast<double>(size)));
  if (count >= size) {
    section.settings.refuse("validation_fraction",
                            "{} of {} samples leaves none to train on; lower it",
                            settings.validation_fraction, size);
  }
  return {size, count};
}

int64_t DataSource::count_training_samples() {
  constexpr int64_t kShardsAtOnce = 32;
  const Shards* shards = dataset().shards();
  if (shards == nullptr) return dataset().size() - split().held_out;
  const ShardSplit split(shards->info().shard_count, settings.validation_fraction);
  std::atomic<int64_t> total = 0;
  in_parallel(shards->info().shard_count, kShardsAtOnce, [&](int64_t shard) {
    const int64_t size = shards->size_of(shard);
    int64_t held_out = 0;
    if (std::ranges::binary_search(split.shards(), shard)) {
      for (int64_t i = 0; i < size; ++i) held_out += split.holds_out(shard, i) ? 1 : 0;
    }
    total += size - held_out;
  });
  return total;
}

int64_t DataSource::count_validation_samples() {
  return gives_held_out() ? held_out_of_->split().held_out : dataset().size();
}

std::unique_ptr<DatasetOrder> DataSource::training_order(RandomKey key, const DataCursor& start) {
  const auto shuffling = settings.shuffle ? std::optional(key) : std::nullopt;
  if (const Shards* shards = dataset().shards()) {
    return std::make_unique<StreamedOrder>(
        *shards, ShardSplit(shards->info().shard_count, settings.validation_fraction),
        StreamedOrder::Use::kTraining, shuffling, start);
  }
  const auto [size, held_out] = split();
  const Subset subset = Subset::training(size, held_out, dataset().size() - size);
  return std::make_unique<IndexedOrder>(dataset().samples(),
                                        SampleOrder(subset, dataset().block_ends(), shuffling),
                                        start.samples, /*is_endless=*/true);
}

// The split is by position, so both sections must list the same samples.
void DataSource::check_same_samples() {
  const auto described = [](const Dataset& data) {
    return data.shards() != nullptr ? "streamed data with the hash " + *data.contents_hash()
                                    : fmt::format("{} samples", data.size());
  };
  const std::string trained = described(held_out_of_->dataset()), own = described(dataset());
  if (trained == own) return;
  held_out_of_->section.settings.refuse(
      "validation_fraction",
      "it holds samples out of the {} that [{}] has, but the keys of [validation] give {}; remove "
      "those keys, or set data.validation_fraction=0",
      trained, held_out_of_->name(), own);
}

std::unique_ptr<DatasetOrder> DataSource::validation_order() {
  if (gives_held_out()) check_same_samples();
  if (const Shards* shards = dataset().shards()) {
    const double fraction = gives_held_out() ? held_out_of_->settings.validation_fraction : 0;
    return std::make_unique<StreamedOrder>(
        *shards, ShardSplit(shards->info().shard_count, fraction),
        gives_held_out() ? StreamedOrder::Use::kHeldOut : StreamedOrder::Use::kAllOnce,
        std::nullopt);
  }
  const auto [size, held_out] = gives_held_out() ? held_out_of_->split() : DataSplit();
  const Subset subset =
      held_out > 0 ? Subset::validation(size, held_out) : Subset::training(dataset().size(), 0);
  return std::make_unique<IndexedOrder>(dataset().samples(), SampleOrder(subset, {}, std::nullopt),
                                        0, /*is_endless=*/false);
}

void check_skipped(DataSources& sources, int64_t skipped, const std::vector<int64_t>& epochs) {
  if (sources.size() == 1) return sources.front().dataset().check_skipped(skipped, epochs.front());
  double allowed = 0;
  for (size_t i = 0; i < sources.size(); ++i)
    allowed +=
        static_cast<double>(sources[i].settings.max_skipped) * static_cast<double>(epochs[i]);
  if (static_cast<double>(skipped) <= allowed) return;
  refuse(
      "{} damaged samples were met, but the mixture's max_skipped keys allow {} so far; fix the "
      "samples that the warnings name, or raise the limits",
      skipped, allowed);
}

}  // namespace runtime

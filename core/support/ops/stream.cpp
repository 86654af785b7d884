#include "ops/stream.h"

#include <ATen/ops/cat.h>

#include "base/error.h"

namespace runtime {
namespace {

std::vector<int64_t> kept_lengths(const std::vector<int64_t>& starts,
                                  std::span<const uint8_t> keep) {
  std::vector<int64_t> lengths;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const int64_t length = starts[i + 1] - starts[i];
    lengths.push_back(length - std::ranges::count(keep.subspan(starts[i], length), 0));
  }
  return lengths;
}

template <typename Value>
at::Tensor per_row(const std::vector<rt_span>& spans, Value value) {
  std::vector<int64_t> values;
  for (const rt_span& span : spans) {
    for (int64_t i = 0; i < span.count; ++i) values.push_back(value(span, i));
  }
  return to_device(host_tensor(values));
}

}  // namespace

Rows::Rows(std::vector<rt_span> spans, const std::vector<int64_t>& sample_starts)
    : spans_(std::move(spans)), whole_count_(sample_starts.back()) {
  for (const auto& [sample, position, count] : spans_) {
    for (int64_t i = 0; i < count; ++i) whole_rows_.push_back(sample_starts[sample] + position + i);
  }
}

const at::Tensor& Rows::places() const {
  if (!places_.defined()) places_ = to_device(host_tensor(whole_rows_));
  return places_;
}

const at::Tensor& Rows::samples() const {
  if (!samples_.defined())
    samples_ = per_row(spans_, [](const rt_span& span, int64_t /*i*/) { return span.sample; });
  return samples_;
}

const at::Tensor& Rows::positions() const {
  if (!positions_.defined())
    positions_ = per_row(spans_, [](const rt_span& span, int64_t i) { return span.position + i; });
  return positions_;
}

at::Tensor Rows::take(const at::Tensor& whole) const {
  if (whole.dim() == 0 || whole.size(0) != whole_count_) {
    fail("got the shape {}, expected one row for each of the stream's {} whole rows",
         whole.sizes().vec(), whole_count_);
  }
  if (count() == whole_count_) return whole;
  return whole.index_select(0,
                            whole.device() == device().place ? places() : host_tensor(whole_rows_));
}

Stream::Stream(std::span<const int64_t> lengths, std::optional<std::vector<int64_t>> owners)
    : lengths_(lengths.begin(), lengths.end()), starts_{0}, owners_(std::move(owners)) {
  for (const int64_t length : lengths) {
    if (length < 0) fail("a stream got a sample of {} rows", length);
    starts_.push_back(starts_.back() + length);
  }
}

Stream::Stream(const Stream& parent, std::span<const uint8_t> keep)
    : Stream(kept_lengths(parent.starts(), keep), parent.owners_) {
  parent_ = &parent;
  keep_.assign(keep.begin(), keep.end());
  for (const auto& [axis, own, owners] : parent.splits_) {
    RowSplit& inherited = splits_.emplace_back(axis, own);
    for (size_t row = 0; row < keep.size(); ++row) {
      if (keep[row] != 0) inherited.owners.push_back(owners[row]);
    }
  }
}

void Stream::split(uint32_t axis, int32_t own, const std::vector<int32_t>& owners) {
  RowSplit split{axis, own, std::vector<int32_t>(starts_.back(), -1)};
  const std::vector<int64_t>& held = rows().whole_rows();
  for (size_t i = 0; i < owners.size(); ++i) split.owners[held[i]] = owners[i];
  splits_.push_back(std::move(split));
}

const Rows& Stream::rows_at(size_t depth, int32_t peer) const {
  if (const auto known = rows_.find({depth, peer}); known != rows_.end()) return known->second;
  std::vector<rt_span> spans;
  for (int64_t sample = 0; sample < std::ssize(lengths_); ++sample) {
    bool continues = false;
    for (int64_t position = 0; position < lengths_[sample]; ++position) {
      const bool held = depth == 0 || splits_[depth - 1].owners[starts_[sample] + position] == peer;
      if (held && !continues) spans.push_back({sample, position, 0});
      if (held) ++spans.back().count;
      continues = held;
    }
  }
  return rows_.try_emplace({depth, peer}, std::move(spans), starts_).first->second;
}

// Each depth's rows include the next one's, so equal counts mean equal rows.
const Rows* Stream::rows_counting(int64_t count) const {
  for (size_t depth = splits_.size() + 1; depth-- > 0;) {
    const Rows& candidate = rows_at(depth, depth == 0 ? 0 : splits_[depth - 1].own);
    if (candidate.count() == count) return &candidate;
  }
  return nullptr;
}

const Rows& Stream::rows_of(const at::Tensor& tensor, const char* what) const {
  if (const Rows* found = tensor.dim() > 0 ? rows_counting(tensor.size(0)) : nullptr) return *found;
  fail("{} has the shape {}, expected the stream's {} rows", what, tensor.sizes().vec(),
       rows().count());
}

const Rows& Stream::part(uint32_t axis, int32_t peer) const {
  const auto split = std::ranges::find(splits_, axis, &RowSplit::axis);
  if (split == splits_.end() || peer < 0)
    fail("the stream has no part {} along axis {}", peer, axis);
  return rows_at(split - splits_.begin() + 1, peer);
}

const Stream& Stream::gathered(uint32_t axis) const {
  if (splits_.empty() || splits_.back().axis != axis)
    fail("axis {} is not the stream's innermost split", axis);
  if (!gathered_) {
    gathered_ = std::make_unique<Stream>(lengths_, owners_);
    gathered_->splits_.assign(splits_.begin(), splits_.end() - 1);
    gathered_->parent_ = parent_ != nullptr ? &parent_->gathered(axis) : nullptr;
    gathered_->keep_ = keep_;
  }
  return *gathered_;
}

at::Tensor Stream::broadcast(const at::Tensor& per_sample, int64_t samples) const {
  if (per_sample.dim() == 0 || per_sample.size(0) != samples) {
    fail("got the shape {}, expected one row for each of {} samples", per_sample.sizes().vec(),
         samples);
  }
  return by_sample().spread(per_sample);
}

const SampleRows& Stream::by_sample() const {
  if (by_sample_) return *by_sample_;
  std::vector<RowRange> ranges;
  int64_t row = 0;
  for (const rt_span& span : rows().spans()) {
    const int64_t sample = owners_ ? (*owners_)[span.sample] : span.sample;
    if (ranges.empty() || ranges.back().sample != sample) ranges.push_back({sample, row, 0});
    ranges.back().count += span.count;
    row += span.count;
  }
  return by_sample_.emplace(std::move(ranges));
}

bool Stream::selects(const Stream& parent, std::span<const uint8_t> keep) const {
  return parent_ == &parent && std::ranges::equal(keep_, keep);
}

const Rows& Stream::in_parent(const Rows& rows) const {
  if (const auto known = in_parent_.find(&rows); known != in_parent_.end()) return known->second;
  std::vector<int64_t> kept;  // by whole row: its place among the parent's
  for (int64_t row = 0; row < std::ssize(keep_); ++row) {
    if (keep_[row] != 0) kept.push_back(row);
  }
  std::vector<rt_span> spans;
  for (const auto& [sample, position, count] : rows.spans()) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = kept[starts_[sample] + position + i] - parent_->starts_[sample];
      // Neighbours share a span, since on a GPU each causal one gets a separate copy of the keys.
      if (i == 0 || spans.back().position + spans.back().count != place)
        spans.push_back({sample, place, 0});
      ++spans.back().count;
    }
  }
  return in_parent_.try_emplace(&rows, std::move(spans), parent_->starts_).first->second;
}

at::Tensor Stream::filter(const at::Tensor& parent_rows) const {
  if (parent_ == nullptr) fail("only a stream made by stream_select can filter rows");
  const Rows& rows = parent_->rows_of(parent_rows, "the input to filter");
  at::Tensor& index = filters_[&rows];
  if (!index.defined()) {
    std::vector<int64_t> kept;
    for (int64_t i = 0; i < rows.count(); ++i) {
      if (keep_[rows.whole_rows()[i]] != 0) kept.push_back(i);
    }
    index = to_device(host_tensor(kept));
  }
  return parent_rows.index_select(0, index);
}

// Selections mostly come in long runs of rows, which one copy puts in order.
Stream::JoinPlan Stream::plan_join(const std::vector<const Stream*>& selections,
                                   const Rows& joined) {
  JoinPlan plan{{}, std::vector<std::vector<int64_t>>(selections.size())};
  for (const int64_t row : joined.whole_rows()) {
    const auto has_row = [row](const Stream* selection) { return selection->keep_[row] != 0; };
    if (std::ranges::count_if(selections, has_row) != 1)
      fail("join: row {} must be in exactly one of the selections", row);
    const size_t holder = std::ranges::find_if(selections, has_row) - selections.begin();
    if (plan.order.empty() || plan.order.back() != holder) {
      plan.order.push_back(holder);
      plan.run_lengths[holder].push_back(0);
    }
    ++plan.run_lengths[holder].back();
  }
  // An empty run keeps a selection with no rows here in the graph, as on the other ranks.
  for (std::vector<int64_t>& lengths : plan.run_lengths) lengths.push_back(0);
  return plan;
}

at::Tensor Stream::join(const std::vector<const Stream*>& selections, const Tensors& rows) {
  const Stream* parent = selections.empty() ? nullptr : selections[0]->parent_;
  int64_t total = 0;
  for (size_t i = 0; i < selections.size(); ++i) {
    if (selections[i]->parent_ != parent || rows[i].dim() == 0) parent = nullptr;
    if (parent != nullptr) total += rows[i].size(0);
  }
  const Rows* joined = parent != nullptr ? parent->rows_counting(total) : nullptr;
  if (joined == nullptr) fail("join: expected selections of one stream, with all its rows");

  const auto key = std::pair(selections, joined);
  if (!parent->joins_.contains(key)) parent->joins_[key] = plan_join(selections, *joined);
  const auto& [order, run_lengths] = parent->joins_[key];
  std::vector<Tensors> runs;
  Tensors pieces;
  for (size_t i = 0; i < selections.size(); ++i) {
    runs.push_back(rows[i].split_with_sizes(run_lengths[i]));
    pieces.push_back(runs[i].back());
  }
  std::vector<size_t> taken(selections.size());
  for (const size_t holder : order) pieces.push_back(runs[holder][taken[holder]++]);
  return at::cat(pieces);
}

}  // namespace runtime

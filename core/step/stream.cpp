#include "step/stream.h"

#include "base/error.h"

namespace runtime {
namespace {

std::vector<int64_t> starts_of(const std::vector<int64_t>& lengths) {
  std::vector<int64_t> starts{0};
  for (const int64_t length : lengths) {
    if (length < 0) fail("a stream got a sample of {} rows", length);
    starts.push_back(starts.back() + length);
  }
  return starts;
}

std::vector<int64_t> kept_lengths(const std::vector<int64_t>& starts,
                                  std::span<const uint8_t> keep) {
  std::vector<int64_t> lengths;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const int64_t length = starts[i + 1] - starts[i];
    lengths.push_back(length - std::ranges::count(keep.subspan(starts[i], length), 0));
  }
  return lengths;
}

std::vector<Span> whole_samples(const std::vector<int64_t>& lengths) {
  std::vector<Span> spans;
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    if (lengths[i] > 0) spans.push_back({i, 0, lengths[i]});
  }
  return spans;
}

}  // namespace

Rows::Rows(std::vector<Span> spans, const std::vector<int64_t>& sample_starts)
    : spans_(std::move(spans)), whole_count_(sample_starts.back()) {
  std::vector<int64_t> samples, positions, whole_rows;
  for (const auto& [sample, first, count] : spans_) {
    is_whole_ = is_whole_ && sample_starts[sample] + first == count_;
    count_ += count;
    for (int64_t position = first; position < first + count; ++position) {
      samples.push_back(sample);
      positions.push_back(position);
      whole_rows.push_back(sample_starts[sample] + position);
    }
  }
  is_whole_ = is_whole_ && count_ == whole_count_;
  samples_ = to_device(host_tensor(samples));
  positions_ = to_device(host_tensor(positions));
  host_whole_rows_ = host_tensor(whole_rows);
  if (!is_whole_) whole_rows_ = to_device(host_whole_rows_);
}

at::Tensor Rows::take(const at::Tensor& whole) const {
  if (whole.dim() == 0 || whole.size(0) != whole_count_) {
    fail("got the shape {}, expected one row for each of the stream's {} whole rows",
         whole.sizes().vec(), whole_count_);
  }
  if (is_whole_) return whole;
  return whole.index_select(0, whole.is_cpu() ? host_whole_rows_ : whole_rows_);
}

Stream::Stream(std::span<const int64_t> lengths)
    : lengths_(lengths.begin(), lengths.end()),
      starts_(starts_of(lengths_)),
      rows_(whole_samples(lengths_), starts_) {}

Stream::Stream(const Stream& parent, std::span<const uint8_t> keep)
    : Stream(kept_lengths(parent.starts(), keep)) {
  parent_ = &parent;
  keep_.assign(keep.begin(), keep.end());
}

bool Stream::selects(const Stream& parent, std::span<const uint8_t> keep) const {
  return parent_ == &parent && std::ranges::equal(keep_, keep);
}

at::Tensor Stream::filter(const at::Tensor& parent_rows) const {
  if (parent_ == nullptr) fail("only a stream made by stream_select can filter rows");
  const Rows& rows = parent_->rows();
  if (parent_rows.dim() == 0 || parent_rows.size(0) != rows.count()) {
    fail("got the shape {}, expected the parent stream's {} rows", parent_rows.sizes().vec(),
         rows.count());
  }
  std::vector<int64_t> kept;
  int64_t row = 0;
  for (const auto& [sample, position, count] : rows.spans()) {
    for (int64_t i = 0; i < count; ++i, ++row) {
      if (keep_[parent_->starts_[sample] + position + i] != 0) kept.push_back(row);
    }
  }
  return parent_rows.index_select(0, to_device(host_tensor(kept)));
}

at::Tensor Stream::broadcast(const at::Tensor& per_sample) const {
  if (per_sample.dim() == 0 || per_sample.size(0) != std::ssize(lengths_)) {
    fail("got the shape {}, expected one row for each of {} samples", per_sample.sizes().vec(),
         lengths_.size());
  }
  return per_sample.index_select(0, rows_.samples());
}

}  // namespace runtime

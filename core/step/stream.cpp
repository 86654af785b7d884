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

Stream::Stream(std::vector<int64_t> lengths)
    : lengths_(std::move(lengths)),
      starts_(starts_of(lengths_)),
      rows_(whole_samples(lengths_), starts_) {}

at::Tensor Stream::broadcast(const at::Tensor& per_sample) const {
  if (per_sample.dim() == 0 || per_sample.size(0) != std::ssize(lengths_)) {
    fail("got the shape {}, expected one row for each of {} samples", per_sample.sizes().vec(),
         lengths_.size());
  }
  return per_sample.index_select(0, rows_.samples());
}

}  // namespace runtime

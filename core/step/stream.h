// Which sample and position each packed row belongs to.
#pragma once

#include <span>
#include <vector>

#include "device/device.h"

struct rt_stream {};

namespace runtime {

// Consecutive rows of one sample.
struct Span {
  int64_t sample, position, count;
};

// Some rows of a stream, in a given order.
class Rows {
 public:
  Rows(std::vector<Span> spans, const std::vector<int64_t>& sample_starts);

  const std::vector<Span>& spans() const { return spans_; }
  int64_t count() const { return count_; }

  // Per row, on the device.
  const at::Tensor& samples() const { return samples_; }
  const at::Tensor& positions() const { return positions_; }

  // These rows of a tensor that has all the stream's rows, on the device or in main memory.
  at::Tensor take(const at::Tensor& whole) const;

 private:
  std::vector<Span> spans_;
  int64_t count_ = 0, whole_count_;
  bool is_whole_ = true;
  at::Tensor samples_, positions_, whole_rows_, host_whole_rows_;
};

class Stream : public rt_stream {
 public:
  explicit Stream(std::span<const int64_t> lengths);
  // The whole rows of `parent` that `keep` marks, renumbered within their samples.
  Stream(const Stream& parent, std::span<const uint8_t> keep);

  const std::vector<int64_t>& lengths() const { return lengths_; }
  // Each sample's first whole row, and then the number of whole rows.
  const std::vector<int64_t>& starts() const { return starts_; }
  // This rank's rows.
  const Rows& rows() const { return rows_; }
  // [samples, ...] to [rows, ...]
  at::Tensor broadcast(const at::Tensor& per_sample) const;

  bool selects(const Stream& parent, std::span<const uint8_t> keep) const;
  // For a selection: [the parent's rows, ...] to [rows, ...]
  at::Tensor filter(const at::Tensor& parent_rows) const;

 private:
  std::vector<int64_t> lengths_, starts_;
  Rows rows_;
  const Stream* parent_ = nullptr;
  std::vector<uint8_t> keep_;
};

}  // namespace runtime

// Tracks which sample and position each packed row belongs to, and which rank has it.
#pragma once

#include <runtime/abi.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/handle.h"
#include "device/device.h"
#include "ops/sample_rows.h"

namespace runtime {

// Some rows of a stream, in the order of the whole rows.
class Rows {
 public:
  Rows(std::vector<rt_span> spans, const std::vector<int64_t>& sample_starts);

  const std::vector<rt_span>& spans() const { return spans_; }
  int64_t count() const { return std::ssize(whole_rows_); }
  // Returns each row's place among the whole rows.
  const std::vector<int64_t>& whole_rows() const { return whole_rows_; }

  // These return one value per row, on the device.
  const at::Tensor& samples() const;
  const at::Tensor& places() const;  // among the whole rows
  const at::Tensor& positions() const;

  // Selects these rows from a tensor that has the whole rows, on the device or in main memory.
  at::Tensor take(const at::Tensor& whole) const;

 private:
  std::vector<rt_span> spans_;
  std::vector<int64_t> whole_rows_;
  int64_t whole_count_;
  mutable at::Tensor samples_, places_, positions_;  // made on first use
};

class Stream : public rt_stream {
 public:
  // With `owners`, sample i of this stream is a part of sample owners[i] of the batch.
  explicit Stream(std::span<const int64_t> lengths,
                  std::optional<std::vector<int64_t>> owners = {});
  // Selects the whole rows of `parent` that `keep` marks, renumbered within their samples.
  Stream(const Stream& parent, std::span<const uint8_t> keep);

  // Distributes this rank's rows along another axis. Rank owners[i] gets row i, and this is rank
  // `own`.
  void split(uint32_t axis, int32_t own, const std::vector<int32_t>& owners);

  const std::vector<int64_t>& lengths() const { return lengths_; }
  const std::optional<std::vector<int64_t>>& owners() const { return owners_; }
  // Returns each sample's first whole row, and then the number of whole rows.
  const std::vector<int64_t>& starts() const { return starts_; }

  // Returns this rank's rows.
  const Rows& rows() const {
    return rows_at(splits_.size(), splits_.empty() ? 0 : splits_.back().own);
  }
  // Returns this rank's rows, or those gathered along its innermost axes, whichever `tensor` has.
  const Rows& rows_of(const at::Tensor& tensor, const char* what) const;
  const Rows& part(uint32_t axis, int32_t peer) const;
  const Stream& gathered(uint32_t axis) const;

  // Expands [samples, ...] to [rows, ...], where `samples` counts those of the batch.
  at::Tensor broadcast(const at::Tensor& per_sample, int64_t samples) const;
  // Groups this rank's rows by the batch's samples.
  const SampleRows& by_sample() const;
  const Stream* parent() const { return parent_; }
  bool selects(const Stream& parent, std::span<const uint8_t> keep) const;
  // Returns the same rows as the parent numbers them. This stream must be a selection.
  const Rows& in_parent(const Rows& rows) const;
  // Filters [the parent's rows, ...] to [rows, ...]. This stream must be a selection.
  at::Tensor filter(const at::Tensor& parent_rows) const;
  // Holds what layers and strategies derive from the stream, under an address of their own.
  std::map<const void*, std::shared_ptr<void>>& attachments() const { return attachments_; }
  // Returns the attachment at `key`, which `make` supplies on first use.
  template <typename Make, typename T = std::invoke_result_t<Make>>
  T& attached(const void* key, Make make) const {
    std::shared_ptr<void>& held = attachments_[key];
    if (!held) held = std::make_shared<T>(make());
    return *static_cast<T*>(held.get());
  }
  // Reverses `filter`, for selections that partition one parent.
  static at::Tensor join(const std::vector<const Stream*>& selections, const Tensors& rows);

 private:
  struct RowSplit {
    uint32_t axis;
    int32_t own;
    std::vector<int32_t> owners;  // by whole row; -1 where an outer axis gave the row away
  };

  // Says in which order `join` takes runs of rows from its selections.
  struct JoinPlan {
    std::vector<size_t> order;
    std::vector<std::vector<int64_t>> run_lengths;  // by selection
  };

  static JoinPlan plan_join(const std::vector<const Stream*>& selections, const Rows& joined);
  // Works like `rows_of`, but takes a row count and returns null if nothing matches.
  const Rows* rows_counting(int64_t count) const;
  // Returns the rows that `peer` gets from split number `depth`, counted from 1. Depth 0 gives the
  // whole rows.
  const Rows& rows_at(size_t depth, int32_t peer) const;

  std::vector<int64_t> lengths_, starts_;
  std::optional<std::vector<int64_t>> owners_;
  std::vector<RowSplit> splits_;  // outermost first
  const Stream* parent_ = nullptr;
  std::vector<uint8_t> keep_;
  mutable std::map<std::pair<size_t, int32_t>, Rows> rows_;
  mutable std::unique_ptr<Stream> gathered_;
  // Every layer of a micro-batch would otherwise go through all rows, or upload them, again.
  mutable std::optional<SampleRows> by_sample_;
  mutable std::map<const Rows*, Rows> in_parent_;
  mutable std::map<const Rows*, at::Tensor> filters_;
  mutable std::map<std::pair<std::vector<const Stream*>, const Rows*>, JoinPlan> joins_;
  mutable std::map<const void*, std::shared_ptr<void>> attachments_;
};

}  // namespace runtime

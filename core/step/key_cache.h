#pragma once

#include "layers/layers.h"

namespace runtime {

// The keys and values that one attention layer has seen of each sample, for generation.
class KeyCache {
 public:
  // The rows' positions, counted on from those seen.
  at::Tensor positions(const Rows& rows) const;
  // Adds the stream's keys and values, and attends causally over all that it has.
  at::Tensor attend(const Stream& stream, const at::Tensor& query, const at::Tensor& key,
                    const at::Tensor& value, AttentionOptions options);

 private:
  int64_t seen(int64_t sample) const { return lengths_.empty() ? 0 : lengths_[sample]; }
  void make_room(int64_t length, const at::Tensor& like);
  at::Tensor attend_in_step(const at::Tensor& query, const AttentionOptions& options) const;

  std::vector<int64_t> lengths_;
  at::Tensor keys_, values_;  // [samples, room, width]
};

}  // namespace runtime

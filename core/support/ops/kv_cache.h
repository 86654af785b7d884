#pragma once

#include <map>

#include "ops/layers.h"

namespace runtime {

// The keys and values that one attention layer has seen of each sample, for generation.
class KvCache {
 public:
  // Returns the rows' positions, offset by the number of cached rows.
  at::Tensor positions(const Rows& rows) const;
  // Adds the stream's keys and values, and attends causally over all cached rows.
  at::Tensor attend(const Stream& stream, const at::Tensor& query, const at::Tensor& key,
                    const at::Tensor& value, AttentionOptions options);

 private:
  int64_t seen(int64_t sample) const { return lengths_.empty() ? 0 : lengths_[sample]; }
  void reserve(int64_t length, const at::Tensor& like);
  at::Tensor attend_one_token(const at::Tensor& query, const AttentionOptions& options) const;

  std::vector<int64_t> lengths_;
  at::Tensor keys_, values_;  // [samples, room, width]
};

// The caches of a model's causal attention layers. They are told apart by their unit and by their
// order within it.
class KvCaches {
 public:
  void begin_unit(int32_t unit) { next_ = {unit, 0}; }
  KvCache& next() { return caches_[{next_.first, next_.second++}]; }

 private:
  std::map<std::pair<int32_t, int32_t>, KvCache> caches_;
  std::pair<int32_t, int32_t> next_;
};

}  // namespace runtime

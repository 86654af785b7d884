#include "ops/kv_cache.h"

#include <ATen/ops/scaled_dot_product_attention.h>

#include <bit>

#include "ops/blockwise_attention.h"

namespace runtime {

at::Tensor KvCache::positions(const Rows& rows) const {
  std::vector<int64_t> positions;
  for (const auto& [sample, position, count] : rows.spans()) {
    for (int64_t i = 0; i < count; ++i) positions.push_back(seen(sample) + position + i);
  }
  return to_device(host_tensor(positions));
}

void KvCache::reserve(int64_t length, const at::Tensor& like) {
  if (keys_.defined() && keys_.size(1) >= length) return;
  const auto room = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
  for (at::Tensor* stored : {&keys_, &values_}) {
    const at::Tensor larger = like.new_zeros({std::ssize(lengths_), room, like.size(1)});
    if (stored->defined()) larger.narrow(1, 0, stored->size(1)).copy_(*stored);
    *stored = larger;
  }
}

at::Tensor KvCache::attend(const Stream& stream, const at::Tensor& query, const at::Tensor& key,
                           const at::Tensor& value, AttentionOptions options) {
  const std::vector<int64_t>& added = stream.lengths();
  if (query.size(0) == 0) return query;
  lengths_.resize(added.size());
  std::ranges::transform(lengths_, added, lengths_.begin(), std::plus<>());
  reserve(std::ranges::max(lengths_), key);

  std::vector<int64_t> places;
  for (const auto& [sample, position, count] : stream.rows().spans()) {
    const int64_t first_row = sample * keys_.size(1), before = lengths_[sample] - count;
    options.segments.push_back({std::ssize(places), count, before, first_row, lengths_[sample]});
    for (int64_t i = 0; i < count; ++i) places.push_back(first_row + before + i);
  }
  const at::Tensor index = to_device(host_tensor(places));
  const at::Tensor keys = keys_.flatten(0, 1).index_copy_(0, index, key);
  const at::Tensor values = values_.flatten(0, 1).index_copy_(0, index, value);

  const bool is_one_token = std::ranges::count(added, 1) == std::ssize(added) &&
                            std::ranges::count(lengths_, lengths_[0]) == std::ssize(added);
  return is_one_token && !options.bias.defined() && !needs_blockwise_attention(options)
             ? attend_one_token(query, options)
             : attention(query, keys, values, options);
}

// Handles one new row for each sample, all at the same position, in a single call with no mask and
// no copy.
at::Tensor KvCache::attend_one_token(const at::Tensor& query,
                                     const AttentionOptions& options) const {
  const int64_t length = lengths_[0];
  const int64_t visible = options.window > 0 ? std::min(options.window, length) : length;
  const auto by_head = [&](const at::Tensor& stored) {  // [samples, key heads, visible, size]
    return stored.narrow(1, length - visible, visible)
        .unflatten(2, {-1, options.head_size})
        .transpose(1, 2);
  };
  // The query heads that share a key head take the place of rows.
  const at::Tensor keys = by_head(keys_);
  const at::Tensor grouped = query.reshape({query.size(0), keys.size(1), -1, options.head_size});
  return at::scaled_dot_product_attention(grouped, keys, by_head(values_), std::nullopt, 0,
                                          /*is_causal=*/false, options.scale)
      .flatten(1);
}

}  // namespace runtime

// The two ways in which ranks that hold different rows of a sample compute its attention.
#pragma once

#include <runtime/strategy.hpp>

#include <optional>

namespace cp {

// Each rank all-gathers the keys and values, and attends with its own queries.
rt::Tensor attend_to_gathered_keys(const rt::Group& group, const rt::Stream& rows,
                                   rt_attention layer);

// Gives each rank some query heads, and the key heads that they attend to.
struct HeadSplit {
  // Returns nothing if some rank would get no head.
  static std::optional<HeadSplit> of(int64_t heads, int64_t key_heads, int32_t ranks);
  // Returns the mean number of query heads on a rank over the largest.
  double balance() const;

  std::vector<rt_range> queries, keys;  // by rank
};

// All-to-alls give each rank all rows of its heads, and bring the outputs back (Ulysses). The heads
// travel in up to `chunks` pieces, each while another is attended to.
rt::Tensor attend_by_heads(const rt::Group& group, const rt::Stream& rows, rt_attention layer,
                           const HeadSplit& split, int64_t chunks);

}  // namespace cp

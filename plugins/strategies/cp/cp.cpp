// Context parallelism: each rank holds some rows of every sample, and only attention communicates.
#include <runtime/overlap.hpp>

#include <algorithm>
#include <numeric>

#include "attention.h"

namespace cp {
namespace {

using rt::Tensor;

// By default, heads are split if the ranks then attend for at least this share of the time.
constexpr double kLeastBalance = 0.8;

class ContextParallel {
 public:
  static constexpr const char* name = "cp";
  static constexpr const char* summary =
      "Context parallelism: splits each sample's tokens between ranks";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer(
                "size", "The number of ranks that share a sample. Default: all remaining ranks")
                .at_least(1),
            rt::Option::string("method",
                               "Whether ranks exchange heads, or all-gather the keys and values. "
                               "Default: all_to_all if the heads divide about evenly")
                .one_of("all_to_all|all_gather"),
            rt::Option::integer("chunks",
                                "The pieces in which a rank's heads travel under all_to_all, each "
                                "while another is computed")
                .defaults_to("4")
                .at_least(1)};
  }

  ContextParallel(const rt::Options& options, const rt::Blueprint& /*model*/,
                  const rt::Layout& layout)
      : options_(options),
        method_(options.find<std::string>("method")),
        chunks_(options.get<int64_t>("chunks")) {
    layout.claim(RT_AXIS_CONTEXT, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  void setup(const rt::Layout& layout) {
    group_ = layout.group(RT_AXIS_CONTEXT, name);
    if (method_ != "all_gather") rt::connect_all_to_all(group_);
  }

  // A sample is split into twice as many chunks as there are ranks, and chunk i is paired with the
  // i-th from the end, so that all pairs cost about the same under causal attention. To even out
  // the rest, a sample's costliest pair goes to the rank with the least work so far.
  std::vector<int32_t> split_rows(std::span<const rt_span> samples) const {
    const int64_t size = group_.size();
    std::vector<int64_t> work(size);
    std::vector<int32_t> owners;
    for (const rt_span& sample : samples) {
      const auto pair_of = [&](int64_t row) {
        const int64_t chunk = (2 * row + 1) * size / sample.count;
        return std::min(chunk, 2 * size - 1 - chunk);
      };
      std::vector<int64_t> costs(size);
      for (int64_t row = 0; row < sample.count; ++row) costs[pair_of(row)] += row + 1;
      const std::vector<int32_t> pairs = ascending(costs), ranks = ascending(work);
      std::vector<int32_t> rank_of(size);
      for (int64_t i = 0; i < size; ++i) {
        rank_of[pairs[size - 1 - i]] = ranks[i];
        work[ranks[i]] += costs[pairs[size - 1 - i]];
      }
      for (int64_t row = 0; row < sample.count; ++row) owners.push_back(rank_of[pair_of(row)]);
    }
    return owners;
  }

  Tensor attention(const rt::Stream& stream, rt_attention layer) const {
    if (group_.size() == 1 || stream.get() == nullptr) return rt::call_next(stream, layer);
    const int64_t heads = Tensor::borrow(layer.query).size(1) / layer.head_size;
    const int64_t key_heads = Tensor::borrow(layer.key).size(1) / layer.head_size;
    const std::optional<HeadSplit> split = HeadSplit::of(heads, key_heads, group_.size());
    if (method_ == "all_to_all" && !split) {
      options_.refuse("method", "all_to_all cannot divide ", heads, " heads with ", key_heads,
                      " key heads among ", group_.size(), " ranks; use all_gather");
    }
    const bool splits_heads =
        split && (method_ ? method_ == "all_to_all" : split->balance() >= kLeastBalance);
    return splits_heads ? attend_by_heads(group_, stream, layer, *split, chunks_)
                        : attend_to_gathered_keys(group_, stream, layer);
  }

 private:
  static std::vector<int32_t> ascending(const std::vector<int64_t>& values) {
    std::vector<int32_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t i) { return values[i]; });
    return order;
  }

  rt::Options options_;
  std::optional<std::string> method_;
  int64_t chunks_;
  rt::Group group_;
};

}  // namespace
}  // namespace cp

RT_STRATEGY_PLUGIN(cp::ContextParallel)

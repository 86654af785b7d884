// Context parallelism: each rank holds some rows of every sample, and all-gathers the keys and
// values.
#include <algorithm>
#include <numeric>

#include "rows/exchange.h"

namespace {

using rt::Tensor;
using rt::Tensors;

// The gathered keys and values of one attention call. They are allocated only during its forward
// and backward pass. In between, only this rank's rows are kept.
struct WholeKeys {
  void gather_again() const {
    for (size_t i = 0; i < own.size(); ++i) {
      const Tensor fresh = exchange.all_gather(own[i]);
      rt::set_allocated(whole[i], true);
      rt::copy_(whole[i], fresh);
    }
  }
  void release() const {
    for (const Tensor& tensor : whole) rt::set_allocated(tensor, false);
  }

  rows::Exchange exchange;
  Tensors own, whole;
};

class WithKeys : public rt::Function {
 public:
  explicit WithKeys(std::shared_ptr<WholeKeys> keys) : keys_(std::move(keys)) {}
  bool is_collective() const override { return true; }

 protected:
  WholeKeys& keys() const { return *keys_; }

 private:
  std::shared_ptr<WholeKeys> keys_;
};

class BeforeAttention : public WithKeys {
 public:
  using WithKeys::WithKeys;

  Tensors forward(const Tensors& own) override {
    keys().own = own;
    Tensors aliases;
    for (const Tensor& tensor : own) {
      const Tensor& whole = keys().whole.emplace_back(keys().exchange.all_gather(tensor));
      aliases.push_back(rt::alias(whole, 0, whole.shape()));
    }
    return aliases;
  }
  Tensors backward(const Tensors& gradients) override {
    keys().release();
    return {keys().exchange.reduce_scatter(gradients[0]),
            keys().exchange.reduce_scatter(gradients[1])};
  }
};

// An identity on the attention's output, so its backward pass runs just before the attention's.
class AfterAttention : public WithKeys {
 public:
  using WithKeys::WithKeys;

  Tensors forward(const Tensors& output) override {
    keys().release();
    return output;
  }
  Tensors backward(const Tensors& gradient) override {
    keys().gather_again();
    return gradient;
  }
};

class ContextParallel {
 public:
  static constexpr const char* name = "cp";
  static constexpr const char* summary =
      "Context parallelism: splits each sample's tokens between ranks";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer(
                "size", "The number of ranks that share a sample. Default: all remaining ranks")
                .at_least(1)};
  }

  ContextParallel(const rt::Options& options, const rt::Blueprint& /*model*/,
                  const rt::Layout& layout) {
    layout.claim(RT_AXIS_CONTEXT, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  void setup(const rt::Layout& layout) { group_ = layout.group(RT_AXIS_CONTEXT, name); }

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
    const auto keys = std::make_shared<WholeKeys>(
        WholeKeys{{group_, RT_AXIS_CONTEXT, rt::key_rows(stream, layer)}});
    const Tensors whole = rt::apply(std::make_unique<BeforeAttention>(keys),
                                    {Tensor::borrow(layer.key), Tensor::borrow(layer.value)}, 2);
    layer.key = whole[0].get();
    layer.value = whole[1].get();
    return rt::apply(std::make_unique<AfterAttention>(keys), {rt::call_next(stream, layer)}, 1)[0];
  }

 private:
  static std::vector<int32_t> ascending(const std::vector<int64_t>& values) {
    std::vector<int32_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t i) { return values[i]; });
    return order;
  }

  rt::Group group_;
};

}  // namespace

RT_STRATEGY_PLUGIN(ContextParallel)

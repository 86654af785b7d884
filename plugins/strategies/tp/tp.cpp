// Tensor parallelism, always with sequence parallelism. Between the split layers, each rank holds
// its rows at full width. A column-parallel layer all-gathers the rows and outputs this rank's
// columns. A row-parallel layer takes those, and reduce-scatters its partial results.
#include <algorithm>

#include "overlapped.h"
#include "plan.h"
#include "rows/exchange.h"

namespace tp {
namespace {

using rt::Stream;
using rt::Tensor;
using rt::Tensors;

// A linear map between ranks, with its adjoint as its backward pass.
class Collective : public rt::Function {
 public:
  using Map = std::function<Tensor(const Tensor&)>;

  static Tensor apply(const Tensor& input, Map map, Map adjoint) {
    return rt::apply(std::make_unique<Collective>(std::move(map), std::move(adjoint)), {input},
                     1)[0];
  }

  Collective(Map map, Map adjoint) : map_(std::move(map)), adjoint_(std::move(adjoint)) {}
  Tensors forward(const Tensors& inputs) override { return {map_(inputs[0])}; }
  Tensors backward(const Tensors& gradients) override { return {adjoint_(gradients[0])}; }
  bool is_collective() const override { return true; }

 private:
  Map map_, adjoint_;
};

class TensorParallel {
 public:
  static constexpr const char* name = "tp";
  static constexpr const char* summary = "Tensor parallelism with sequence parallelism";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer(
                "size", "The number of ranks that share a layer. Default: all remaining ranks")
                .at_least(1),
            rt::Option::string("plan",
                               "Maps globs of parameter names to splits that override the model's. "
                               "The longest matching glob wins")
                .table()
                .defaults_to("{}")
                .one_of("column|row|replicate"),
            rt::Option::boolean("overlap",
                                "Cut the all-gathers and reduce-scatters into pieces that overlap "
                                "the matmuls")
                .defaults_to("true")};
  }

  TensorParallel(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : options_(options), model_(model), overlaps_(options.get<bool>("overlap")) {
    layout.claim(RT_AXIS_TENSOR, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  void partition(const rt::Layout& layout) {
    group_ = layout.group(RT_AXIS_TENSOR);
    overlaps_ = overlaps_ && group_.size() > 1;
    if (overlaps_) rt::connect_all_to_all(group_);
    splits_ = plan_splits(options_, model_, group_.rank(), group_.size());
    for (int32_t i = 0; i < std::ssize(splits_); ++i) {
      if (splits_[i].dimension != kWhole)
        layout.split(i, RT_AXIS_TENSOR, splits_[i].dimension, splits_[i].ranges);
    }
    for (const rt_unit* unit : model_.units()) {
      splits_heads_.push_back(
          std::ranges::any_of(std::span(unit->parameters, unit->parameter_count),
                              [&](int32_t index) { return splits_[index].of_heads; }));
    }
  }

  std::vector<int32_t> split_rows(std::span<const rt_span> spans) const {
    int64_t rows = 0;
    for (const rt_span& span : spans) rows += span.count;
    std::vector<int32_t> owners(rows);
    for (int64_t row = 0; row < rows; ++row)
      owners[row] = static_cast<int32_t>(row * group_.size() / rows);
    return owners;
  }

  Tensor embedding(const Stream& rows, rt_embedding layer) const {
    const Split& split = vocabulary_split(layer.table);
    if (split.dimension == kWhole) return rt::call_next(rows, layer);
    layer.partial = 1;
    return sum_into_own(rows, rt::call_next(rows, on_part_of_vocabulary(rows, layer, split)));
  }

  Tensors linear(const Stream& rows, rt_linear layer) const {
    const Tensor input = Tensor::borrow(layer.input);
    Tensor gathered;
    const auto gathered_input = [&] {
      return gathered ? gathered : gathered = gather(rows, input);
    };
    const auto all_are = [&](auto test) {
      return std::ranges::all_of(std::span(layer.weights, layer.count),
                                 [&](const rt_tensor* w) { return test(split_of(w)); });
    };
    if (all_are([](const Split& s) { return s.dimension == kWhole; }))
      return rt::call_next(rows, layer);
    if (all_are([](const Split& s) { return s.dimension == kColumn && s.declared; })) {
      if (Tensors outputs = overlapped(rows, layer, column_parallel); !outputs.empty())
        return outputs;
      layer.input = gathered_input().get();
      return rt::call_next(rows, layer);
    }

    Tensors outputs;
    for (int32_t i = 0; i < layer.count; ++i) {
      const Split& split = split_of(layer.weights[i]);
      rt_tensor* bias = layer.biases != nullptr ? layer.biases[i] : nullptr;
      const auto single = [&](const Tensor& x, rt_tensor* const* added) {
        return rt_linear{sizeof(rt_linear), layer.stream, x.get(), &layer.weights[i], added, 1};
      };
      const auto project = [&](const Tensor& x, rt_tensor* added) {
        return rt::call_next(rows, single(x, &added))[0];
      };
      if (split.dimension == kRow && split.declared) {
        if (const Tensors sum = overlapped(rows, single(input, &bias), row_parallel);
            !sum.empty()) {
          outputs.push_back(sum[0]);
          continue;
        }
      }
      if (split.dimension == kWhole || (split.dimension == kColumn && split.declared)) {
        outputs.push_back(project(split.dimension == kWhole ? input : gathered_input(), bias));
        continue;
      }
      const auto [start, size] = split.ranges.front();
      const Tensor partial = split.declared ? project(input, nullptr)
                             : split.dimension == kRow
                                 ? project(rt::narrow(gathered_input(), 1, start, size), nullptr)
                                 : rt::pad(project(gathered_input(), nullptr), 1, start,
                                           split.whole_size - start - size);
      const Tensor sum = sum_into_own(rows, partial);
      outputs.push_back(bias != nullptr ? sum + Tensor::borrow(bias) : sum);
    }
    return outputs;
  }

  Tensor attention(const Stream& rows, rt_attention layer) const {
    Tensor query = Tensor::borrow(layer.query), key = Tensor::borrow(layer.key);
    Tensor value = Tensor::borrow(layer.value), bias = Tensor::borrow(layer.bias);
    const Stream key_rows = rt::key_rows(rows, layer);
    const bool split_heads = splits_heads_[rt::Pass(rows.pass()).unit()];
    if (!split_heads) {  // every rank computes all heads, and keeps its rows
      query = gather(rows, query);
      key = gather(key_rows, key);
      value = gather(key_rows, value);
    } else {
      const int64_t heads = query.size(1) / layer.head_size, first = heads * group_.rank();
      layer.first_head += first;
      if (bias) bias = rt::narrow(bias, 0, first, heads);
    }
    layer.stream = gathered_stream(rows);
    layer.key_stream = gathered_stream(key_rows);
    layer.query = query.get();
    layer.key = key.get();
    layer.value = value.get();
    layer.bias = bias.get();
    const Tensor output = rt::call_next(rows, layer);
    return split_heads ? output : own_rows(rows, output);
  }

  // Ranks exchange two numbers per row, and never the logits.
  Tensor linear_cross_entropy(const Stream& rows, rt_linear_cross_entropy layer) const {
    const Split& split = vocabulary_split(layer.weight);
    if (split.dimension == kWhole) return rt::call_next(rows, layer);
    const Tensor input = gather(rows, Tensor::borrow(layer.input));
    layer.input = input.get();
    const bool in_parts = std::exchange(layer.in_parts, 1) != 0;
    const Tensor parts =
        rt::call_next(rows, on_part_of_vocabulary(rows, layer, split));  // [gathered rows, 2]
    const int64_t ranks = group_.size(), rank = group_.rank();
    Tensor by_rank = sum_into_own(rows, rt::pad(parts, 1, 2 * rank, 2 * (ranks - rank - 1)));
    by_rank = rt::reshape(by_rank, {by_rank.size(0), ranks, 2});
    const Tensor log_sum = rt::op<"logsumexp">()(rt::select(by_rank, 2, 0), rt::Shape{1});
    const Tensor labelled =
        rt::op<"ne.Scalar">()(rows.take(Tensor::borrow(layer.labels)), RT_IGNORED_LABEL);
    const Tensor logit = rt::sum(rt::select(by_rank, 2, 1), 1);
    return in_parts ? rt::op<"stack">()(Tensors{log_sum * labelled, logit}, 1)
                    : (log_sum - logit) * labelled;
  }

 private:
  // Returns no tensor if the layer must take the plain collectives.
  Tensors overlapped(const Stream& rows, const rt_linear& layer,
                     decltype(column_parallel)& make) const {
    if (!overlaps_ || rows.get() == nullptr) return {};
    rt::Matmuls matmuls(rows, layer);
    if (matmuls.info().can_replace == 0) return {};
    // Only the first and the last piece lack a partner to overlap with, so four are enough.
    const RowLayout layout(group_, rows, std::max(4 / group_.size(), 1));
    return rt::replace(rows, layer, make(layout, std::move(matmuls), Tensor::borrow(layer.input)));
  }

  const Split& split_of(const rt_tensor* tensor) const {
    static const Split whole;
    const int32_t index = rt::host().tensor_parameter_index(tensor);
    return index >= 0 ? splits_[index] : whole;
  }

  const Split& vocabulary_split(const rt_tensor* table) const {
    const Split& split = split_of(table);
    if (split.dimension != kWhole &&
        (split.dimension != kColumn || !split.declared || split.ranges.size() != 1)) {
      options_.refuse("plan", model_.parameters()[rt::host().tensor_parameter_index(table)]->name,
                      " is a table of the vocabulary, which the model does not let be split this "
                      "way; set it to \"replicate\"");
    }
    return split;
  }

  template <typename Layer>
  static Layer on_part_of_vocabulary(const Stream& rows, Layer layer, const Split& split) {
    layer.stream = gathered_stream(rows);
    layer.first_id = split.ranges.front().start;
    return layer;
  }

  // Per-sample values have no stream, and every rank already has all of them.
  static const rt_stream* gathered_stream(const Stream& rows) {
    return rows.get() != nullptr ? rows.gathered(RT_AXIS_TENSOR).get() : nullptr;
  }

  std::pair<Collective::Map, Collective::Map> gather_and_scatter(const Stream& rows) const {
    const rows::Exchange& exchange = rows::Exchange::of(group_, RT_AXIS_TENSOR, rows);
    return {std::bind_front(&rows::Exchange::all_gather, exchange),
            std::bind_front(&rows::Exchange::reduce_scatter, exchange)};
  }

  Tensor gather(const Stream& rows, const Tensor& own) const {
    if (rows.get() == nullptr) return own;
    const auto [all_gather, reduce_scatter] = gather_and_scatter(rows);
    return Collective::apply(own, all_gather, reduce_scatter);
  }

  Tensor sum_into_own(const Stream& rows, const Tensor& partial) const {
    if (rows.get() != nullptr) {
      const auto [all_gather, reduce_scatter] = gather_and_scatter(rows);
      return Collective::apply(partial, reduce_scatter, all_gather);
    }
    const auto all_reduce = [group = group_](const Tensor& x) {
      Tensor sum = rt::op<"clone">()(rt::contiguous(x));
      group.all_reduce(sum).wait();
      return sum;
    };
    return Collective::apply(partial, all_reduce, all_reduce);
  }

  Tensor own_rows(const Stream& rows, const Tensor& gathered) const {
    if (rows.get() == nullptr) return gathered;
    const auto [start, size] = RowLayout(group_, rows, /*chunks=*/1).own();
    return rt::narrow(gathered, 0, start, size);
  }

  rt::Options options_;
  rt::Blueprint model_;
  rt::Group group_;
  std::vector<Split> splits_;
  std::vector<bool> splits_heads_;  // by unit
  bool overlaps_;
};

}  // namespace
}  // namespace tp

RT_STRATEGY_PLUGIN(tp::TensorParallel)

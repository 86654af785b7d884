#include <algorithm>
#include <deque>

#include "attention.h"
#include "rows/exchange.h"

namespace cp {
namespace {

using rt::Tensor;
using rt::Tensors;
using Ranges = std::vector<rt_range>;  // by rank

rt_range part_of(rt_range all, int64_t index, int64_t parts) {
  const int64_t begin = all.size * index / parts, end = all.size * (index + 1) / parts;
  return {all.start + begin, end - begin};
}

Ranges parts_of(Ranges ranges, int64_t index, int64_t parts) {
  for (rt_range& range : ranges) range = part_of(range, index, parts);
  return ranges;
}

Ranges scaled(Ranges ranges, int64_t factor) {
  for (auto& [start, size] : ranges)
    std::tie(start, size) = std::pair(start * factor, size * factor);
  return ranges;
}

// Moves some columns of a tensor between two forms. "By rows" has this rank's rows of all columns,
// and "by heads" has all rows of this rank's columns. Each direction is the other's adjoint.
class Move {
 public:
  Move(rt::Group group, rows::Order order, Ranges columns)
      : group_(group), order_(std::move(order)), columns_(std::move(columns)) {}

  void start_to_heads(const Tensor& by_rows) {
    by_rank_ = Tensor::empty({order_.starts.back(), columns_[rank()].size}, by_rows.dtype());
    parts_.assign(group_.size(), {});
    for (const int32_t peer : peers()) parts_[peer] = rt::contiguous(columns_of(by_rows, peer));
    work_ = rt::all_to_all(group_, others_rows(), parts_);
    rt::copy_(rows_of(rank()), columns_of(by_rows, rank()));
  }
  Tensor finish_to_heads() {
    work_.wait();
    parts_.clear();
    return rt::index_select(std::exchange(by_rank_, {}), 0, order_.to_stream);
  }

  void start_to_rows(const Tensor& by_heads) {
    by_rank_ = rt::index_select(by_heads, 0, order_.to_ranks);
    parts_.assign(group_.size(), {});
    for (const int32_t peer : peers())
      parts_[peer] = Tensor::empty({order_.count(rank()), columns_[peer].size}, by_heads.dtype());
    work_ = rt::all_to_all(group_, parts_, others_rows());
  }
  // Ranks that share a key head have the same columns, and their gradients add up.
  void finish_to_rows(const Tensor& by_rows) {
    work_.wait();
    parts_[rank()] = rows_of(rank());
    for (int32_t peer = 0; peer < group_.size(); ++peer) {
      const bool is_shared = peer > 0 && columns_[peer].start == columns_[peer - 1].start;
      (is_shared ? rt::add_ : rt::copy_)(columns_of(by_rows, peer), parts_[peer]);
    }
    parts_.clear();
    by_rank_ = {};
  }

 private:
  int32_t rank() const { return group_.rank(); }
  std::vector<int32_t> peers() const {
    std::vector<int32_t> others;
    for (int32_t peer = 0; peer < group_.size(); ++peer) {
      if (peer != rank()) others.push_back(peer);
    }
    return others;
  }
  Tensor columns_of(const Tensor& by_rows, int32_t peer) const {
    return rt::narrow(by_rows, 1, columns_[peer].start, columns_[peer].size);
  }
  Tensor rows_of(int32_t peer) const {
    return rt::narrow(by_rank_, 0, order_.starts[peer], order_.count(peer));
  }
  Tensors others_rows() const {
    Tensors rows(group_.size());
    for (const int32_t peer : peers()) rows[peer] = rows_of(peer);
    return rows;
  }

  rt::Group group_;
  rows::Order order_;
  Ranges columns_;
  Tensor by_rank_;  // all rows of this rank's columns, one rank's rows after the other
  Tensors parts_;   // this rank's rows of each other rank's columns
  rt::Work work_;
};

// A move's start and its end are separate nodes of the autograd graph, so that attention can run
// between them in both passes. A tensor with no elements ties the two together.
class Node final : public rt::Function {
 public:
  using Pass = std::function<Tensors(const Tensors&)>;

  static Tensors apply(const Tensors& inputs, int32_t output_count, Pass forward, Pass backward) {
    return rt::apply(std::make_unique<Node>(std::move(forward), std::move(backward)), inputs,
                     output_count);
  }
  static Tensors token() { return {Tensor::empty({0}, RT_FLOAT32)}; }

  Node(Pass forward, Pass backward)
      : forward_(std::move(forward)), backward_(std::move(backward)) {}
  Tensors forward(const Tensors& inputs) override { return forward_(inputs); }
  Tensors backward(const Tensors& gradients) override { return backward_(gradients); }
  bool is_collective() const override { return true; }

 private:
  Pass forward_, backward_;
};

enum Input : uint8_t { kQuery, kKey, kValue };

// Holds the moves of one attention call, in the order in which the forward pass starts them.
struct Moves {
  std::deque<std::pair<Input, Move>> inputs;
  std::deque<Move> outputs;
};
using SharedMoves = std::shared_ptr<Moves>;

Tensor send_inputs(const SharedMoves& moves, const Tensors& inputs) {
  std::vector<std::pair<rt::Shape, rt_dtype>> kinds;
  for (const Tensor& input : inputs) kinds.emplace_back(input.shape(), input.dtype());
  const auto forward = [moves](const Tensors& by_rows) {
    for (auto& [input, move] : moves->inputs) move.start_to_heads(by_rows[input]);
    return Node::token();
  };
  const auto backward = [moves, kinds](const Tensors& /*token*/) {
    rt::run_deferred();  // while the last gradients travel
    Tensors gradients;
    for (const auto& [shape, dtype] : kinds) gradients.push_back(Tensor::empty(shape, dtype));
    for (auto& [input, move] : moves->inputs) move.finish_to_rows(gradients[input]);
    return gradients;
  };
  return Node::apply(inputs, 1, forward, backward)[0];
}

Tensor receive_input(const SharedMoves& moves, size_t index, const Tensor& token) {
  return Node::apply(
      {token}, 1,
      [=](const Tensors& /*token*/) {
        return Tensors{moves->inputs[index].second.finish_to_heads()};
      },
      [=](const Tensors& gradient) {
        moves->inputs[index].second.start_to_rows(gradient[0]);
        return Tensors(1);
      })[0];
}

Tensor send_output(const SharedMoves& moves, size_t index, const Tensor& output) {
  return Node::apply(
      {output}, 1,
      [=](const Tensors& by_heads) {
        moves->outputs[index].start_to_rows(by_heads[0]);
        return Node::token();
      },
      [=](const Tensors& /*token*/) {
        return Tensors{moves->outputs[index].finish_to_heads()};
      })[0];
}

Tensor receive_outputs(const SharedMoves& moves, const Tensors& tokens, const Tensor& query) {
  const auto forward = [moves, shape = query.shape(), dtype = query.dtype()](const Tensors&) {
    const Tensor output = Tensor::empty(shape, dtype);
    for (Move& move : moves->outputs) move.finish_to_rows(output);
    return Tensors{output};
  };
  // Autograd goes through the pieces from the last to the first.
  const auto backward = [moves](const Tensors& gradient) {
    for (size_t i = moves->outputs.size(); i-- > 0;) moves->outputs[i].start_to_heads(gradient[0]);
    return Tensors(moves->outputs.size());
  };
  return Node::apply(tokens, 1, forward, backward)[0];
}

int64_t fewest(const Ranges& ranges) {
  return std::ranges::min(ranges, {}, &rt_range::size).size;
}
int64_t most(const Ranges& ranges) {
  return std::ranges::max(ranges, {}, &rt_range::size).size;
}

}  // namespace

std::optional<HeadSplit> HeadSplit::of(int64_t heads, int64_t key_heads, int32_t ranks) {
  const int64_t group = heads / key_heads, sharing = ranks / key_heads;
  if (ranks > key_heads && (ranks % key_heads != 0 || sharing > group)) return std::nullopt;
  HeadSplit split;
  if (ranks <= key_heads) {
    for (int32_t rank = 0; rank < ranks; ++rank)
      split.keys.push_back(part_of({0, key_heads}, rank, ranks));
    split.queries = scaled(split.keys, group);
    return split;
  }
  for (int32_t rank = 0; rank < ranks; ++rank) {
    split.keys.push_back({rank / sharing, 1});
    split.queries.push_back(part_of({rank / sharing * group, group}, rank % sharing, sharing));
  }
  return split;
}

double HeadSplit::balance() const {
  const int64_t heads = queries.back().start + queries.back().size;
  return static_cast<double>(heads) / static_cast<double>(std::ssize(queries) * most(queries));
}

Tensor attend_by_heads(const rt::Group& group, const rt::Stream& rows, rt_attention layer,
                       const HeadSplit& split, int64_t chunks) {
  const rt::Stream key_rows = rt::key_rows(rows, layer);
  const Tensors inputs{Tensor::borrow(layer.query), Tensor::borrow(layer.key),
                       Tensor::borrow(layer.value)};
  const Tensor bias = Tensor::borrow(layer.bias);
  const auto move = [&](const rt::Stream& stream, const Ranges& heads) {
    return Move(group, rows::order_of(group, RT_AXIS_CONTEXT, stream),
                scaled(heads, layer.head_size));
  };

  // A piece has some key heads with their queries, or some of the queries of a rank's one key head.
  const bool shares_keys = most(split.keys) == 1;
  const int64_t pieces = std::min(chunks, fewest(shares_keys ? split.queries : split.keys));
  const auto moves = std::make_shared<Moves>();
  std::vector<rt_range> own_heads;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const Ranges keys = shares_keys ? split.keys : parts_of(split.keys, piece, pieces);
    const Ranges queries = shares_keys
                               ? parts_of(split.queries, piece, pieces)
                               : scaled(keys, inputs[kQuery].size(1) / inputs[kKey].size(1));
    for (const Input input : {kKey, kValue}) {
      if (piece == 0 || !shares_keys) moves->inputs.emplace_back(input, move(key_rows, keys));
    }
    moves->inputs.emplace_back(kQuery, move(rows, queries));
    moves->outputs.push_back(move(rows, queries));
    own_heads.push_back(queries[group.rank()]);
  }

  rt::defer_weight_gradients(rows);
  const Tensor sent = send_inputs(moves, inputs);
  layer.stream = rows.gathered(RT_AXIS_CONTEXT).get();
  layer.key_stream = key_rows.gathered(RT_AXIS_CONTEXT).get();
  const int64_t first_head = layer.first_head;
  Tensors by_heads(inputs.size()), outputs;
  for (size_t index = 0; index < moves->inputs.size(); ++index) {
    const Input input = moves->inputs[index].first;
    by_heads[input] = receive_input(moves, index, sent);
    if (input != kQuery) continue;
    const auto [first, count] = own_heads[outputs.size()];
    const Tensor own_bias = bias ? rt::narrow(bias, 0, first, count) : bias;
    layer.query = by_heads[kQuery].get();
    layer.key = by_heads[kKey].get();
    layer.value = by_heads[kValue].get();
    layer.bias = own_bias.get();
    layer.first_head = first_head + first;
    outputs.push_back(send_output(moves, outputs.size(), rt::call_next(rows, layer)));
  }
  return receive_outputs(moves, outputs, inputs[kQuery]);
}

}  // namespace cp

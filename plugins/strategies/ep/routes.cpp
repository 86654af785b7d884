#include "routes.h"

#include <runtime/overlap.hpp>

#include <cmath>

namespace ep {
namespace {

using rt::op;
using rt::Tensor;

// In a small group, a rank's own rows are enough work to hide the first and the last transfer. They
// then make up the first and the last chunk.
constexpr int64_t kMostRanksForOwnChunks = 4;

struct Sizes {
  int64_t rows, k, ranks, own_rank, own_experts, chunks;

  bool has_own_chunks() const { return ranks <= kMostRanksForOwnChunks && chunks >= 3; }
  bool travels(int64_t chunk) const {
    return !has_own_chunks() || (chunk > 0 && chunk < chunks - 1);
  }
};

Tensor divide(const Tensor& x, int64_t divisor) {
  return op<"div.Scalar_mode">()(x, divisor, "floor");
}

// Returns the chunk of each choice, or of each row if that is the same for all its choices.
Tensor chunks_of(const Sizes& sizes, const Tensor& owners) {
  const Tensor rows = rt::reshape(rt::arange(sizes.rows, RT_INT64), {sizes.rows, 1});
  const auto cut_into = [&](int64_t parts) {
    return divide(rows, std::max<int64_t>((sizes.rows + parts - 1) / parts, 1));
  };
  if (!sizes.has_own_chunks()) return cut_into(sizes.chunks);
  return rt::where(op<"eq.Scalar">()(owners, sizes.own_rank),
                   op<"mul.Scalar">()(cut_into(2), sizes.chunks - 1),
                   op<"add.Scalar">()(cut_into(sizes.chunks - 2), 1));
}

// Returns the places, and a table of [ranks, chunks, 1 + own experts]: the rows that go to each
// rank in each chunk, and then how many of them chose each of its experts.
std::pair<Tensor, Tensor> sort_rows(const Sizes& sizes, const Tensor& choices) {
  const auto [rows, k, ranks, own_rank, own_experts, chunk_count] = sizes;
  const int64_t slot_count = chunk_count * ranks, experts = ranks * own_experts;
  const Tensor owners = divide(choices, own_experts), chunks = chunks_of(sizes, owners);
  const Tensor slots = op<"sort">().tensors(2, op<"add.Tensor">()(owners, chunks, ranks), 1)[0];
  const Tensor previous =
      op<"constant_pad_nd">()(rt::narrow(slots, 1, 0, k - 1), rt::Shape{1, 0}, -1);
  const Tensor keys =
      rt::reshape(op<"masked_fill.Scalar">()(slots, op<"eq.Tensor">()(slots, previous), slot_count),
                  {rows * k});
  const Tensor order = op<"sort.stable">().tensors(2, keys, true)[1];
  const Tensor places = op<"scatter.src">()(order, 0, order, rt::arange(rows * k, RT_INT64));

  const Tensor by_slot = rt::narrow(rt::count_choices(keys, slot_count + 1), 0, 0, slot_count);
  const Tensor by_expert =
      rt::count_choices(op<"add.Tensor">()(choices, chunks, experts), chunk_count * experts);
  const Tensor table = rt::cat({rt::reshape(by_slot, {chunk_count, ranks, 1}),
                                rt::reshape(by_expert, {chunk_count, ranks, own_experts})},
                               2);
  return {rt::reshape(places, {rows, k}), rt::contiguous(rt::permute(table, {1, 0, 2}))};
}

// `tables` holds this rank's table, and then what each rank's table says of this one.
Chunk read_chunk(const Sizes& sizes, std::span<const int64_t> tables, int64_t index) {
  const int64_t width = 1 + sizes.own_experts;
  const auto entry = [&](int64_t row) {
    return tables.subspan((row * sizes.chunks + index) * width, width);
  };
  Chunk chunk{.travels = sizes.travels(index),
              .sent = {},
              .received = {},
              .choices = rt::Shape(sizes.own_experts)};
  for (int64_t rank = 0; rank < sizes.ranks; ++rank) {
    const std::span incoming = entry(sizes.ranks + rank);
    chunk.sent.push_back(entry(rank)[0]);
    chunk.received.push_back(incoming[0]);
    for (int64_t i = 0; i < sizes.own_experts; ++i) chunk.choices[i] += incoming[1 + i];
  }
  return chunk;
}

// Returns the chunk that a router gives on average if it has no preferences.
Chunk even_chunk(const Sizes& sizes, int64_t index) {
  const auto experts = static_cast<double>(sizes.ranks * sizes.own_experts);
  double misses = 1;  // the chance that a row chooses none of a rank's experts
  for (int64_t i = 0; i < sizes.k; ++i)
    misses *= std::max(
        0.0, 1 - static_cast<double>(sizes.own_experts) / (experts - static_cast<double>(i)));
  Chunk chunk{.travels = sizes.travels(index), .sent = {}, .received = {}, .choices = {}};
  const int64_t parts = !sizes.has_own_chunks() ? sizes.chunks
                        : chunk.travels         ? sizes.chunks - 2
                                                : 2;
  const double share = static_cast<double>(sizes.rows) / static_cast<double>(parts);
  double rows = 0;
  for (int64_t rank = 0; rank < sizes.ranks; ++rank) {
    const bool takes_part = !sizes.has_own_chunks() || chunk.travels != (rank == sizes.own_rank);
    rows += takes_part ? share : 0;
    chunk.sent.push_back(takes_part ? static_cast<int64_t>(share * (1 - misses)) : 0);
  }
  chunk.received = chunk.sent;
  const int64_t choices = std::llround(rows) * sizes.k / sizes.ranks;
  for (int64_t i = 0; i < sizes.own_experts; ++i)
    chunk.choices.push_back((choices + i) / sizes.own_experts);
  return chunk;
}

}  // namespace

Routes::Routes(const rt::Pass& pass, const rt::Group& group, const Tensor& choices, int64_t experts,
               int64_t chunk_count) {
  const Sizes sizes{choices.size(0), choices.size(1),        group.size(),
                    group.rank(),    experts / group.size(), chunk_count};
  Tensor table;
  places = rt::keep(pass, [&] {
    auto [sorted, counted] = sort_rows(sizes, choices);
    table = std::move(counted);
    return sorted;
  });
  const Tensor tables = rt::keep(pass, [&] {
    const rt::Shape ones(group.size(), 1);
    const Tensor incoming = Tensor::empty(table.shape(), RT_INT64);
    rt::all_to_all_rows(group, incoming, ones, table, ones).wait();
    return rt::read_counts(rt::cat({table, incoming}, 0));
  });
  for (int64_t i = 0; i < chunk_count; ++i)
    chunks.push_back(tables ? read_chunk(sizes, rt::elements<int64_t>(tables.array()), i)
                            : even_chunk(sizes, i));
}

}  // namespace ep

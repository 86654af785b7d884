#include "overlapped.h"

namespace tp {
namespace {

using rt::Tensor;
using rt::Tensors;

Tensor slice(const Tensor& tensor, rt_range rows) {
  return rt::narrow(tensor, 0, rows.start, rows.size);
}

Tensors slice(Tensors tensors, rt_range rows) {
  for (Tensor& tensor : tensors) tensor = slice(tensor, rows);
  return tensors;
}

// In one round, every rank sends a piece to `target` and gets one from `source`.
struct Round {
  int32_t target, source;
  // These are the same piece of three ranks' rows. `own` counts from this rank's first row.
  rt_range own, of_target, of_source;
};

std::vector<Round> rounds_of(const RowLayout& rows, int64_t chunks) {
  const int32_t size = rows.group.size(), rank = rows.group.rank();
  std::vector<Round> rounds;
  for (int32_t distance = 1; distance < size; ++distance) {
    const int32_t target = (rank + distance) % size, source = (rank + size - distance) % size;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const auto piece = [&](rt_range all) {
        const int64_t begin = all.size * chunk / chunks, end = all.size * (chunk + 1) / chunks;
        return rt_range{all.start + begin, end - begin};
      };
      rounds.push_back({target, source, piece({0, rows.own().size}), piece(rows.of(target)),
                        piece(rows.of(source))});
    }
  }
  return rounds;
}

struct Transfer {
  Transfer(const RowLayout& rows, const Round& round, Tensor to_receive, Tensor to_send)
      : round(round), received(std::move(to_receive)), sent(std::move(to_send)) {
    Tensors outputs(rows.group.size()), inputs(rows.group.size());
    outputs[round.source] = received;
    inputs[round.target] = sent;
    work = rt::all_to_all(rows.group, outputs, inputs);
  }

  Round round;
  Tensor received, sent;
  rt::Work work;
};

// An all-gather in flight.
class Gather {
 public:
  Gather(const RowLayout& rows, const Tensor& own, int64_t chunks)
      : own_rows_(rows.own()),
        own_(rt::contiguous(own)),
        whole_(Tensor::empty({rows.total(), own.size(1)}, own.dtype())) {
    for (const Round& round : rounds_of(rows, chunks))
      transfers_.emplace_back(rows, round, slice(whole_, round.of_source), slice(own_, round.own));
  }

  // Calls `use` with each piece and its place among the gathered rows, as the pieces arrive.
  template <typename Use>
  void for_each_piece(const Use& use) {
    use(own_, own_rows_);
    for (Transfer& transfer : transfers_) {
      transfer.work.wait();
      use(transfer.received, transfer.round.of_source);
    }
  }

  const Tensor& whole() {
    for (Transfer& transfer : transfers_) transfer.work.wait();
    rt::copy_(slice(whole_, own_rows_), own_);
    return whole_;
  }

 private:
  rt_range own_rows_;
  Tensor own_, whole_;
  std::vector<Transfer> transfers_;
};

// A reduce-scatter in flight, of partial results that are computed just before they are sent.
class Scatter {
 public:
  // `compute` fills a tensor with the partial results of some gathered rows. This rank's own rows
  // come last, and `is_own` is then true.
  template <typename Compute>
  Scatter(const RowLayout& rows, int64_t chunks, int64_t width, rt_dtype dtype,
          const Compute& compute) {
    const auto empty = [&](rt_range range) { return Tensor::empty({range.size, width}, dtype); };
    for (const Round& round : rounds_of(rows, chunks)) {
      const Tensor partial = empty(round.of_target);
      compute(round.of_target, partial, /*is_own=*/false);
      transfers_.emplace_back(rows, round, empty(round.own), partial);
    }
    sum_ = empty(rows.own());
    compute(rows.own(), sum_, /*is_own=*/true);
  }

  const Tensor& sum() {
    for (Transfer& transfer : transfers_) {
      transfer.work.wait();
      rt::add_(slice(sum_, transfer.round.own), transfer.received);
    }
    return sum_;
  }

 private:
  std::vector<Transfer> transfers_;
  Tensor sum_;
};

class OverlappedLinear : public rt::Function {
 public:
  OverlappedLinear(RowLayout rows, rt::Matmuls matmuls, const Tensor& input)
      : rows(std::move(rows)), matmuls(std::move(matmuls)), input_width(input.size(1)) {
    if (this->matmuls.info().weights_train != 0) saved_input = input;
  }
  bool is_collective() const override { return true; }

  RowLayout rows;
  rt::Matmuls matmuls;
  int64_t input_width;
  Tensor saved_input;
};

class ColumnParallel final : public OverlappedLinear {
 public:
  using OverlappedLinear::OverlappedLinear;

  Tensors forward(const Tensors& inputs) override {
    Gather gather(rows, inputs[0], rows.chunks);
    Tensors outputs;
    for (const Tensor& weight : matmuls.weights())
      outputs.push_back(Tensor::empty({rows.total(), weight.size(0)}, inputs[0].dtype()));
    gather.for_each_piece([&](const Tensor& piece, rt_range place) {
      matmuls.forward(piece, slice(outputs, place));
    });
    return outputs;
  }

  // The all-gather overlaps the input's gradient, and the reduce-scatter overlaps the weights'.
  Tensors backward(const Tensors& gradients) override {
    std::optional<Gather> gather;
    std::optional<Scatter> scatter;
    if (saved_input) gather.emplace(rows, std::exchange(saved_input, {}), /*chunks=*/1);
    if (matmuls.info().input_trains != 0) {
      scatter.emplace(rows, /*chunks=*/1, input_width, gradients[0].dtype(),
                      [&](rt_range place, const Tensor& result, bool /*is_own*/) {
                        matmuls.input_gradient(slice(gradients, place), result);
                      });
    }
    matmuls.parameter_gradients(gather ? gather->whole() : Tensor(), gradients);
    return {scatter ? scatter->sum() : Tensor()};
  }
};

class RowParallel final : public OverlappedLinear {
 public:
  using OverlappedLinear::OverlappedLinear;

  // Each rank adds the bias to its own rows.
  Tensors forward(const Tensors& inputs) override {
    Scatter scatter(
        rows, rows.chunks, matmuls.weights()[0].size(0), inputs[0].dtype(),
        [&](rt_range place, const Tensor& result, bool is_own) {
          (is_own ? matmuls : matmuls.without_biases()).forward(slice(inputs[0], place), {result});
        });
    return {scatter.sum()};
  }

  Tensors backward(const Tensors& gradients) override {
    Gather gather(rows, gradients[0], rows.chunks);
    matmuls.parameter_gradients({}, gradients);
    Tensor result;
    if (matmuls.info().input_trains != 0) {
      result = Tensor::empty({rows.total(), input_width}, gradients[0].dtype());
      gather.for_each_piece([&](const Tensor& piece, rt_range place) {
        matmuls.input_gradient({piece}, slice(result, place));
      });
    }
    matmuls.without_biases().parameter_gradients(std::exchange(saved_input, {}), {gather.whole()});
    return {result};
  }
};

void expect_rows(const Tensor& input, int64_t rows, const char* advice) {
  if (input.size(0) != rows) rt::fail("got ", input.size(0), " rows, expected ", rows, advice);
}

}  // namespace

RowLayout::RowLayout(const rt::Group& group, const rt::Stream& rows, int64_t chunks)
    : group(group), starts{0}, chunks(chunks) {
  for (int32_t peer = 0; peer < group.size(); ++peer) {
    int64_t end = starts.back();
    for (const rt_span& span : rows.peer_rows(RT_AXIS_TENSOR, peer)) end += span.count;
    starts.push_back(end);
  }
}

std::unique_ptr<rt::Function> column_parallel(RowLayout rows, rt::Matmuls matmuls,
                                              const Tensor& input) {
  expect_rows(input, rows.own().size,
              ", this rank's of the stream; after a linear layer with a segment in dimension 0, "
              "the next needs one in dimension 1");
  return std::make_unique<ColumnParallel>(std::move(rows), std::move(matmuls), input);
}

std::unique_ptr<rt::Function> row_parallel(RowLayout rows, rt::Matmuls matmuls,
                                           const Tensor& input) {
  expect_rows(input, rows.total(),
              ", all ranks' of the stream; a linear layer with a segment in dimension 1 must "
              "follow one with a segment in dimension 0");
  return std::make_unique<RowParallel>(std::move(rows), std::move(matmuls), input);
}

}  // namespace tp

// Runs one unit of a graph.
#pragma once

#include <map>
#include <unordered_map>

#include <runtime/layers.hpp>

#include "graph.h"

namespace transformers {

// The tokens that a unit runs on. All ranks have all of this.
struct Tokens {
  rt::Stream rows;
  std::vector<int64_t> lengths;   // by sample
  rt::Tensor ids;                 // of all samples, end to end
  std::vector<int64_t> starts{};  // each sample's first position, if keys are cached
};

using Operators = std::map<std::string, const rt_operator*, std::less<>>;

// Refuses a graph that has an operator which this LibTorch lacks.
Operators find_operators(const Graph& graph);

// A packed graph runs once, on this rank's rows. Any other runs for all samples in lockstep, so
// that each of the host's layers is still called once, on the rows of all samples.
class Interpreter {
 public:
  Interpreter(const Graph& graph, const Operators& operators, const rt::Pass& pass, Tokens tokens);

  void run();
  // Returns the graph's result for this rank's rows, after the last unit has run.
  rt::Tensor result();

 private:
  // Holds the values of one sample, or of all packed rows.
  struct Frame {
    int64_t length;  // what the graph calls n
    int64_t first_row;
    std::unordered_map<int32_t, rt::Tensor> values{};
  };
  using Tensors = std::vector<rt::Tensor>;

  void read_carry(const Unit& unit);
  void write_carry(const Unit& unit);
  rt::Shape shape_in(const Frame& frame, int32_t value) const;

  rt::Tensor tensor(const Frame& frame, const Argument& argument);
  rt_value plain_value(const Frame& frame, const Argument& argument, Tensors& held);
  Tensors call_operator(const Frame& frame, const Step& step);
  Tensors run_in(const Frame& frame, const Step& step);
  rt::Tensor positions() const;

  rt::Tensor joined(const Argument& argument, rt_dtype empty_type);
  void run_on_all_rows(const Step& step);
  Tensors linear(const Step& step);
  rt::Tensor attention(const Step& step);
  rt::Tensor dropout(const Step& step);

  const Graph& graph_;
  const Operators& operators_;
  const rt::Pass& pass_;
  const Tokens tokens_;
  std::vector<Frame> frames_;
  std::unordered_map<int32_t, rt::Tensor> constants_;
};

}  // namespace transformers

#include "interpreter.h"

#include <deque>

#include "language/model.h"

namespace transformers {
namespace {

using rt::Tensor;

constexpr double kLargestFp16 = 65504, kLargestBf16 = 3.3895313892515355e38;

int64_t integer(const Step& step, int index) {
  return step.args[index].plain.integer;
}

double real(const Step& step, int index) {
  return step.args[index].plain.real;
}

// Dropout's random numbers depend on this, besides the unit and the sample.
std::string site_of(const Step& step) {
  return rt::text(step.module, " ", step.outputs[0]);
}

}  // namespace

Operators find_operators(const Graph& graph) {
  Operators operators;
  for (const Unit& unit : graph.units) {
    for (const Step& step : unit.steps) {
      if (step.action != Action::kOperator || operators.contains(step.op)) continue;
      try {
        rt::check(rt::host().operator_find(step.op.c_str(), &operators[step.op]));
      } catch (const rt::Error& error) {
        rt::refuse(step.module, " cannot run: ", error.what());
      }
    }
  }
  return operators;
}

Interpreter::Interpreter(const Graph& graph, const Operators& operators, const rt::Pass& pass,
                         Tokens tokens)
    : graph_(graph), operators_(operators), pass_(pass), tokens_(std::move(tokens)) {
  int64_t longest = 1, row = 0;
  for (size_t sample = 0; const int64_t length : tokens_.lengths) {
    if (length > 0 && !graph.is_packed()) frames_.push_back({length, row});
    longest = std::max(longest, length + (tokens_.starts.empty() ? 0 : tokens_.starts[sample++]));
    row += length;
  }
  if (graph.is_packed()) frames_.push_back({longest, 0});
}

void Interpreter::run() {
  const Unit& unit = graph_.units[pass_.unit()];
  read_carry(unit);
  for (const Step& step : unit.steps) {
    try {
      if (step.action >= Action::kEmbedding) run_on_all_rows(step);
      for (Frame& frame : frames_) {
        if (step.action < Action::kEmbedding) {
          Tensors outputs = run_in(frame, step);
          for (size_t i = 0; i < outputs.size(); ++i)
            frame.values[step.outputs[i]] = std::move(outputs[i]);
        }
        for (const int32_t value : step.last_uses) frame.values.erase(value);
      }
    } catch (const rt::Error& error) {
      throw rt::Error(error.code(), rt::text(step.op, " in ", step.module, ": ", error.what()));
    }
  }
  write_carry(unit);
}

Tensor Interpreter::result() {
  return joined(Argument(Json{{"value", graph_.result}}, {kMaxSize, 0, 0}), pass_.compute_dtype());
}

// ---- The carry. It has the values of separate samples flattened, and end to end. ----

rt::Shape Interpreter::shape_in(const Frame& frame, int32_t value) const {
  rt::Shape shape;
  for (const Size& size : graph_.shapes[value]) shape.push_back(size.at(frame.length));
  return shape;
}

void Interpreter::read_carry(const Unit& unit) {
  for (const auto& [value, key] : unit.reads) {
    const Tensor carried = pass_.read(key.c_str());
    if (graph_.is_packed()) frames_[0].values[value] = carried;
    if (graph_.is_packed() || frames_.empty()) continue;
    rt::Shape counts;
    for (const Frame& frame : frames_) counts.push_back(rt::element_count(shape_in(frame, value)));
    for (size_t i = 0; const Tensor& part : rt::split(carried, counts, 0)) {
      Frame& frame = frames_[i++];
      frame.values[value] = rt::reshape(part, shape_in(frame, value));
    }
  }
}

void Interpreter::write_carry(const Unit& unit) {
  for (const auto& [value, key] : unit.writes) {
    Tensors parts;
    for (const Frame& frame : frames_) {
      const Tensor& own = frame.values.at(value);
      parts.push_back(graph_.is_packed() ? own : rt::reshape(own, {own.numel()}));
    }
    if (parts.empty()) parts.push_back(rt::zeros({0}, pass_.compute_dtype()));
    pass_.write(key.c_str(), parts.size() == 1 ? parts[0] : rt::cat(parts, 0));
  }
}

// ---- Steps that run in each frame ----

Tensor Interpreter::tensor(const Frame& frame, const Argument& argument) {
  if (argument.kind == Argument::Kind::kValue) return frame.values.at(argument.index);
  if (argument.kind == Argument::Kind::kParameter) {
    const Tensor parameter = pass_[rt::Parameter{argument.index}];
    return graph_.parameters[argument.index].shape.empty() ? rt::reshape(parameter, {}) : parameter;
  }
  if (argument.kind != Argument::Kind::kConstant) return {};
  Tensor& uploaded = constants_[argument.index];
  if (!uploaded) {
    const auto& [dtype, shape, bytes] = graph_.constants[argument.index];
    const rt_array array{dtype, static_cast<int32_t>(shape.size()), shape.data(), bytes.data()};
    uploaded = Tensor::from(rt::host().tensor_create, &array);
  }
  return uploaded;
}

rt_value Interpreter::plain_value(const Frame& frame, const Argument& argument, Tensors& held) {
  using enum Argument::Kind;
  switch (argument.kind) {
    case kPlain:
      return argument.plain;
    case kString:
      return {.kind = RT_VALUE_STRING, .string = argument.text.c_str()};
    case kSize:
      return {.kind = RT_VALUE_INT, .integer = argument.size.at(frame.length)};
    case kShare:
      return {.kind = RT_VALUE_INT,
              .integer = argument.plain.integer * pass_.segment_size({argument.index}, 0) /
                         graph_.parameters[argument.index].segments[0].size};
    case kComputeType:
      return {.kind = RT_VALUE_DTYPE, .integer = pass_.compute_dtype()};
    case kLargestFinite:
      return {.kind = RT_VALUE_FLOAT,
              .real = argument.plain.real *
                      (pass_.compute_dtype() == RT_FLOAT16 ? kLargestFp16 : kLargestBf16)};
    default:
      return {.kind = RT_VALUE_TENSOR, .tensor = held.emplace_back(tensor(frame, argument)).get()};
  }
}

Interpreter::Tensors Interpreter::call_operator(const Frame& frame, const Step& step) {
  Tensors held;
  std::deque<std::vector<rt_value>> lists;
  std::vector<rt_value> values;
  for (const Argument& argument : step.args) {
    if (argument.kind != Argument::Kind::kList) {
      values.push_back(plain_value(frame, argument, held));
      continue;
    }
    std::vector<rt_value>& items = lists.emplace_back();
    for (const Argument& item : argument.items) items.push_back(plain_value(frame, item, held));
    values.push_back({.kind = RT_VALUE_LIST,
                      .count = static_cast<int32_t>(items.size()),
                      .items = items.data()});
  }
  std::vector<rt_value> results(step.outputs.size());
  auto count = static_cast<int32_t>(results.size());
  rt::check(rt::host().operator_call(operators_.at(step.op), values.data(),
                                     static_cast<int32_t>(values.size()), results.data(), &count));
  Tensors outputs;
  for (const rt_value& result : results) {
    if (result.kind == RT_VALUE_TENSOR) outputs.push_back(Tensor::adopt(result.tensor));
  }
  if (outputs.size() != results.size())
    rt::refuse("it gave ", outputs.size(), " tensors, but the graph expects ", results.size());
  return outputs;
}

Tensor Interpreter::positions() const {
  std::vector<int64_t> all;
  for (size_t sample = 0; sample < tokens_.lengths.size(); ++sample) {
    const int64_t start = tokens_.starts.empty() ? 0 : tokens_.starts[sample];
    for (int64_t i = 0; i < tokens_.lengths[sample]; ++i) all.push_back(start + i);
  }
  return language::as_tensor(all);
}

Interpreter::Tensors Interpreter::run_in(const Frame& frame, const Step& step) {
  const auto input = [&](int index) { return tensor(frame, step.args[index]); };
  switch (step.action) {
    case Action::kIds:
      return {graph_.is_packed() ? tokens_.ids
                                 : rt::narrow(tokens_.ids, 0, frame.first_row, frame.length)};
    case Action::kPositions:
      return {positions()};
    case Action::kTake:
      return {tokens_.rows.take(input(0))};
    case Action::kActivation:
      return {
          rt::activation(tokens_.rows, static_cast<int32_t>(integer(step, 2)), input(0), input(1))};
    case Action::kNorm: {
      const Tensors given{input(0), input(1), input(2), input(3)};
      auto layer = rt::sized<rt_norm>();
      layer.stream = tokens_.rows.get();
      layer.input = given[0].get();
      layer.residual = given[1].get();
      layer.weight = given[2].get();
      layer.bias = given[3].get();
      layer.eps = real(step, 4);
      layer.kind = integer(step, 5) != 0 ? RT_NORM_RMS : RT_NORM_LAYER;
      rt_tensor *out = nullptr, *sum = nullptr;
      rt::check(rt::host().norm(tokens_.rows.pass(), &layer, &out, &sum));
      return {Tensor::adopt(out), Tensor::adopt(sum)};
    }
    default:
      return call_operator(frame, step);
  }
}

// ---- The host's layers on all rows ----

Tensor Interpreter::joined(const Argument& argument, rt_dtype empty_type) {
  if (!argument.is_tensor()) return {};
  Tensors parts;
  for (const Frame& frame : frames_) parts.push_back(tensor(frame, argument));
  if (!parts.empty()) return parts.size() == 1 ? parts[0] : rt::cat(parts, 0);
  rt::Shape shape{0};
  if (argument.kind == Argument::Kind::kValue && graph_.shapes[argument.index].size() == 2)
    shape.push_back(graph_.shapes[argument.index][1].at(1));
  return rt::zeros(shape, empty_type);
}

void Interpreter::run_on_all_rows(const Step& step) {
  const Tensors outputs = step.action == Action::kLinear      ? linear(step)
                          : step.action == Action::kAttention ? Tensors{attention(step)}
                          : step.action == Action::kDropout
                              ? Tensors{dropout(step)}
                              : Tensors{rt::embedding(tokens_.rows, joined(step.args[0], RT_INT64),
                                                      {step.args[1].index}, integer(step, 2))};
  rt::Shape counts;
  for (const Frame& frame : frames_) counts.push_back(tensor(frame, step.args[0]).size(0));
  for (size_t i = 0; i < outputs.size() && !frames_.empty(); ++i) {
    const Tensors parts =
        frames_.size() == 1 ? Tensors{outputs[i]} : rt::split(outputs[i], counts, 0);
    for (size_t sample = 0; sample < parts.size(); ++sample)
      frames_[sample].values[step.outputs[i]] = parts[sample];
  }
}

Interpreter::Tensors Interpreter::linear(const Step& step) {
  Tensors held;
  std::vector<rt_tensor*> weights, biases, results(step.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    weights.push_back(held.emplace_back(pass_[rt::Parameter{step.args[1].items[i].index}]).get());
    biases.push_back(held.emplace_back(pass_[rt::Parameter{step.args[2].items[i].index}]).get());
  }
  const Tensor input = joined(step.args[0], held[0].dtype());
  auto layer = rt::sized<rt_linear>();
  layer.stream = tokens_.rows.get();
  layer.input = input.get();
  layer.weights = weights.data();
  layer.biases = biases.data();
  layer.count = static_cast<int32_t>(results.size());
  layer.flags = integer(step, 3) != 0 && graph_.is_packed() ? RT_LINEAR_JOINS_OUTPUTS : 0;
  rt::check(rt::host().linear(tokens_.rows.pass(), &layer, results.data()));
  Tensors outputs;
  for (rt_tensor* result : results) outputs.push_back(Tensor::adopt(result));
  return outputs;
}

Tensor Interpreter::attention(const Step& step) {
  const auto rows = [&](int index) { return joined(step.args[index], pass_.compute_dtype()); };
  const std::string site = site_of(step);
  const Tensor cos = joined(step.args[8], RT_FLOAT32);
  // Separate samples each bring their own tables.
  const bool has_row_tables = cos && !graph_.is_packed();
  return rt::attention(tokens_.rows, rows(0), rows(1), rows(2),
                       {.head_size = integer(step, 3),
                        .scale = real(step, 4),
                        .cos = cos,
                        .sin = joined(step.args[9], RT_FLOAT32),
                        .table_rows = has_row_tables ? rt::arange(cos.size(0), RT_INT64) : Tensor(),
                        .pairing = integer(step, 10) != 0 ? RT_ROTARY_ADJACENT : RT_ROTARY_HALVES,
                        .causal = true,
                        .window = integer(step, 5),
                        .softcap = real(step, 6),
                        .dropout = real(step, 7),
                        .site = site.c_str()});
}

// Without packing, the input may have another number of rows than the sample has tokens.
Tensor Interpreter::dropout(const Step& step) {
  Tensor input = joined(step.args[0], pass_.compute_dtype());
  if (!pass_.training()) return input;
  std::vector<int64_t> lengths = tokens_.lengths;
  for (size_t next = 0; int64_t& length : lengths) {
    if (length > 0 && !graph_.is_packed()) length = tensor(frames_[next++], step.args[0]).size(0);
  }
  const std::string site = site_of(step);
  return rt::dropout(
      lengths == tokens_.lengths ? tokens_.rows : pass_.stream(site.c_str(), lengths), site.c_str(),
      input, real(step, 1));
}

}  // namespace transformers

#include "transformers/graph.h"

#include "harness.h"

namespace {

// The interpreter indexes with these numbers, and looks up only values that a unit has or reads.
void check_unit(const transformers::Graph& graph, const transformers::Unit& unit) {
  using Kind = transformers::Argument::Kind;
  std::set<int32_t> present;
  for (const transformers::Carried& carried : unit.reads) present.insert(carried.value);
  for (const transformers::Step& step : unit.steps) {
    fuzz::require(!step.op.ends_with("_") || step.op.ends_with("__"), "no operator is in place");
    fuzz::require(!step.op.ends_with("out") || step.op == "runtime.dropout", "none has an output");
    for (const transformers::Argument& top : step.args) {
      top.for_each([&](const transformers::Argument& argument) {
        if (argument.kind == Kind::kValue)
          fuzz::require(present.contains(argument.index), "a value exists when it is used");
        if (argument.kind == Kind::kParameter || argument.kind == Kind::kShare)
          fuzz::require(unit.parameters.contains(argument.index), "a unit lists its parameters");
        if (argument.kind == Kind::kConstant)
          fuzz::require(argument.index < std::ssize(graph.constants), "a constant exists");
        fuzz::accepts<rt::Error>("size", [&] { argument.size.at(graph.max_length); });
      });
    }
    present.insert(step.outputs.begin(), step.outputs.end());
    for (const int32_t value : step.last_uses) present.erase(value);
  }
  for (const transformers::Carried& carried : unit.writes)
    fuzz::require(present.contains(carried.value), "a unit has what it writes");
  if (&unit == &graph.units.back())
    fuzz::require(present.contains(graph.result), "the last unit has the result");
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  accepts<rt::Error>("graph.json", [&] {
    const transformers::Graph graph(input, "graph.json");
    for (const transformers::Unit& unit : graph.units) check_unit(graph, unit);
  });
}

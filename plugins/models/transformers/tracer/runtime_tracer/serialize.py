"""Writes a trace in the format of the graph file, which docs/transformers.md describes."""

import math
from collections import defaultdict
from typing import Any

import torch

from .check import id_limit
from .export import context_length
from .graph import COMPUTE, DEFAULT, N, Refusal, Share, Size, Step, Value, numel, varies
from .parameters import declare_parameters, encoded, ignored_names
from .trace import Trace

FORMAT = 1
SIZE_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "Min": "min",
    "Max": "max",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
}


def size_of(size: Size) -> Any:
    if not varies(size) or size.is_Integer:
        return int(size)
    if size == N:
        return "n"
    kind = type(size).__name__
    if kind == "Pow" and size.exp.is_Integer and size.exp > 0:
        return ["*", *[size_of(size.base)] * int(size.exp)]
    if kind == "floor":
        return ["//", *map(size_of, size.args[0].together().as_numer_denom())]
    if kind not in SIZE_OPERATORS:
        raise ValueError(f"has the size {size}, which graphs may not hold")
    return [SIZE_OPERATORS[kind], *map(size_of, size.args)]


def name_of(dtype: torch.dtype) -> str:
    return "compute" if dtype is COMPUTE else str(dtype).removeprefix("torch.")


class Writer:
    def __init__(self, trace: Trace) -> None:
        self.parameters = declare_parameters(trace)
        self.indices = {entry["name"]: index for index, entry in enumerate(self.parameters)}
        self.numbers: dict[Value, int] = {}
        self.constants: list[dict[str, Any]] = []
        self.constant_numbers: dict[Value, int] = {}

    def argument(self, given: Any) -> Any:
        if isinstance(given, list):
            return [self.argument(item) for item in given]
        if isinstance(given, Value):
            if given.name:
                return {"parameter": self.indices[given.name]}
            if given.step.op == "constant":
                return {"constant": self.constant(given)}
            return {"value": self.numbers[given]}
        if isinstance(given, Share):
            return {"share": given.whole, "of": self.indices[given.weight]}
        if isinstance(given, torch.dtype):
            return {"dtype": name_of(given)}
        if given is DEFAULT:
            return {}
        if varies(given):
            return {"size": size_of(given)}
        if isinstance(given, float) and not math.isfinite(given):
            return {"real": str(given)}
        if isinstance(given, float) and abs(given) == torch.finfo(COMPUTE).max:
            return {"real": "max" if given > 0 else "-max"}
        if given is None or isinstance(given, bool | int | float | str):
            return given
        raise ValueError(f"has the argument {given}, which graphs may not hold")

    def constant(self, value: Value) -> int:
        if value not in self.constant_numbers:
            self.constant_numbers[value] = len(self.constants)
            data = encoded(value.step.args[0])
            self.constants.append(
                {"dtype": name_of(value.dtype), "shape": value.shape, "data": data}
            )
        return self.constant_numbers[value]

    def step(self, step: Step) -> dict[str, Any]:
        """Values are numbered in the order in which the steps make them."""
        try:
            args = self.argument(step.args)
            shapes = [[size_of(size) for size in value.shape] for value in step.outputs]
        except ValueError as error:
            raise Refusal(step.module, str(error)) from error
        for value in step.outputs:
            self.numbers[value] = len(self.numbers)
        return {"op": step.op, "module": step.module, "args": args, "shapes": shapes}


def flops_of(steps: list[Step]) -> dict[str, int]:
    weights = [weight for step in steps if step.op == "runtime.linear" for weight in step.args[1]]
    queries = [step.args[0] for step in steps if step.op == "runtime.attention"]
    return {
        "flops_per_token": sum(2 * numel(weight.shape) for weight in weights),
        "flops_per_token_pair": sum(2 * query.shape[1] for query in queries),
    }


def serialize(trace: Trace) -> dict[str, Any]:
    graph, writer = trace.graph, Writer(trace)
    by_unit = defaultdict(list)
    for step in graph.steps:
        if step.op not in ("parameter", "constant"):
            by_unit[step.unit].append(step)
    units = []
    for index, name in enumerate(graph.units):
        repeats = graph.units[:index].count(name)
        units.append(
            {
                "name": f"{name}@{repeats}" if repeats else name,
                "steps": [writer.step(step) for step in by_unit[index]],
                **flops_of(by_unit[index]),
            }
        )
    head = graph.head and {
        "weight": writer.indices[graph.head.weight.name],
        "bias": writer.indices[graph.head.bias.name] if graph.head.bias else -1,
        "scale": graph.head.scale,
        "softcap": graph.head.softcap,
    }
    return {
        "format": FORMAT,
        "class": type(trace.model).__name__,
        "id_limit": id_limit(trace.model),
        "label_limit": graph.head.weight.shape[0] if graph.head else graph.result.shape[1],
        "context_length": context_length(trace.model) or graph.max_length,
        "max_length": graph.max_length,
        "length_reason": graph.length_reason,
        "mixes_rows": trace.mixes_rows,
        "parameters": writer.parameters,
        "ignored_names": ignored_names(trace.model),
        "units": units,
        "result": writer.numbers[graph.result],
        "head": head,
        "constants": writer.constants,
    }

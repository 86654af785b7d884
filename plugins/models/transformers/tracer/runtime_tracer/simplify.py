"""Removes views that cancel out, and computes each table once."""

from typing import Any

import torch
from torch import Tensor

from .evaluate import operator_named
from .graph import SOURCES, Graph, Kind, Step, Value, substitute


def is_pointwise(op: str) -> bool:
    if op in ("to.dtype", "runtime.activation"):
        return True
    is_aten = hasattr(torch.ops.aten, op.partition(".")[0])
    return is_aten and torch.Tag.pointwise in operator_named(op).tags


def remove_views(graph: Graph) -> None:
    """Moves reshapes behind pointwise operators, so that most activations stay [rows, width]."""

    def rule(step: Step) -> Value | None:
        if step.op == "reshape":
            return graph.reshape(step.args[0], step.outputs[0].shape)
        if step.op == "permute":
            return graph.permute(*step.args)
        out = step.outputs[0]
        rows = [x for x in step.inputs() if x.kind != Kind.FIXED]
        if not rows or any(x.step.op != "reshape" or x.shape != out.shape for x in rows):
            return None
        sources = {x: x.step.args[0] for x in rows}
        shape = sources[rows[0]].shape
        if (
            not is_pointwise(step.op)
            or len(shape) > len(out.shape)
            or any(source.shape != shape for source in sources.values())
            or any(x.shape not in ((), (1,), shape[-1:]) for x in step.inputs() if x not in sources)
            or shape[-1:] != out.shape[-1:]
        ):
            return None
        return graph.reshape(
            graph.emit(step.op, substitute(step.args, sources), shape, out.dtype), out.shape
        )

    graph.rewrite(rule)


def identity_of(argument: Any) -> Any:
    if isinstance(argument, list):
        return tuple(map(identity_of, argument))
    if isinstance(argument, Tensor):
        return argument.dtype, argument.shape, argument.contiguous().numpy().tobytes()
    return type(argument), argument


def share_tables(graph: Graph) -> None:
    """Moves what depends on neither tokens nor parameters to the first unit, without repeats."""
    known: dict[Any, Step] = {}
    shared: dict[Value, Value] = {}
    first: list[Step] = []
    rest: list[Step] = []
    for step in graph.steps:
        step.args = substitute(step.args, shared)
        out = step.outputs[0]
        if step.op == "constant" or (out.kind <= Kind.TABLE and not out.has_parameters):
            original = known.setdefault((step.op, identity_of(step.args)), step)
            shared.update(zip(step.outputs, original.outputs, strict=True))
            if original is step:
                step.unit = 0
                first.append(step)
        else:
            (first if step.op in SOURCES else rest).append(step)
    graph.steps = first + rest

"""Turns the graph of one sample into one for the packed rows of a micro-batch.

Afterwards N is the length of the longest sample, and only tables have that size. A row takes its
entry of a table by its position.
"""

import torch

from .graph import Graph, Kind, N, Refusal, Step, Value, leaves, map_leaves, varies
from .layers import has_row_per_token, rows_first

MIXES = "mixes a sample's tokens outside attention"


def check_rows(step: Step) -> None:
    """A dimension such as N * heads also keeps the rows apart, if the check agrees."""
    for value in step.outputs:
        sizes = [size for size in value.shape if varies(size)]
        if len(sizes) != 1 or not (sizes[0] / N).is_Integer:
            raise Refusal(step.module, MIXES)
    if step.op != "reshape" and any(map(varies, leaves(step.args))):
        raise Refusal(step.module, MIXES)


def pack(graph: Graph) -> None:
    lifted: dict[tuple[Value, Kind], Value] = {}
    graph.place = Step("", [])
    positions = graph.emit("positions", [], [N], torch.long)
    graph.steps.insert(0, graph.steps.pop())

    def lift(x: Value, kind: Kind) -> Value:
        if x.kind >= kind or not any(map(varies, x.shape)):
            if x.kind == Kind.TABLE:
                raise Refusal(graph.place.module, "depends on the length of the sample")
            return x
        if not has_row_per_token(x.shape):
            raise Refusal(graph.place.module, MIXES)
        if (x, kind) not in lifted:
            if kind == Kind.IDS:
                lifted[x, kind] = graph.index_select(x, x.shape.index(N), positions)
            else:
                moved, back = rows_first(graph, lift(x, Kind.IDS))
                own = graph.emit("runtime.take", [moved], moved.shape, x.dtype)
                lifted[x, kind] = graph.permute(own, back)
        return lifted[x, kind]

    def rule(step: Step) -> None:
        kind = step.outputs[0].kind
        if kind <= Kind.TABLE:
            return
        check_rows(step)
        if step.op == "runtime.embedding":
            if step.args[0].kind == Kind.ROWS:
                raise Refusal(step.module, "looks up ids that a layer has computed")
            kind = Kind.IDS
        # Attention takes its rotary tables as they are.
        count = 3 if step.op == "runtime.attention" else len(step.args)
        step.args[:count] = map_leaves(
            lambda leaf: lift(leaf, kind) if isinstance(leaf, Value) else leaf, step.args[:count]
        )

    graph.rewrite(rule)
    for step in graph.steps:
        if step.op == "reshape" and step.outputs[0].kind > Kind.TABLE:
            step.args[1] = [-1 if varies(size) else size for size in step.args[1]]
    graph.is_packed = True

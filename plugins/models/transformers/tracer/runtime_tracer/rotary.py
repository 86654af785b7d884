"""Maps attention onto the host's layer, with its rotary embedding where that is one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .evaluate import Evaluator, are_close, random_normal, rotate
from .graph import COMPUTE, Graph, Kind, N, Step, Value, varies

LENGTH, MAX_STEPS = 8, 64
BY_TOKEN = [0, 2, 1, 3]  # between [1, heads, N, size] and [1, N, heads, size]


@dataclass
class Rotation:
    """Steps that compute `result`, [1, heads, N, size], from `source` and tables by position."""

    source: Value
    result: Value
    steps: list[Step]

    def tables(self) -> set[Value]:
        return {x for step in self.steps for x in step.inputs() if x.kind == Kind.TABLE}

    def __call__(self, x: Tensor) -> Tensor:
        is_by_head = self.source.shape == self.result.shape
        return Evaluator(LENGTH, {self.source: x if is_by_head else x.permute(BY_TOKEN)})[
            self.result
        ]


def find_rotation(result: Value, places: dict[Step, int]) -> Rotation | None:
    """Walks back to the value from which the result first depends on the positions."""
    shapes = (result.shape, tuple(result.shape[axis] for axis in BY_TOKEN))
    frontier, found, has_new_table = {result}, None, False
    steps: list[Step] = []
    while frontier and len(steps) < MAX_STEPS:
        step = max((value.step for value in frontier), key=places.__getitem__)
        others = [value for value in step.inputs() if value.kind != Kind.ROWS]
        if step.op.startswith("runtime.") or any(
            value.has_parameters or value.kind == Kind.IDS for value in others
        ):
            break
        steps.insert(0, step)
        has_new_table |= any(value.kind == Kind.TABLE for value in others)
        frontier = (frontier | set(step.inputs())) - set(others) - set(step.outputs)
        if has_new_table and len(frontier) == 1 and next(iter(frontier)).shape in shapes:
            found, has_new_table = Rotation(next(iter(frontier)), result, list(steps)), False
    return found


def pairings(rotation: Rotation) -> Iterator[list[int]]:
    """Yields orders of a head's elements that would put each pair at i and i + size / 2."""
    size = rotation.result.shape[-1]
    yield list(range(size))
    yield [*range(0, size, 2), *range(1, size, 2)]
    widths = {x.shape[-1] for step in rotation.steps for x in step.outputs if x.shape}
    for width in sorted(w for w in widths if not varies(w) and w % 2 == 0 and 0 < w < size):
        for start in (0, size - width):
            rotated = list(range(start, start + width))
            rest = [i for i in range(size) if i not in rotated]
            yield rotated[: width // 2] + rest[::2] + rotated[width // 2 :] + rest[1::2]


def first_of_pairs(order: list[int]) -> Tensor:
    """Returns the head whose rotation is each pair's cosine and sine."""
    return torch.zeros(len(order)).index_fill(0, torch.tensor(order[: len(order) // 2]), 1)


def fits(query: Rotation, key: Rotation, order: list[int]) -> bool:
    heads = key.result.shape[1]
    cos, sin = key(first_of_pairs(order).expand(1, heads, LENGTH, -1))[0, 0][:, order].chunk(2, -1)
    for rotation in (query, key):
        for scale in (1, 100):
            x = scale * random_normal("rotary", Evaluator(LENGTH).shape_of(rotation.result))
            if not are_close(rotation(x)[..., order], rotate(x[..., order], cos, sin, False), 1e-5):
                return False
    return True


def map_attention(graph: Graph) -> None:
    places = {step: place for place, step in enumerate(graph.steps)}
    plans = {}
    for step in graph.steps:
        if step.op != "traced_attention" or step.args[0].shape[-1] % 2 != 0:
            continue
        query, key = (find_rotation(x, places) for x in step.args[:2])
        # A table that only one of them uses may differ from 1 only at far positions.
        if query and key and query.tables() == key.tables():
            order = next((order for order in pairings(key) if fits(query, key, order)), None)
            if order is not None:
                plans[step] = query, key, order

    def current(x: Value) -> Value:
        return graph.replaced.get(x, x)

    def tables_of(key: Rotation, order: list[int]) -> list[Value]:
        source, size = key.source, len(order)
        head = graph.reshape(graph.constant(first_of_pairs(order), source.dtype), [1, 1, 1, size])
        copies = {
            current(source): graph.emit(
                "expand", [head, list(source.shape)], source.shape, source.dtype
            )
        }
        for step in key.steps:
            graph.copy(step, copies)
        rotated = copies[key.result]
        table = graph.emit("select.int", [rotated, 1, 0], [1, N, size], rotated.dtype)
        table = graph.cast(graph.reshape(table, [N, size]), torch.float32)
        halves = torch.tensor(order).chunk(2)
        return [graph.index_select(table, 1, graph.constant(half)) for half in halves]

    def rule(step: Step) -> Value | None:
        if step.op != "traced_attention":
            return None
        query, key, value, *settings = step.args
        size, value_size, (out,) = query.shape[-1], value.shape[-1], step.outputs
        tables: Sequence[Value | None] = [None, None]
        is_adjacent = False
        if value_size < size:
            args = [value, [0, size - value_size], 0]
            value = graph.emit("constant_pad_nd", args, (*value.shape[:3], size), value.dtype)
        inputs = [query, key, value]
        if step in plans:
            *rotations, order = plans[step]
            tables = tables_of(rotations[1], order)
            inputs[:2] = [current(rotation.source) for rotation in rotations]
        inputs = [x if x.shape[1] == N else graph.permute(x, BY_TOKEN) for x in inputs]
        if step in plans and order != sorted(order):
            is_adjacent = order == [*range(0, size, 2), *range(1, size, 2)]
            if not is_adjacent:  # The scores do not depend on the order within a head.
                index = graph.constant(torch.tensor(order))
                inputs[:2] = [graph.index_select(x, 3, index) for x in inputs[:2]]
        inputs = [graph.cast(graph.reshape(x, [N, x.shape[2] * size]), COMPUTE) for x in inputs]
        args = [*inputs, size, *settings, *tables, is_adjacent]
        y = graph.emit("runtime.attention", args, inputs[0].shape, COMPUTE)
        y = graph.reshape(y, (*out.shape[:3], size))
        if value_size < size:
            y = graph.emit("slice.Tensor", [y, 3, 0, value_size, 1], out.shape, COMPUTE)
        return graph.cast(y, out.dtype)

    graph.rewrite(rule)

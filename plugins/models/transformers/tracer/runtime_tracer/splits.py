"""Finds what tensor parallelism may split.

A region is the computation between some column-parallel and some row-parallel layers. Gradients
show which columns feed one group of heads, or one channel of an MLP, and so how a fused matrix is
laid out. The region is split only if running it on a part of those gives a part of its result.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from math import gcd
from typing import Any

import torch
from torch import Tensor

from .evaluate import Evaluator, are_close, random_normal
from .graph import Graph, Kind, Share, Step, Value, varies

LENGTH = 24  # With this many rows, a ReLU is unlikely to hide a channel.
Segment = tuple[int, str, int, int]  # the dimension, the name, the size and the granule


@dataclass
class Splits:
    segments: dict[str, list[Segment]] = field(default_factory=dict)
    # These layers gather their whole output, or split their whole input.
    styles: dict[str, str] = field(default_factory=dict)


@dataclass
class Region:
    steps: list[Step] = field(default_factory=list)
    columns: list[Step] = field(default_factory=list)
    rows: list[Step] = field(default_factory=list)

    def attentions(self) -> list[Step]:
        return [step for step in self.steps if step.op == "runtime.attention"]

    def run(self, inputs: list[Tensor], share: Fraction = Fraction(1)) -> Evaluator:
        given = {step.outputs[0]: x for step, x in zip(self.columns, inputs, strict=True)}
        evaluator = Evaluator(LENGTH, given)
        evaluator.share = share
        for step in self.rows:
            evaluator[step.args[0]]
        return evaluator


def weight_of(linear: Step) -> Value:
    weight: Value = linear.args[1][0]
    return weight


def regions_of(graph: Graph) -> list[Region]:
    """Returns the connected parts that remain if the graph is cut at its linear layers."""
    parents: dict[Value, Value] = {}

    def root(x: Value) -> Value:
        while x in parents:
            x = parents[x]
        return x

    steps = [step for step in graph.steps if step.outputs[0].kind == Kind.ROWS]
    for step in steps:
        if step.op != "runtime.linear":
            first, *others = {root(x) for x in step.inputs() + step.outputs if x.kind == Kind.ROWS}
            parents.update(dict.fromkeys(others, first))
    regions: dict[Value, Region] = defaultdict(Region)
    for step in steps:
        if step.op == "runtime.linear":
            regions[root(step.args[0])].rows.append(step)
            regions[root(step.outputs[0])].columns.append(step)
        else:
            regions[root(step.outputs[0])].steps.append(step)
    regions.pop(root(graph.result), None)
    return [region for region in regions.values() if region.columns and region.rows]


def is_closed(region: Region) -> bool:
    """A split region has the rows of all ranks, so nothing else may bring in this rank's rows."""
    for step in region.steps:
        inputs = step.inputs()[:3] if step.op == "runtime.attention" else step.inputs()
        if step.op in ("runtime.embedding", "runtime.dropout"):
            return False
        if any(x.kind in (Kind.TABLE, Kind.IDS) for x in inputs):
            return False
    units = {step.unit for step in region.columns + region.rows}
    return all(step.unit in units for step in region.steps)


def supports(region: Region, run: Evaluator, count: int, index: int) -> dict[Value, Tensor]:
    """Marks the elements that affect granule `index` of `count` in the region's results."""
    parts = [run[step.args[0]].unflatten(1, (count, -1))[:, index] for step in region.rows]
    total = torch.stack([(x * random_normal("split", x.shape)).sum() for x in parts]).sum()
    values = [value for value, tensor in run.values.items() if tensor.requires_grad]
    gradients = torch.autograd.grad(
        total, [run[value] for value in values], retain_graph=True, materialize_grads=True
    )
    return {value: gradient != 0 for value, gradient in zip(values, gradients, strict=True)}


def along(marks: Tensor, axis: int) -> Tensor:
    return marks.movedim(axis, 0).reshape(marks.shape[axis], -1).any(1)


def granules_of(marks: Tensor, count: int) -> list[int] | None:
    """Given the columns of the first granule, returns the granule of each segment."""
    granules, start, flags = [], 0, [*marks.tolist(), False]
    while start < len(marks):
        granule = flags.index(False, start) - start
        if granule == 0:
            return None
        granules.append(granule)
        start += granule * count
    return granules if start == len(marks) else None


def with_shares(step: Step, axes: dict[Value, int], weight: str) -> list[Any]:
    def share(size: Any) -> Any:
        return size if size == -1 else Share(size, weight)

    args, axis = list(step.args), axes.get(step.outputs[0])
    if step.op == "reshape":
        args[1] = [-1 if varies(size) else size for size in args[1]]
    if axis is not None and step.op in ("reshape", "expand"):
        args[1] = [share(size) if i == axis else size for i, size in enumerate(args[1])]
    elif step.op == "slice.Tensor" and args[1] == axis:
        args[2:4] = map(share, args[2:4])
    elif step.op == "split_with_sizes" and args[2] == axis:
        args[1] = [share(size) for size in args[1]]
    return args


def part_of(x: Tensor, granules: list[int], count: int, start: int, end: int) -> Tensor:
    segments = zip(x.split([granule * count for granule in granules], 1), granules, strict=True)
    return torch.cat([part[:, start * granule : end * granule] for part, granule in segments], 1)


def split(region: Region) -> dict[str, list[Segment]]:
    """Returns the segments of the region's parameters, or nothing if it cannot be split."""
    key_heads = [step.args[1].shape[1] // step.args[3] for step in region.attentions()]
    count = gcd(*key_heads, *(step.args[0].shape[1] for step in region.rows))
    if count < 2:
        return {}
    inputs = [
        random_normal(weight_of(step).name, (LENGTH, step.outputs[0].shape[1])).requires_grad_()
        for step in region.columns
    ]
    whole = region.run(inputs)
    first, last = (supports(region, whole, count, index) for index in (0, -1))
    layouts = [granules_of(along(first[step.outputs[0]], 1), count) for step in region.columns]
    granules = [layout for layout in layouts if layout is not None]
    if len(granules) < len(layouts):
        return {}
    axes = {
        value: axis
        for value, marks in first.items()
        for axis, size in enumerate(value.shape)
        if not varies(size) and not along(marks, axis).equal(along(last[value], axis))
    }
    weights = {step.unit: weight_of(step).name for step in region.rows + region.columns}
    before = [step.args for step in region.steps]
    for step in region.steps:
        step.args = with_shares(step, axes, weights[step.unit])

    def matches(start: int, end: int) -> bool:
        pairs = zip(inputs, granules, strict=True)
        parts = [part_of(x.detach(), layout, count, start, end) for x, layout in pairs]
        try:
            run = region.run(parts, Fraction(end - start, count))
        except (RuntimeError, ValueError, IndexError):
            return False
        results = [(run[step.args[0]], whole[step.args[0]]) for step in region.rows]
        return all(
            are_close(got, part_of(x, [x.shape[1] // count], count, start, end), 1e-5)
            for got, x in results
        )

    if not (matches(0, 1) and matches(1, count)):
        for step, args in zip(region.steps, before, strict=True):
            step.args = args
        return {}
    name = "heads" if key_heads else "mlp"
    segments = {}
    for step, layout in zip(region.columns, granules, strict=True):
        for value in filter(None, (weight_of(step), step.args[2][0])):
            segments[value.name] = [(0, name, granule * count, granule) for granule in layout]
    for step in region.rows:
        width = step.args[0].shape[1]
        segments[weight_of(step).name] = [(1, name, width, width // count)]
    return segments


def planned_style(plan: dict[str, str], weight: Value) -> str:
    module = re.sub(r"\.\d+(?=\.|$)", ".*", weight.name.removesuffix(".weight"))
    style = plan.get(module, "")
    return "column" if "colwise" in style else "row" if "rowwise" in style else ""


def split_vocabulary(graph: Graph, users: dict[Value, list[Step]]) -> dict[str, list[Segment]]:
    head = [graph.head.weight, graph.head.bias] if graph.head else []

    def is_lookup(step: Step) -> bool:
        return step.op == "runtime.embedding" and step.args[0].kind == Kind.IDS

    tables = [step.args[1] for step in graph.steps if is_lookup(step)]
    segments = {
        table.name: [(0, "vocab", table.shape[0], 1)]
        for table in filter(None, tables + head)
        if table.shape[0] >= 16 and all(is_lookup(user) or not user.op for user in users[table])
    }
    if not all(value.name in segments for value in filter(None, head)):
        for value in filter(None, head):
            segments.pop(value.name, None)
    return segments


def find_splits(graph: Graph, plan: dict[str, str]) -> Splits:
    """`plan` is the model's own. If it says nothing of the blocks, every region is tried."""
    users = graph.users()
    splits = Splits(split_vocabulary(graph, users))
    linears = [step for step in graph.steps if step.op == "runtime.linear"]
    styles = {step: planned_style(plan, weight_of(step)) for step in linears}
    has_plan = any(style for step, style in styles.items() if 0 < step.unit < len(graph.units) - 1)
    attention_units = [step.unit for step in graph.steps if step.op == "runtime.attention"]

    def is_free(step: Step, style: str) -> bool:
        parameters = [x for x in step.inputs() if x.name]
        is_own = all(len(users[x]) == 1 and x.name not in splits.segments for x in parameters)
        return is_own and (not has_plan or styles[step] == style)

    for region in regions_of(graph):
        # The strategy takes all of a unit's attention to have split heads, or none of it.
        units = {step.unit for step in region.columns + region.rows}
        others = sum(unit in units for unit in attention_units) - len(region.attentions())
        if (
            is_closed(region)
            and not (region.attentions() and others)
            and all(is_free(step, "column") for step in region.columns)
            and all(is_free(step, "row") for step in region.rows)
        ):
            splits.segments |= split(region)
    for step in linears:
        if styles[step] and is_free(step, styles[step]):
            splits.styles[weight_of(step).name] = styles[step]
    return splits

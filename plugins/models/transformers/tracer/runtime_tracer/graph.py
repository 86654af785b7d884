"""The graph that the tracer's passes rewrite: a list of steps over one sample of N tokens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import sympy
import torch

N = sympy.Symbol("n", integer=True, positive=True)
# The model is traced in bf16, which then stands for whatever type the run computes in.
COMPUTE = torch.bfloat16
# An argument that takes its schema's default, such as a device.
DEFAULT = ...

Size = Any  # an int, or an expression in N
Shape = tuple[Size, ...]

SOURCES = ("ids", "positions", "parameter", "constant")
# These take [rows, width], and the host must see the rows of all samples in one call.
LAYERS = ("runtime.embedding", "runtime.linear", "runtime.attention", "runtime.dropout")


class Refusal(Exception):
    """The model cannot run correctly, at least not in the way that is being tried."""

    def __init__(self, module: str, reason: str) -> None:
        super().__init__(f"{module or 'the model'} {reason}")


class Kind(IntEnum):
    """What a value depends on. Each kind may also depend on those before it."""

    FIXED = 0  # constants and parameters
    TABLE = 1  # the sample's length
    IDS = 2  # the token ids
    ROWS = 3  # the output of a layer


@dataclass(frozen=True)
class Share:
    """A size that tensor parallelism shrinks in the same ratio as the segments of `weight`."""

    whole: int
    weight: str


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: torch.dtype
    step: Step = field(repr=False)
    kind: Kind = Kind.FIXED
    has_parameters: bool = False

    @property
    def name(self) -> str:
        """Returns a parameter's name, and an empty string for any other value."""
        return self.step.args[0] if self.step.op == "parameter" else ""


@dataclass(eq=False)
class Step:
    op: str  # a source, one of the host's layers, or an ATen operator such as "add.Tensor"
    args: list[Any]
    module: str = ""
    unit: int = 0
    outputs: list[Value] = field(default_factory=list)

    def inputs(self) -> list[Value]:
        return [leaf for leaf in leaves(self.args) if isinstance(leaf, Value)]


@dataclass
class Head:
    """The logits are softcap * tanh(scale * linear(result) / softcap)."""

    weight: Value
    bias: Value | None
    scale: float
    softcap: float


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def map_leaves(change: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, list):
        return [map_leaves(change, item) for item in argument]
    return change(argument)


def varies(size: Any) -> bool:
    return isinstance(size, sympy.Expr)


def numel(shape: Iterable[Size]) -> Size:
    product: Size = 1
    for size in shape:
        product = product * size
    return product


class Graph:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.units: list[str] = []
        self.result: Value
        self.head: Head | None = None
        self.is_packed = False
        self.max_length = 2**31 - 1
        self.length_reason = ""
        # New steps belong to the module and the unit of this one.
        self.place = Step("", [])
        self.replaced: dict[Value, Value] = {}

    def limit_length(self, length: int, reason: str) -> None:
        if length < self.max_length:
            self.max_length, self.length_reason = length, reason

    def append(self, step: Step) -> None:
        inputs = step.inputs()
        kind = max((value.kind for value in inputs), default=Kind.FIXED)
        if any(varies(leaf) for leaf in leaves(step.args)):
            kind = max(kind, Kind.TABLE)
        if step.op in ("ids", "positions"):
            kind = Kind.IDS
        if step.op in LAYERS or step.op == "runtime.take":
            kind = Kind.ROWS
        for output in step.outputs:
            output.kind = kind
            output.has_parameters = step.op == "parameter" or any(v.has_parameters for v in inputs)
        self.steps.append(step)

    def emit_all(
        self, op: str, args: Sequence[Any], types: Sequence[tuple[Sequence[Size], torch.dtype]]
    ) -> list[Value]:
        step = Step(op, list(args), self.place.module, self.place.unit)
        step.outputs = [Value(tuple(shape), dtype, step) for shape, dtype in types]
        self.append(step)
        return step.outputs

    def emit(
        self, op: str, args: Sequence[Any], shape: Sequence[Size], dtype: torch.dtype
    ) -> Value:
        return self.emit_all(op, args, [(shape, dtype)])[0]

    def copy(self, step: Step, substitutes: dict[Value, Value]) -> None:
        """Emits the step again on other inputs, and adds its outputs to `substitutes`."""
        types = [(value.shape, value.dtype) for value in step.outputs]
        outputs = self.emit_all(step.op, substitute(step.args, substitutes), types)
        substitutes.update(zip(step.outputs, outputs, strict=True))

    def constant(self, data: torch.Tensor, dtype: torch.dtype | None = None) -> Value:
        return self.cast(self.emit("constant", [data], data.shape, data.dtype), dtype or data.dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self.emit("to.dtype", [x, dtype], x.shape, dtype)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        if x.step.op == "reshape":
            x = x.step.args[0]
        if x.shape == tuple(shape):
            return x
        return self.emit("reshape", [x, list(shape)], shape, x.dtype)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        if x.step.op == "permute":
            x, order = x.step.args[0], [x.step.args[1][axis] for axis in order]
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.emit("permute", [x, list(order)], shape, x.dtype)

    def index_select(self, x: Value, axis: int, index: Value) -> Value:
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        return self.emit("index_select", [x, axis, index], shape, x.dtype)

    def users(self) -> dict[Value, list[Step]]:
        """Returns each value's users in order. A step without an operator uses the results."""
        users = defaultdict(list)
        ends = [self.result, *([self.head.weight, self.head.bias] if self.head else [])]
        for step in [*self.steps, Step("", ends, unit=len(self.units) - 1)]:
            for value in step.inputs():
                users[value].append(step)
        return users

    def rewrite(self, rule: Callable[[Step], Value | Sequence[Value] | None]) -> None:
        """`rule` returns None to keep a step, or emits what replaces it and returns its outputs."""
        old, self.steps, self.replaced = self.steps, [], {}
        for step in old:
            step.args = substitute(step.args, self.replaced)
            self.place = step
            outputs = None if step.op in SOURCES else rule(step)
            if outputs is None:
                self.append(step)
            else:
                outputs = [outputs] if isinstance(outputs, Value) else outputs
                self.replaced.update(zip(step.outputs, outputs, strict=True))
        self.result = self.replaced.get(self.result, self.result)
        self.prune()

    def prune(self) -> None:
        ends = [self.result, *([self.head.weight, self.head.bias] if self.head else [])]
        live = set(ancestry(value for value in ends if value is not None))
        self.steps = [step for step in self.steps if step in live]


def substitute(args: list[Any], substitutes: dict[Value, Value]) -> list[Any]:
    def change(leaf: Any) -> Any:
        return substitutes.get(leaf, leaf) if isinstance(leaf, Value) else leaf

    return [map_leaves(change, argument) for argument in args]


def ancestry(values: Iterable[Value], known: Iterable[Value] = ()) -> list[Step]:
    """Returns the steps that compute `values` from `known`, in an order in which they can run."""
    given, seen, order = set(known), set(), []
    pending = [(value.step, False) for value in values if value not in given]
    while pending:
        step, is_ready = pending.pop()
        if is_ready:
            order.append(step)
        elif step not in seen:
            seen.add(step)
            pending.append((step, True))
            pending.extend((value.step, False) for value in step.inputs() if value not in given)
    return order

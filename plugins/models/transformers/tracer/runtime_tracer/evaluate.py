"""Runs parts of a graph in fp32, for the numerical checks."""

import zlib
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .graph import COMPUTE, DEFAULT, N, Share, Size, Step, Value, ancestry, map_leaves, varies

# In the order of the ABI's constants.
ACTIVATIONS = (
    functional.gelu,
    lambda x: functional.gelu(x, approximate="tanh"),
    functional.silu,
    lambda x: x * torch.sigmoid(1.702 * x),
)


@cache
def size_at(size: Size, length: int) -> int:
    return int(size.subs(N, length)) if varies(size) else int(size)


@cache
def operator_named(op: str) -> Any:
    name, _, overload = op.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def random_normal(name: object, shape: Sequence[int]) -> Tensor:
    seed = zlib.crc32(repr(name).encode())
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))


def random_parameter(name: str, shape: Sequence[int]) -> Tensor:
    """A vector is positive, since it may be a variance. A matrix keeps the scale of its input."""
    values = random_normal(name, shape)
    return values.sigmoid() + 0.25 if len(shape) < 2 else values / max(shape[1:]) ** 0.5


def are_close(got: Tensor, expected: Tensor, tolerance: float) -> bool:
    if got.shape != expected.shape:
        return False
    got, expected = (x.detach().double().nan_to_num(0, 1e30, -1e30) for x in (got, expected))
    return bool((got - expected).norm() <= tolerance * expected.norm())


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, is_rms: bool
) -> Tensor:
    if not is_rms:
        x = x - x.mean(-1, keepdim=True)
    x = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def rotate(x: Tensor, cos: Tensor, sin: Tensor, is_adjacent: bool) -> Tensor:
    first, second = (x[..., 0::2], x[..., 1::2]) if is_adjacent else x.chunk(2, -1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return torch.stack(rotated, -1).flatten(-2) if is_adjacent else torch.cat(rotated, -1)


class Evaluator:
    """Computes values for one sample of `length` tokens, unless `samples` and `positions` change."""

    def __init__(self, length: int, given: dict[Value, Tensor] | None = None) -> None:
        self.length = length
        self.values = dict(given or {})
        self.samples = torch.zeros(length, dtype=torch.long)
        self.positions = torch.arange(length)
        self.ids = torch.zeros(length, dtype=torch.long)
        self.share = Fraction(1)

    def __getitem__(self, value: Value) -> Tensor:
        for step in ancestry([value], self.values):
            self.run(step)
        return self.values[value]

    def find(self, value: Value | None) -> Tensor | None:
        return None if value is None else self[value]

    def shape_of(self, value: Value) -> list[int]:
        return [size_at(size, self.length) for size in value.shape]

    def run(self, step: Step) -> None:
        args = map_leaves(self.argument, step.args)
        if step.op == "parameter":
            result: Any = self.parameter(step.outputs[0])
        elif step.op == "constant":
            result = args[0]
        elif step.op in ("ids", "positions"):
            result = getattr(self, step.op)
        elif step.op.startswith("runtime."):
            result = getattr(self, step.op.removeprefix("runtime."))(*args)
        else:
            result = call(step.op, args)
        results = [result] if isinstance(result, Tensor) else result
        self.values.update(zip(step.outputs, results, strict=True))

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return self.values[leaf]
        if isinstance(leaf, Share):
            return int(leaf.whole * self.share)
        if varies(leaf):
            return size_at(leaf, self.length)
        return torch.float32 if leaf is COMPUTE else leaf

    def parameter(self, value: Value) -> Tensor:
        return random_parameter(value.name, value.shape)

    # The rest are the reference implementations of the host's layers.

    def embedding(self, ids: Tensor, table: Tensor, padding: int) -> Tensor:
        return functional.embedding(ids, table, padding if padding >= 0 else None)

    def linear(
        self, x: Tensor, weights: list[Tensor], biases: list[Tensor | None], joins: bool
    ) -> list[Tensor]:
        return [functional.linear(x, *pair) for pair in zip(weights, biases, strict=True)]

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        head_size: int,
        scale: float,
        window: int,
        softcap: float,
        dropout: float,
        cos: Tensor | None,
        sin: Tensor | None,
        is_adjacent: bool,
    ) -> Tensor:
        q, k, v = (x.unflatten(1, (-1, head_size)).transpose(0, 1) for x in (query, key, value))
        if cos is not None and sin is not None:
            q, k = (
                rotate(x, cos[self.positions], sin[self.positions], is_adjacent) for x in (q, k)
            )
        k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
        scores = q @ k.mT * scale
        if softcap:
            scores = (scores / softcap).tanh() * softcap
        distance = self.positions[:, None] - self.positions
        seen = (self.samples[:, None] == self.samples) & (distance >= 0)
        if window:
            seen &= distance < window
        output: Tensor = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v
        return output.transpose(0, 1).flatten(1)

    def norm(
        self,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        is_rms: bool,
    ) -> list[Tensor]:
        x = x if residual is None else x + residual
        return [normalize(x, weight, bias, eps, is_rms), x]

    def activation(self, x: Tensor, multiplier: Tensor | None, kind: int) -> Tensor:
        y: Tensor = ACTIVATIONS[kind](x)
        return y if multiplier is None else y * multiplier

    def dropout(self, x: Tensor, probability: float) -> Tensor:
        return x

    def take(self, whole: Tensor) -> Tensor:
        return whole


def call(op: str, args: list[Any]) -> Any:
    operator = operator_named(op)
    declared = operator._schema.arguments
    named = {
        a.name: given for a, given in zip(declared, args, strict=False) if given is not DEFAULT
    }
    return operator(**named)

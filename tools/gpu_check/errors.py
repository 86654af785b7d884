"""Measures how far a run is from the CPU's fp32 run, and sets the tolerances."""

import math
from dataclasses import dataclass

from runs import Run
from torch import Tensor

# These fp32 tolerances, for a loss or gradient norm and for a tensor, are in docs/architecture.md.
SCALAR_LIMIT, TENSOR_LIMIT = 1e-4, 1e-3
# With fewer bits, two correct implementations round differently, but by similar amounts.
MARGIN = 2

Verdict = tuple[bool, str]


@dataclass(frozen=True)
class Errors:
    """All errors are relative."""

    scalars: float  # the worst of a loss or a gradient norm
    tensors: dict[str, float]
    whole: float  # of all tensors as one


def distance(got: Tensor, expected: Tensor) -> float:
    return float((got.double() - expected.double()).norm().nan_to_num(float("inf")))


def tensor_errors(
    got: dict[str, Tensor], expected: dict[str, Tensor], scalars: float = 0
) -> Errors:
    """Some true values are zero, so a tensor counts as at least a thousandth of the largest."""
    if got.keys() != expected.keys() or not expected:
        raise ValueError(f"got the tensors {sorted(got)}, expected {sorted(expected)}")
    sizes = {name: float(tensor.double().norm()) for name, tensor in expected.items()}
    distances = {name: distance(got[name], tensor) for name, tensor in expected.items()}
    floor = max(sizes.values()) / 1000
    whole = (sum(d * d for d in distances.values()) / sum(s * s for s in sizes.values())) ** 0.5
    return Errors(scalars, {k: distances[k] / max(sizes[k], floor) for k in sizes}, whole)


def training_errors(run: Run, reference: Run, start: Run) -> Errors:
    """The tensors are the whole updates."""
    scalars = [
        abs(got[key] / expected[key] - 1) if got[key] is not None else float("inf")
        for got, expected in zip(run.lines, reference.lines, strict=True)
        for key in ("loss", "grad_norm", "val_loss")
        if key in expected
    ]
    got_updates, expected_updates = (
        {name: r.weights[name] - t for name, t in start.weights.items()} for r in (run, reference)
    )
    return tensor_errors(got_updates, expected_updates, max(scalars))


def judge(errors: Errors, plain: Errors | None = None) -> Verdict:
    """`plain` is what plain ATen operators show in the same precision, if that is not fp32."""
    scalar_limit, limits = SCALAR_LIMIT, dict.fromkeys(errors.tensors, TENSOR_LIMIT)
    if plain is not None:
        # A few scalars can come out close by chance. A norm is off by no more than its vector.
        scalar_limit = max(MARGIN * plain.scalars, plain.whole)
        limits = {
            name: max(MARGIN * max(error, plain.whole), TENSOR_LIMIT)
            for name, error in plain.tensors.items()
        }
    worst = max(limits, key=lambda name: errors.tensors[name] / limits[name])
    # max() ignores NaN, and an infinite limit would allow anything.
    passed = errors.scalars <= scalar_limit < math.inf and all(
        errors.tensors[name] <= limit < math.inf for name, limit in limits.items()
    )
    detail = f"{worst} is off by {errors.tensors[worst]:.1e} (limit {limits[worst]:.1e})"
    if errors.scalars > 0:
        detail += f", losses and norms by {errors.scalars:.1e} (limit {scalar_limit:.1e})"
    if plain is not None:
        detail += f"; all tensors by {errors.whole:.1e}, and plain ATen's by {plain.whole:.1e}"
    return passed, detail

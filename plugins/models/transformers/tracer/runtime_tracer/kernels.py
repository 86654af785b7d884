"""Maps norms and activations onto the fused kernels, where a numerical check shows them equal."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, permutations, product
from typing import Any

import torch

from .evaluate import ACTIVATIONS, Evaluator, are_close, normalize, random_normal
from .graph import SOURCES, Graph, Kind, Step, Value, ancestry, leaves, numel, varies

LENGTH, MAX_STEPS, TOLERANCE = 3, 32, 2e-6
Emit = Callable[[Value], Value]


def functions_of(graph: Graph) -> Iterator[tuple[Value, Value]]:
    """Yields the input and the output of each module or operator that may be such a kernel."""
    users = graph.users()
    steps = [s for s in graph.steps if s.op not in SOURCES and s.outputs[0].kind == Kind.ROWS]
    groups = [list(group) for _, group in groupby(steps, lambda step: step.module)]
    groups += [[step] for step in steps if step.op in ("gelu", "silu", "layer_norm", "rms_norm")]
    for group in groups:
        if len(group) > MAX_STEPS or any(
            step.op.startswith(("runtime.", "traced")) for step in group
        ):
            continue
        inputs = {
            x for s in group for x in s.inputs() if x.step not in group and x.kind != Kind.FIXED
        }
        outputs = [y for s in group for y in s.outputs if set(users[y]) - set(group)]
        if len(inputs) == len(outputs) == 1:
            (x,), (y,) = inputs, outputs
            if x.shape == y.shape and x.dtype.is_floating_point and not varies(x.shape[-1]):
                yield x, y


def as_activation(graph: Graph, x: Value, y: Value) -> Emit | None:
    if any(step.op == "parameter" for step in ancestry([y], [x])):
        return None
    noise = random_normal("activation", Evaluator(LENGTH).shape_of(x))
    trials = [(scale * noise, Evaluator(LENGTH, {x: scale * noise})[y]) for scale in (1, 1000)]
    for kind, function in enumerate(ACTIVATIONS):
        if all(are_close(function(given), expected, TOLERANCE) for given, expected in trials):
            return partial(activation, graph, kind)
    return None


def activation(graph: Graph, kind: int, x: Value) -> Value:
    return graph.emit("runtime.activation", [x, None, kind], x.shape, x.dtype)


def as_norm(graph: Graph, x: Value, y: Value) -> Emit | None:
    steps = ancestry([y], [x])
    vectors = [step.outputs[0] for step in steps if step.op == "parameter"]
    if len(vectors) > 2 or any(vector.shape != x.shape[-1:] for vector in vectors):
        return None

    def is_norm(
        trial: Evaluator, weight: Value | None, bias: Value | None, offset: int, *settings: Any
    ) -> bool:
        gain = None if weight is None else trial[weight] + offset
        got = normalize(trial[x], gain, trial.find(bias), *settings)
        return are_close(got, trial[y], TOLERANCE)

    numbers = {n for step in steps for n in leaves(step.args) if isinstance(n, float)}
    noise = random_normal("norm", Evaluator(LENGTH).shape_of(x)) + 0.5
    for eps in sorted(number for number in numbers if 0 < number < 0.1):
        trials = [Evaluator(LENGTH, {x: scale * noise}) for scale in (eps**0.5, 1, 100)]
        for order, is_rms, offset in product(permutations(vectors), (True, False), (0, 1)):
            weight, bias = (*order, None, None)[:2]
            if all(is_norm(trial, weight, bias, offset, eps, is_rms) for trial in trials):
                return partial(norm, graph, weight, bias, offset, eps, is_rms)
    return None


def norm(
    graph: Graph,
    weight: Value | None,
    bias: Value | None,
    offset: int,
    eps: float,
    is_rms: bool,
    x: Value,
) -> Value:
    # A norm of each head goes before the transposition, so that it needs no copy.
    if x.step.op == "permute" and x.step.args[1][-1] == len(x.shape) - 1:
        source, order = x.step.args
        return graph.permute(norm(graph, weight, bias, offset, eps, is_rms, source), order)
    if weight is not None and offset:
        args = [graph.cast(weight, torch.float32), offset, 1]
        weight = graph.emit("add.Scalar", args, weight.shape, torch.float32)
    rows = graph.reshape(x, [numel(x.shape[:-1]), x.shape[-1]])
    args = [rows, None, weight, bias, eps, is_rms]
    return graph.reshape(
        graph.emit_all("runtime.norm", args, [(rows.shape, x.dtype)] * 2)[0], x.shape
    )


def map_kernels(graph: Graph) -> None:
    plans: dict[Step, tuple[Value, Emit]] = {}
    for x, y in functions_of(graph):
        if y.step not in plans and len(y.step.outputs) == 1:
            emit = as_activation(graph, x, y) or as_norm(graph, x, y)
            if emit is not None:
                plans[y.step] = x, emit

    def rule(step: Step) -> Value | None:
        if step not in plans:
            return None
        x, emit = plans[step]
        return graph.cast(emit(graph.replaced.get(x, x)), step.outputs[0].dtype)

    graph.rewrite(rule)


def fuse_neighbours(graph: Graph) -> None:
    """Moves gates into their activations, and residual connections into their norms."""
    users = graph.users()

    def are_alike(values: list[Value]) -> bool:
        return all(isinstance(x, Value) for x in values) and (
            len({(x.shape, x.dtype, x.kind) for x in values}) == 1
        )

    def gate(step: Step) -> Value | None:
        if step.op != "mul.Tensor" or not are_alike(step.args):
            return None
        for activated, multiplier in permutations(step.args):
            made = activated.step
            is_free = len(users[activated]) == 1 and made.unit == step.unit
            if made.op == "runtime.activation" and made.args[1] is None and is_free:
                args = [made.args[0], multiplier, made.args[2]]
                return graph.emit(made.op, args, activated.shape, activated.dtype)
        return None

    def residual(step: Step) -> None:
        x = step.args[0]
        if step.op != "runtime.norm" or users[x][:1] != [step]:
            return
        made = x.step
        is_sum = made.op == "add.Tensor" and made.args[2] == 1 and are_alike([x, *made.args[:2]])
        if is_sum and made.unit == step.unit:
            step.args[:2] = made.args[:2]
        # The kernel's backward pass then adds the gradient of the input's other uses.
        graph.replaced[x] = step.outputs[1]

    graph.rewrite(gate)
    users = graph.users()
    graph.rewrite(residual)


def join_linears(graph: Graph) -> None:
    """Makes one call of the linear layers that share an input, as the query, key and value do."""
    users = graph.users()
    joined: dict[Step, Value] = {}

    def rule(step: Step) -> Value | None:
        if step.op != "runtime.linear":
            return None
        if step not in joined:
            group = [
                other
                for other in users[inputs[step]]
                if other.op == step.op and other.unit == step.unit
            ]
            outputs = [other.outputs[0] for other in group]
            # Joined outputs are not dense, and attention may overwrite them.
            consumers = [user for output in outputs for user in users[output]]
            joins = (
                len(group) > 1
                and len(consumers) == len(outputs)
                and len(set(consumers)) == 1
                and consumers[0].op in ("runtime.attention", "runtime.activation")
                and consumers[0].unit == step.unit
            )
            if joins:
                group.sort(key=lambda other: consumers[0].inputs().index(other.outputs[0]))
            weights, biases = ([other.args[i][0] for other in group] for i in (1, 2))
            types = [(other.outputs[0].shape, other.outputs[0].dtype) for other in group]
            results = graph.emit_all(step.op, [step.args[0], weights, biases, joins], types)
            joined.update(zip(group, results, strict=True))
        return joined[step]

    inputs = {step: step.args[0] for step in graph.steps if step.op == "runtime.linear"}
    graph.rewrite(rule)

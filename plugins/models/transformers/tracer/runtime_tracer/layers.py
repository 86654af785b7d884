"""Maps embeddings, matmuls with parameters, dropout and the head onto the host's layers."""

import torch

from .evaluate import Evaluator
from .graph import COMPUTE, Graph, Head, Kind, N, Size, Step, Value, numel, varies

# Dropout on a tensor without one row per token treats its elements as rows of this width.
DROPOUT_WIDTH = 256


def rows_first(graph: Graph, x: Value) -> tuple[Value, list[int]]:
    """Returns x with its tokens along the first dimension, and the order that undoes this."""
    axis = x.shape.index(N)
    order = [axis, *(other for other in range(len(x.shape)) if other != axis)]
    return graph.permute(x, order), [order.index(other) for other in range(len(order))]


def has_row_per_token(shape: tuple[Size, ...]) -> bool:
    return [size for size in shape if varies(size)] == [N]


def linear_of(step: Step) -> tuple[Value, Value, Value | None, bool] | None:
    """Returns the input, the weight, the bias, and whether the weight is stored as [in, out]."""
    if step.op == "linear":
        x, matrix, bias, is_transposed = *step.args, False
    elif step.op == "addmm" and step.args[3:] == [1, 1]:
        bias, x, matrix, is_transposed = *step.args[:3], True
    elif step.op in ("matmul", "mm"):
        x, matrix, bias, is_transposed = *step.args, None, True
    else:
        return None
    if matrix.step.op == "permute":
        matrix, is_transposed = matrix.step.args[0], not is_transposed
    if not matrix.name or len(matrix.shape) != 2 or numel(x.shape[:-1]) != N:
        return None
    if bias is not None and (not bias.name or len(bias.shape) != 1):
        return None
    return x, matrix, bias, is_transposed


def map_layers(graph: Graph) -> set[str]:
    """Returns the matrices that the graph holds as the transpose of what is stored."""
    users = graph.users()
    transposed = set()

    def is_stored_as(matrix: Value, is_transposed: bool) -> bool:
        if not is_transposed:
            return True
        layers = [linear_of(user) for user in users[matrix]]
        return all(layer is not None and layer[1] is matrix and layer[3] for layer in layers)

    can_map = {
        step: is_stored_as(layer[1], layer[3]) for step in graph.steps if (layer := linear_of(step))
    }

    def rule(step: Step) -> Value | list[Value] | None:
        out = step.outputs[0]
        if can_map.get(step) and (layer := linear_of(step)):
            x, matrix, bias, is_transposed = layer
            if is_transposed and matrix.name not in transposed:
                transposed.add(matrix.name)
                matrix.shape = matrix.shape[::-1]
            rows = graph.cast(graph.reshape(x, [N, x.shape[-1]]), matrix.dtype)
            args = [rows, [matrix], [bias], False]
            y = graph.emit("runtime.linear", args, [N, out.shape[-1]], matrix.dtype)
        elif step.op == "embedding" and step.args[0].name and numel(step.args[1].shape) == N:
            table, ids, padding = step.args[:3]
            args = [graph.cast(graph.reshape(ids, [N]), torch.long), table, padding]
            y = graph.emit("runtime.embedding", args, [N, out.shape[-1]], table.dtype)
        elif step.op in ("dropout", "native_dropout"):
            x, probability, is_training = step.args
            is_on = probability > 0 and is_training is not False
            return [dropout(graph, x, probability) if is_on else x] * len(step.outputs)
        else:
            return None
        return graph.cast(graph.reshape(y, out.shape), out.dtype)

    graph.rewrite(rule)
    return transposed


def dropout(graph: Graph, x: Value, probability: float) -> Value:
    def drop(rows: Value) -> Value:
        return graph.emit("runtime.dropout", [rows, float(probability)], rows.shape, rows.dtype)

    count = numel(x.shape)
    if has_row_per_token(x.shape):
        moved, back = rows_first(graph, x)
        dropped = drop(graph.reshape(moved, [N, numel(moved.shape[1:])]))
        return graph.permute(graph.reshape(dropped, moved.shape), back)
    rows = (count + DROPOUT_WIDTH - 1) // DROPOUT_WIDTH
    args = [graph.reshape(x, [count]), [0, rows * DROPOUT_WIDTH - count], 0]
    padded = graph.emit("constant_pad_nd", args, [rows * DROPOUT_WIDTH], x.dtype)
    flat = graph.reshape(drop(graph.reshape(padded, [rows, DROPOUT_WIDTH])), padded.shape)
    return graph.reshape(graph.emit("slice.Tensor", [flat, 0, 0, count], [count], x.dtype), x.shape)


def map_head(graph: Graph) -> None:
    """Leaves the last linear layer to the fused loss, if only a scale and a softcap follow it."""
    graph.place = graph.result.step
    graph.result = graph.reshape(graph.result, [N, graph.result.shape[-1]])
    x, scale, softcap = graph.result, 1.0, 0.0
    while True:
        op, args = x.step.op, x.step.args
        if op in ("mul.Scalar", "div.Scalar") and isinstance(args[1], int | float) and args[1] > 0:
            scale *= args[1] if op == "mul.Scalar" else 1 / args[1]
        elif op == "tanh" and not softcap:
            softcap = scale
        elif op not in ("reshape", "to.dtype"):
            break
        x = args[0]
    if op == "runtime.linear" and x.shape == graph.result.shape and x.dtype == COMPUTE:
        rows, (weight,), (bias,), _ = args
        scale = round(scale, 14)
        if bias is None or scale == 1:
            graph.head, graph.result = Head(weight, bias, scale, softcap), rows
    graph.prune()


def limit_to_tables(graph: Graph) -> None:
    """Finds tables that are indexed by position, such as GPT-2's position embeddings."""
    for step in graph.steps:
        if step.op == "runtime.embedding":
            lookups = [(step.args[1], 0, step.args[0])]
        elif step.op == "embedding":
            lookups = [(step.args[0], 0, step.args[1])]
        elif step.op in ("index_select", "gather"):
            lookups = [(step.args[0], step.args[1], step.args[2])]
        elif step.op == "index.Tensor":
            lookups = [(step.args[0], axis, x) for axis, x in enumerate(step.args[1]) if x]
        else:
            continue
        for table, axis, index in lookups:
            if varies(table.shape[axis]) or index.kind not in (Kind.TABLE, Kind.IDS):
                continue
            # No model has a padding token with both of these ids.
            for token in (3, 4):
                short, long = (last_index(index, length, token) for length in (5, 6))
                if long == short + 1:
                    length = table.shape[axis] - (short - 4)
                    graph.limit_length(length, f"{step.module} has a table of that many positions")


def last_index(index: Value, length: int, token: int) -> int:
    evaluator = Evaluator(length)
    evaluator.ids += token
    return int(evaluator[index].max())

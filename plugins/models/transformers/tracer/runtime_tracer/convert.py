"""Converts an exported program into a graph without mutation, with one spelling for each view."""

import operator
from collections import Counter
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind

from .evaluate import operator_named
from .graph import DEFAULT, Graph, N, Refusal, Size, Step, Value, varies

OPERATORS = frozenset(Path(__file__).with_name("operators.txt").read_text().split())
PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "copy")
IDENTITIES = ("alias", "clone", "contiguous", "lift_fresh_copy")
CASTS = ("to", "_to_copy", "type_as")
RESHAPES = (
    *("view", "_unsafe_view", "view_as", "reshape", "reshape_as"),
    *("flatten", "unflatten", "squeeze", "unsqueeze"),
)
FILLS = {"empty": 0, "zeros": 0, "ones": 1, "full": None}
CHECKS = ("_assert", "sym_constrain_range")


def block_names(model: Any, used: set[str]) -> set[str]:
    """The blocks are the modules of the list that has the most parameters which the trace uses."""
    counts: Counter[str] = Counter()
    for name, module in model.named_modules():
        if isinstance(module, nn.ModuleList):
            parameters = module.named_parameters(name)
            counts[name] = sum(parameter.numel() for own, parameter in parameters if own in used)
    lists = [name for name, _ in counts.most_common(1)]
    return {f"{name}.{i}" for name in lists for i in range(len(model.get_submodule(name)))}


def size_of(size: Any) -> Size:
    if not isinstance(size, torch.SymInt):
        return size
    expression = size.node.expr
    if len(expression.free_symbols) > 1 or any(s.name[0] == "u" for s in expression.free_symbols):
        raise ValueError("has shapes that depend on the values of its tensors")
    if not expression.free_symbols:
        return int(expression)
    return expression.subs(next(iter(expression.free_symbols)), N)


class Converter:
    """`model` is the one in fp32, which has the buffers' exact values."""

    def __init__(self, model: Any) -> None:
        self.graph = Graph()
        self.model = model
        self.blocks: set[str] = set()
        self.stored = model.state_dict(keep_vars=True)
        self.graph.units.append("embeddings")
        self.last_block_step = 0

    def convert(self, program: Any) -> Graph:
        graph = self.graph
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        sources: dict[str, Value] = {}
        inputs = [
            self.source(spec, node.meta["val"], program, sources)
            for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
        ]
        used = {x.name for x, node in zip(inputs, placeholders, strict=True) if node.users}
        self.blocks = block_names(self.model, used)
        if program.graph_signature.buffers_to_mutate:
            name = next(iter(program.graph_signature.buffers_to_mutate.values()))
            raise Refusal(name.removeprefix("model."), "changes in the forward pass")
        graph.result = self.run(program.graph_module, inputs)[-1]
        for step in graph.steps[self.last_block_step :]:
            step.unit = len(graph.units)
        graph.units.append("head")
        graph.prune()
        return graph

    def source(self, spec: Any, example: Tensor, program: Any, known: dict[str, Value]) -> Value:
        if spec.kind == InputKind.USER_INPUT:
            return self.graph.reshape(self.graph.emit("ids", [], [N], torch.long), [1, N])
        name = spec.target.removeprefix("model.")
        if name in self.stored and example.is_floating_point():
            # A tied parameter goes by its first name.
            name = next(n for n, tensor in self.stored.items() if tensor is self.stored[name])
            if name not in known:
                known[name] = self.graph.emit("parameter", [name], example.shape, example.dtype)
            return known[name]
        try:
            data = reduce(getattr, name.split("."), self.model)
        except AttributeError:
            data = program.constants[spec.target]
        if name in self.stored:  # Only a graph that needs it is refused.
            return self.graph.emit("stored integers", [name], example.shape, example.dtype)
        if data.is_complex():
            return self.graph.emit("complex numbers", [name], example.shape, example.dtype)
        if data.dtype != torch.bool:
            data = data.float() if data.is_floating_point() else data.long()
        return self.graph.constant(data.detach(), example.dtype)

    def enter(self, node: Any) -> None:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        paths = [path.removeprefix("model").removeprefix(".") for path in paths]
        graph = self.graph
        block = next((path for path in paths if path in self.blocks), None)
        if block is not None and block != graph.units[-1]:
            graph.units.append(block)
        graph.place = Step("", [], paths[-1] if paths else "", len(graph.units) - 1)
        self.is_in_block = block is not None

    def run(self, module: Any, inputs: list[Any]) -> list[Any]:
        values: dict[Any, Any] = {}
        remaining = iter(inputs)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                break
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            else:
                self.enter(node)
                try:
                    values[node] = self.call(node.target, args, kwargs, node.meta.get("val"))
                except ValueError as error:
                    raise Refusal(self.graph.place.module, str(error)) from error
                if self.is_in_block:
                    self.last_block_step = len(self.graph.steps)
        return list(args[0]) if isinstance(args[0], tuple | list) else [args[0]]

    def call(self, target: Any, args: Any, kwargs: Any, example: Any) -> Any:
        name = target.__name__
        if name == "wrap_with_set_grad_enabled":
            results = self.run(args[1], args[2:])
            return [x if args[0] else self.detached(x) for x in results]
        if name == "wrap_with_autocast" and not args[2]:
            return self.run(args[4], args[5:])
        if name.startswith(CHECKS) or isinstance(example, torch.SymBool | bool):
            return None
        if isinstance(example, torch.SymInt | int):
            return size_of(example)
        examples = list(example) if isinstance(example, tuple | list) else [example]
        if not hasattr(target, "_schema") or not all(isinstance(x, Tensor) for x in examples):
            raise ValueError(f"uses {name}, which does not compute tensors")
        types = [([size_of(size) for size in x.shape], x.dtype) for x in examples]
        given = dict(zip((a.name for a in target._schema.arguments), args, strict=False)) | kwargs
        values = [
            DEFAULT if a.name in PLACEMENT else as_lists(given.get(a.name, a.default_value))
            for a in target._schema.arguments
        ]
        op = name.removesuffix(".default")
        outputs = self.respelled(op, values, types) or self.graph.emit_all(op, values, types)
        return outputs if isinstance(example, tuple | list) else outputs[0]

    def detached(self, x: Any) -> Any:
        if not isinstance(x, Value) or not x.has_parameters:
            return x
        return self.graph.emit("detach", [x], x.shape, x.dtype)

    def respelled(self, op: str, args: list[Any], types: list[Any]) -> list[Value] | None:
        graph, base, x, (shape, dtype) = self.graph, op.partition(".")[0], args[0], types[0]
        is_same = isinstance(x, Value) and x.shape == tuple(shape)
        if base in IDENTITIES or (is_same and base in ("slice", "narrow", "expand", "expand_as")):
            return [x]
        if base in ("detach", "detach_"):
            return [self.detached(x)]
        if base in CASTS:
            return [graph.cast(x, dtype)]
        if base in RESHAPES and op != "view.dtype":
            return [graph.reshape(x, shape)]
        if base in ("permute", "transpose", "t", "numpy_T", "mT", "movedim", "swapaxes"):
            # The operator itself shows the order, on a tensor whose sizes number its dimensions.
            numbered = torch.empty([2 + axis for axis in range(len(shape))], device="meta")
            return [
                graph.permute(x, [n - 2 for n in operator_named(op)(numbered, *args[1:]).shape])
            ]
        if base == "copy":  # It has no derivative.
            x = graph.cast(args[1], dtype)
        if base in ("expand", "expand_as", "copy"):
            x = graph.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
            sizes = [-1 if old == new else new for old, new in zip(x.shape, shape, strict=True)]
            return [graph.emit("expand", [x, sizes], shape, dtype)]
        if base in ("chunk", "split", "split_with_sizes", "tensor_split"):
            axis = args[2] % len(shape)
            sizes = [part[axis] for part, _ in types]
            return graph.emit_all("split_with_sizes", [x, sizes, axis], types)
        if base == "slice" and not varies(x.shape[args[1]]) and not any(map(varies, args[2:])):
            bounds = slice(*args[2:]).indices(x.shape[args[1]])
            return [graph.emit(op, [x, args[1] % len(shape), *bounds], shape, dtype)]
        if base in ("matmul", "bmm") and x.shape[-1] == 1 and len(args[1].shape) > 1:
            # RoPE's angles are such an outer product, and TF32 would round the positions.
            return [graph.emit("mul.Tensor", args, shape, dtype)] if len(x.shape) > 1 else None
        if op == "index_put" and len(args[1]) == 1 and not args[2].shape and not args[3]:
            mask, value = args[1][0], graph.cast(args[2], dtype)
            if mask.dtype == torch.bool:  # Unlike index_put, this does not wait for a GPU.
                mask = graph.reshape(mask, mask.shape + (1,) * (len(shape) - len(mask.shape)))
                return [graph.emit("where.self", [mask, value, x], shape, dtype)]
        fill = base.removeprefix("new_").removesuffix("_like")
        if fill in FILLS:
            number = args[2 if base == "new_full" else 1] if fill == "full" else FILLS[fill]
            if base.endswith("_like"):
                return [graph.emit("full_like", [x, number, dtype], shape, dtype)]
            return [graph.emit("full", [shape, number, dtype], shape, dtype)]
        return None


def as_lists(argument: Any) -> Any:
    return [as_lists(item) for item in argument] if isinstance(argument, tuple | list) else argument


def convert(program: Any, model: Any) -> Graph:
    return Converter(model).convert(program)


def check_operators(graph: Graph) -> None:
    """Refuses what the plugin would, and gives the operators that take a number their overload."""

    def rule(step: Step) -> Value | None:
        base, dot, overload = step.op.partition(".")
        if step.op in ("stored integers", "complex numbers"):
            raise Refusal(step.args[0], f"holds {step.op}, which graphs may not")
        if base in ("runtime", "traced_attention"):
            return None
        if base not in OPERATORS or (dot and dot + overload not in OPERATORS):
            raise Refusal(step.module, f"uses the operator {step.op}, which graphs may not hold")
        declared = operator_named(step.op)._schema.arguments
        for index, (argument, given) in enumerate(zip(declared, step.args, strict=False)):
            is_number = isinstance(given, int | float) or varies(given)
            if not is_number or not isinstance(argument.type, torch.TensorType):
                continue
            if index == 1 and base in ("add", "sub", "mul", "div"):
                step.op = step.op.replace("Tensor", "Scalar")
            else:
                dtype = torch.float32 if isinstance(given, float) else torch.long
                step.args[index] = graph.emit("scalar_tensor", [given, dtype], [], dtype)
        return None

    graph.rewrite(rule)

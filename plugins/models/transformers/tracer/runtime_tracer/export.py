"""Runs torch.export with a free number of tokens, and finds the lengths that the result covers."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from .graph import COMPUTE, N, Refusal

EXAMPLE_LENGTH, MAX_CHECKED_LENGTH, MAX_TRIED_LENGTH, LONGEST = 23, 64, 1024, 1 << 24
MIN_USEFUL_LENGTH = 512  # A trace that covers less is refused, unless the model does too.


@dataclass
class Export:
    program: Any
    limits: list[tuple[int, str]] = field(default_factory=list)  # lengths, with their reasons
    # The trace assumed that a sample has none of these lengths, so the check must try them.
    odd_lengths: set[int] = field(default_factory=set)


class Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        with Literals():
            return self.model(input_ids=ids, use_cache=False).logits


class NeverDrops(float):
    """Stands in for the random number with which LayerDrop decides whether to skip a layer."""

    def __lt__(self, probability: float) -> bool:
        if probability > 0:
            raise Refusal("", f"skips layers at random; set its layerdrop to 0, not {probability}")
        return False


class Literals(TorchFunctionMode):
    """Keeps a literal in fp32, where the type that stands for any compute type would round it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.rand and args == ([],):
            return NeverDrops()
        if func is torch.tensor and kwargs.get("dtype") is COMPUTE:
            return func(*args, **kwargs | {"dtype": torch.float32}).to(COMPUTE)
        return func(*args, **kwargs)


class Tracker:
    """Knows which module is running, and which one made each assumption about the length."""

    def __init__(self, context_length: int) -> None:
        self.useful_length = min(context_length, MIN_USEFUL_LENGTH)
        self.running = [""]
        self.length: Any = None
        self.guards: list[tuple[Any, str]] = []

    def note_guards(self) -> None:
        if isinstance(self.length, torch.SymInt):
            node: Any = self.length.node
            for guard in node.shape_env.guards[len(self.guards) :]:
                self.guards.append((guard.expr.subs(node._expr, N), self.running[-1]))
                self.check_is_useful(*self.guards[-1])

    def check_is_useful(self, guard: Any, module: str) -> None:
        lengths = range(self.useful_length - 8, self.useful_length - 5)
        if guard.free_symbols != {N} or any(holds(guard, length) for length in lengths):
            return
        if isinstance(guard, sympy.Eq):
            raise Refusal(module, "loops in Python over a sample's tokens, or over chunks of them")
        raise Refusal(module, f"takes another path unless {guard}, for n tokens")

    @contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        def enter(name: str, kwargs: dict[str, Any]) -> None:
            if self.length is None:
                self.length = kwargs["input_ids"].shape[1]
            self.note_guards()
            self.running.append(name)

        def leave(*_: Any) -> None:
            self.note_guards()
            self.running.pop()

        with ExitStack() as hooks:
            for name, module in model.named_modules():
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, __, kwargs, name=name: enter(name, kwargs), with_kwargs=True
                    )
                )
                hooks.enter_context(module.register_forward_hook(leave))
            yield


def set_training(model: Any) -> None:
    model.train()
    for module in model.modules():
        # In training, a multimodal wrapper may ask for inputs that text does not have.
        if isinstance(module, PreTrainedModel) and "text_config" in module.config.sub_configs:
            module.training = False


def context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    lengths = [getattr(config, name, None) for name in names]
    return next((length for length in lengths if length and length > 0), None)


def freeze_rotary(model: Any) -> list[tuple[int, str]]:
    """Some kinds of RoPE change their frequencies past a length, by a branch on tensor values."""
    limits = []
    for name, module in model.named_modules():
        kinds = getattr(module, "rope_type", None)
        if not hasattr(module, "original_max_seq_len") or not isinstance(kinds, str | dict):
            continue
        by_layer = kinds if isinstance(kinds, dict) else {None: kinds}
        for layer, kind in by_layer.items():
            if kind == "longrope":
                settings = module.config.rope_parameters
                length = settings.get(layer, settings)["original_max_position_embeddings"]
            elif "dynamic" in kind:
                length = module.original_max_seq_len
            else:
                continue
            limits.append((length, f"{name} changes its {kind} frequencies for longer samples"))
            by_layer[layer] = "default"
        module.rope_type = by_layer.get(None, by_layer)
    return limits


def is_polynomial(guard: Any) -> bool:
    return isinstance(guard, sympy.Rel) and bool((guard.lhs - guard.rhs).is_polynomial(N))


def holds(guard: Any, length: int) -> bool:
    return bool(guard.subs(N, length))


def first_long_failure(guard: Any) -> int | None:
    """Tries many lengths if the guard may be periodic, and otherwise bisects."""
    good = MAX_CHECKED_LENGTH if is_polynomial(guard) else MAX_TRIED_LENGTH
    failures = (n for n in range(MAX_CHECKED_LENGTH + 1, good + 1) if not holds(guard, n))
    if isinstance(guard, sympy.Ne) and good == MAX_CHECKED_LENGTH:
        failures = (int(n) for n in sympy.solve(guard.lhs - guard.rhs, N) if n > good)
    failure, bad = next(failures, None), LONGEST
    if failure is not None or holds(guard, bad):
        return failure
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(guard, middle) else (good, middle)
    return bad


def read_guards(guards: list[tuple[Any, str]], export: Export) -> None:
    """An assumption that fails for short samples is left to the check. Any other is a limit."""
    for guard, module in dict(reversed(guards)).items():
        if guard.free_symbols - {N}:
            continue  # It is about a size that depends on values, which is refused later.
        failures = [n for n in range(2, MAX_CHECKED_LENGTH + 1) if not holds(guard, n)]
        reason = f"{module or 'the model'} takes another path unless {guard}, for n tokens"
        is_bound = failures and failures == list(range(failures[0], MAX_CHECKED_LENGTH + 1))
        failure = failures[0] if is_bound else None
        if failures and not is_bound:
            export.odd_lengths.update((failures[0], failures[-1]))
        elif not failures:
            failure = first_long_failure(guard)
        if failure is not None:
            export.limits.append((failure - 1, reason))


def mutates(program: Any) -> bool:
    """Says whether the program has an in-place operator. Removing those costs another trace."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            if schema and schema.is_mutable and schema.name != "aten::detach_":
                return True
    return False


def first_line(error: BaseException) -> str:
    """A line that ends with a colon is continued by the next."""
    line = re.sub(r":\s*\n\s*", ": ", str(error).strip(), count=1).split("\n")[0]
    return f"{type(error).__name__}: {line[:200]}"


def export(model: Any, limits: list[tuple[int, str]]) -> Export:
    """Traces in training mode, so that the graph has the model's dropout."""
    set_training(model)
    tracker = Tracker(context_length(model) or LONGEST)
    try:
        with tracker.watching(model):
            program = torch.export.export(
                Logits(model),
                (torch.zeros(1, EXAMPLE_LENGTH, dtype=torch.long),),
                dynamic_shapes=({1: torch.export.Dim.AUTO},),
                strict=False,
            )
        if mutates(program):
            program = program.run_decompositions({})
    except Refusal:
        raise
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            reason = "branches or loops on the values of its tensors"
        elif "single memory location" in str(error):
            reason = "changes its own parameters in the forward pass"
        else:
            reason = f"cannot be traced ({first_line(error)})"
        raise Refusal(tracker.running[-1], reason) from error
    result = Export(program, list(limits))
    read_guards(tracker.guards, result)
    return result

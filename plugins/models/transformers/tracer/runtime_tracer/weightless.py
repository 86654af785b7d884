"""Builds a model whose matrices take no memory, and notes how it initializes its parameters."""

from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

MAX_INITIAL_VALUES = 1 << 21


@dataclass
class Init:
    kind: str  # "constant", "normal", "uniform", "values" or "unknown"
    scale: float = 0
    values: Tensor | None = None


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def init_from(values: Tensor) -> Init:
    if values.numel() > MAX_INITIAL_VALUES:
        return Init("unknown")
    values = values.detach().float().nan_to_num().clone()
    if values.numel() > 0 and values.min() == values.max():
        return Init("constant", float(values.min()))
    return Init("values", values=values)


class Recorder(TorchDispatchMode):
    """Notes what the model writes to its parameters, and skips the writes to matrices."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[int, Tensor] = {}
        self.inits: dict[int, Init] = {}

    def register(self, parameter: Tensor) -> None:
        if storage_of(parameter) in self.parameters:
            return
        if parameter.dim() >= 2:
            init = init_from(parameter) if parameter.numel() <= 4096 else Init("unknown")
            # The strides tell the matrix from its transpose.
            column = torch.zeros(len(parameter), dtype=parameter.dtype)
            parameter.data = column.as_strided(parameter.shape, [1] + [0] * (parameter.dim() - 1))
            self.inits[storage_of(parameter)] = init
        self.parameters[storage_of(parameter)] = parameter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func._schema.is_mutable or storage_of(args[0]) not in self.parameters:
            return func(*args, **kwargs or {})
        target, storage = args[0], storage_of(args[0])
        parameter = self.parameters[storage]
        # A write to a part is a padding row's zeros, which the embedding layer tells of.
        if target.numel() == parameter.numel():
            self.inits[storage] = self.init_after(func, args, self.inits.get(storage))
        if parameter.dim() >= 2:
            return target
        if self.inits.get(storage, Init("")).kind not in ("normal", "uniform"):
            self.inits.pop(storage, None)
        return func(*args, **kwargs or {})

    @staticmethod
    def init_after(func: Any, args: Any, before: Init | None) -> Init:
        defaults = [argument.default_value for argument in func._schema.arguments]
        name, target, rest = func._schema.name, args[0], [*args[1:], *defaults[len(args) :]]
        if name == "aten::normal_" and rest[0] == 0:
            return Init("normal", rest[1])
        if name == "aten::uniform_" and rest[0] == -rest[1]:
            return Init("uniform", rest[1])
        if name in ("aten::zero_", "aten::fill_"):
            return Init("constant", float(rest[0]) if rest else 0)
        if name == "aten::copy_":
            return init_from(rest[0].expand(target.shape))
        if name in ("aten::mul_", "aten::div_") and before and before.values is None:
            factor = float(rest[0]) ** (1 if name == "aten::mul_" else -1)
            return Init(before.kind, before.scale * factor)
        return Init("unknown")


def build(config: Any, dtype: torch.dtype, trusts_code: bool) -> tuple[Any, dict[str, Init]]:
    """Returns the model with eager attention, and the initializers by parameter."""
    recorder, register = Recorder(), nn.Module.register_parameter

    def register_weightless(module: nn.Module, name: str, parameter: Any) -> None:
        if parameter is not None:
            recorder.register(parameter)
        register(module, name, parameter)

    def as_normal(tensor: Tensor, mean: float, std: float, *_: Any, **__: Any) -> Tensor:
        return tensor.data.normal_(mean, std)

    torch.manual_seed(0)
    with (
        mock.patch.object(nn.Module, "register_parameter", register_weightless),
        mock.patch.object(nn.init, "_no_grad_trunc_normal_", as_normal),
        recorder,
    ):
        model = AutoModelForCausalLM.from_config(
            config,
            dtype=dtype,
            attn_implementation="eager",
            experts_implementation="eager",
            trust_remote_code=trusts_code,
        )
    tensors = model.state_dict()
    return model.eval(), {
        n: recorder.inits.get(storage_of(t)) or init_from(t) for n, t in tensors.items()
    }

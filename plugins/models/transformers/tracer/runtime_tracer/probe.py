"""Runs a model without its matrices.

A linear layer or an embedding records its input, and returns random numbers that depend only on
the layer and the token. Two runs can then be compared layer by layer, at any width and depth, and
rounding errors do not grow on the way.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .evaluate import random_normal
from .weightless import storage_of

Call = tuple[str, int]  # a matrix, and how often it has been used before


class Probe(TorchFunctionMode):
    """`scales` has the size of the random numbers for each token of all samples."""

    def __init__(self, matrices: Iterable[tuple[str, Tensor]], scales: Tensor) -> None:
        super().__init__()
        self.names = {storage_of(matrix): name for name, matrix in matrices}
        self.scales = scales
        self.outputs: dict[Call, Tensor] = {}
        self.inputs: dict[Call, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self.start(torch.arange(len(scales)))

    def start(self, tokens: Tensor) -> None:
        """Begins a forward pass whose rows are these tokens."""
        self.tokens = tokens
        self.uses: Counter[str] = Counter()

    def record(self, call: Call, rows: Tensor) -> None:
        count = len(self.tokens)
        self.inputs[call].append((self.tokens, rows.reshape(count, -1 if count else 0).clone()))

    def recorded(self, call: Call) -> Tensor:
        """Returns a layer's input for all tokens, in order."""
        tokens, rows = (torch.cat(parts) for parts in zip(*self.inputs[call], strict=True))
        return rows[tokens.argsort()]

    def layer(self, x: Tensor, matrix: Tensor, shape: tuple[int, ...], side: int) -> Tensor:
        name = self.names[storage_of(matrix)]
        call = (name, self.uses[name])
        self.uses[name] += 1
        if torch.Size(shape[:-1]).numel() != len(self.tokens):
            return torch.zeros(shape)  # The graph has no such layer, or it would have real values.
        self.record(call, x)
        if call not in self.outputs:
            values = random_normal((call, side), (len(self.scales), shape[-1]))
            self.outputs[call] = (values * self.scales[:, None]).requires_grad_()
        return self.outputs[call][self.tokens].view(shape)

    def multiply(self, x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        y = self.layer(x, matrix, (*x.shape[:-1], matrix.shape[1]), matrix.stride(0))
        return y if bias is None else y + bias

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def is_matrix(index: int) -> bool:
            given = args[index] if index < len(args) else None
            return (
                isinstance(given, Tensor) and given.dim() == 2 and storage_of(given) in self.names
            )

        kwargs = kwargs or {}
        if func in (functional.dropout, torch.dropout):
            return args[0]
        if func is functional.embedding and is_matrix(1):
            return self.layer(args[0], args[1], (*args[0].shape, args[1].shape[1]), 1)
        if func is functional.linear and is_matrix(1):
            return self.multiply(args[0], args[1].T, args[2] if args[2:] else kwargs.get("bias"))
        if func is torch.addmm and is_matrix(2) and not kwargs:
            return self.multiply(args[1], args[2], args[0])
        if getattr(func, "__name__", "") in ("matmul", "__matmul__") and is_matrix(1):
            return self.multiply(args[0], args[1])
        return func(*args, **kwargs)

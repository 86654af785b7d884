"""Defines what the benchmarks need to know about a model. Each module here describes one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch

Sample = dict[str, torch.Tensor]
IGNORED = -100
TRAINING_PASSES = 3  # forward, then the gradients of the inputs and of the weights


@dataclass(frozen=True)
class Peer:
    """A model from transformers or diffusers, not yet sharded."""

    roots: list[torch.nn.Module]
    blocks: list[torch.nn.Module]
    loss: Callable[[Sample], torch.Tensor]  # of a collated batch

    def trainable(self) -> list[torch.nn.Parameter]:
        return [p for root in self.roots for p in root.parameters() if p.requires_grad]


class Model(ABC):
    # Only `peer` imports the library, so everything else works without it.
    library: ClassVar[str] = "transformers"

    @abstractmethod
    def options(self) -> dict[str, object]:
        """Returns the runtime's [model] table."""

    @abstractmethod
    def samples(self, count: int) -> list[Sample]:
        """Returns samples for the `tensors` dataset, from torch's global random generator."""

    @abstractmethod
    def tokens(self, sample: Sample) -> int:
        """Returns the number of rows that pass through the main blocks."""

    @abstractmethod
    def flops(self, sample: Sample) -> int:
        """Returns the sample's matmul FLOPs, forward and backward."""

    @abstractmethod
    def peer(self, compute_type: torch.dtype) -> Peer:
        """Builds the model on the default device, with trainable weights in fp32."""

    def collate(self, samples: list[Sample]) -> Sample:
        return {field: torch.stack([s[field] for s in samples]) for field in samples[0]}

"""Describes a Llama that the runtime traces, compared with transformers and with `vlm`."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from . import TRAINING_PASSES, Model, Peer, Sample
from .llama import Stack


def random_texts(vocabulary: int, count: int, length: int) -> list[Sample]:
    texts = torch.randint(vocabulary, (count, length))
    return [{"input_ids": ids.clone(), "labels": ids.clone()} for ids in texts]


def causal_lm_peer(model: torch.nn.Module) -> Peer:
    def loss(batch: Sample) -> torch.Tensor:
        value: torch.Tensor = model(**batch).loss
        return value

    return Peer([model], list(model.get_submodule("model.layers").children()), loss)


@dataclass(frozen=True)
class Llama(Model):
    """All tokens count in the loss."""

    decoder: Stack
    vocabulary: int
    length: int
    is_traced: bool = True

    def config(self) -> dict[str, object]:
        sizes = {"vocab_size": self.vocabulary, "max_position_embeddings": self.length}
        return sizes | self.decoder.config()

    def options(self) -> dict[str, object]:
        if not self.is_traced:
            return {"plugin": "vlm", "model_type": "llama", **self.config()}
        return {
            "plugin": "transformers",
            "config": str(Path(__file__).with_name("llama_config")),
            "config_overrides": f"'{json.dumps(self.config())}'",
        }

    def samples(self, count: int) -> list[Sample]:
        return random_texts(self.vocabulary, count, self.length)

    def tokens(self, sample: Sample) -> int:
        return self.length

    def flops(self, sample: Sample) -> int:
        head = 2 * (self.length - 1) * self.decoder.width * self.vocabulary
        return TRAINING_PASSES * (self.decoder.forward_flops(self.length, causal=True) + head)

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import LlamaConfig, LlamaForCausalLM

        return causal_lm_peer(LlamaForCausalLM(LlamaConfig(**self.config(), use_cache=False)))

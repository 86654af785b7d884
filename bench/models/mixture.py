"""Describes a Qwen3-MoE, compared with transformers."""

from dataclasses import dataclass, replace

import torch

from . import TRAINING_PASSES, Model, Peer, Sample
from .language_model import causal_lm_peer, random_texts
from .llama import Stack


@dataclass(frozen=True)
class Qwen3Moe(Model):
    """The decoder's `mlp_width` is that of one expert. There is no balancing loss."""

    decoder: Stack
    experts: int
    choices: int
    vocabulary: int
    length: int

    def config(self) -> dict[str, object]:
        return self.decoder.config() | {
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.length,
            "num_experts": self.experts,
            "num_experts_per_tok": self.choices,
            "moe_intermediate_size": self.decoder.mlp_width,
        }

    def options(self) -> dict[str, object]:
        family = {"plugin": "vlm", "model_type": "qwen3_moe", "norm_topk_prob": True}
        return family | self.config()

    def samples(self, count: int) -> list[Sample]:
        return random_texts(self.vocabulary, count, self.length)

    def tokens(self, sample: Sample) -> int:
        return self.length

    def flops(self, sample: Sample) -> int:
        active = replace(self.decoder, mlp_width=self.choices * self.decoder.mlp_width)
        routers = 2 * self.length * active.layers * active.width * self.experts
        head = 2 * (self.length - 1) * active.width * self.vocabulary
        return TRAINING_PASSES * (active.forward_flops(self.length, causal=True) + routers + head)

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import AutoModelForCausalLM, Qwen3MoeConfig

        config = Qwen3MoeConfig(**self.config(), norm_topk_prob=True, use_cache=False)
        return causal_lm_peer(AutoModelForCausalLM.from_config(config))

"""Describes LlamaGen's image GPT without dropout, compared with a LlamaForCausalLM of its size."""

from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy

from . import TRAINING_PASSES, Model, Peer, Sample
from .llama import Stack

PRESETS = {"GPT-B": Stack(12, 768, 12, 12, 2048), "GPT-XL": Stack(36, 1280, 20, 20, 3584)}
VOCABULARY, CLASSES = 16384, 1000
DROPOUTS = ["token_dropout_p", "resid_dropout_p", "ffn_dropout_p", "class_dropout_prob"]


@dataclass(frozen=True)
class GptC2i(Model):
    preset: str
    codes: int

    def options(self) -> dict[str, object]:
        sizes = {"preset": self.preset, "block_size": self.codes}
        return {"plugin": "gpt_c2i", **sizes, **dict.fromkeys(DROPOUTS, 0)}

    def samples(self, count: int) -> list[Sample]:
        return [
            {"codes": torch.randint(VOCABULARY, [self.codes]), "label": torch.randint(CLASSES, [1])}
            for _ in range(count)
        ]

    def tokens(self, sample: Sample) -> int:
        return self.codes

    def flops(self, sample: Sample) -> int:
        stack = PRESETS[self.preset]
        head = 2 * self.codes * stack.width * VOCABULARY
        return TRAINING_PASSES * (stack.forward_flops(self.codes, causal=True) + head)

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import LlamaConfig, LlamaForCausalLM

        stack = PRESETS[self.preset]
        config = LlamaConfig(**stack.config(), vocab_size=VOCABULARY, use_cache=False)
        model = LlamaForCausalLM(config)
        # A class is one more token, which is read but never predicted.
        table = torch.nn.Embedding(VOCABULARY + CLASSES, stack.width)
        torch.nn.init.normal_(table.weight, std=config.initializer_range)
        model.set_input_embeddings(table)

        def loss(batch: Sample) -> torch.Tensor:
            ids = torch.cat([VOCABULARY + batch["label"], batch["codes"][:, :-1]], 1)
            logits = model(input_ids=ids).logits
            return cross_entropy(logits.flatten(0, 1).float(), batch["codes"].flatten())

        return Peer([model], list(model.model.layers), loss)

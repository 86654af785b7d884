"""Describes ESM-2, which is compared with transformers' EsmForMaskedLM."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from . import IGNORED, TRAINING_PASSES, Model, Peer, Sample

PRESETS = {  # layers, width, heads
    "tiny": (6, 16, 2),
    "small": (4, 128, 4),
    "8M": (6, 320, 20),
    "150M": (30, 640, 20),
    "650M": (33, 1280, 20),
}
RESIDUES = "LAGVSERTIDPKQNFYMHWCXBUZO"
CLS, PAD, EOS, UNK, FIRST_RESIDUE, MASK, VOCABULARY = 0, 1, 2, 3, 4, 32, 33
END_TOKENS = 2


def masked(residues: torch.Tensor) -> Sample:
    chosen = torch.rand(len(residues)) < 0.15
    hidden = chosen & (torch.rand(len(residues)) < 0.8)
    ignored = torch.tensor([IGNORED])
    ids = residues.masked_fill(hidden, MASK)
    return {
        "input_ids": torch.cat([torch.tensor([CLS]), ids, torch.tensor([EOS])]),
        "labels": torch.cat([ignored, residues.masked_fill(~chosen, IGNORED), ignored]),
    }


def read_proteins(path: Path, count: int) -> list[torch.Tensor]:
    from pyarrow import parquet

    ids = {letter: FIRST_RESIDUE + i for i, letter in enumerate(RESIDUES)}
    sequences = parquet.read_table(path)["sequence"].to_pylist()
    texts = (sequences[i % len(sequences)] for i in range(count))
    return [torch.tensor([ids.get(letter, UNK) for letter in text]) for text in texts]


@dataclass(frozen=True)
class Esm2(Model):
    preset: str
    max_length: int = 1024
    proteins: Path | None = None  # random full-length samples if absent

    def config(self) -> dict[str, int]:
        layers, width, heads = PRESETS[self.preset]
        sizes = {"hidden_size": width, "intermediate_size": 4 * width}
        return {"num_hidden_layers": layers, "num_attention_heads": heads, **sizes}

    def options(self) -> dict[str, object]:
        return {"plugin": "esm2", **self.config()}

    def samples(self, count: int) -> list[Sample]:
        longest = self.max_length - END_TOKENS
        if self.proteins is None:
            return [masked(row) for row in torch.randint(FIRST_RESIDUE, 24, (count, longest))]
        return [masked(protein[:longest]) for protein in read_proteins(self.proteins, count)]

    def tokens(self, sample: Sample) -> int:
        return len(sample["input_ids"])

    def flops(self, sample: Sample) -> int:
        (layers, width, _), length = PRESETS[self.preset], self.tokens(sample)
        block = 24 * width * width + 4 * length * width
        head = 2 * width * (width + VOCABULARY)
        return TRAINING_PASSES * length * (layers * block + head)

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import EsmConfig, EsmForMaskedLM

        config = EsmConfig(
            **self.config(),
            vocab_size=VOCABULARY,
            position_embedding_type="rotary",
            token_dropout=True,
            mask_token_id=MASK,
            pad_token_id=PAD,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            layer_norm_eps=1e-5,
        )
        model = EsmForMaskedLM(config)
        return Peer([model], list(model.esm.encoder.layer), lambda batch: model(**batch).loss)

    def collate(self, samples: list[Sample]) -> Sample:
        """Pads to the longest of this rank's samples, and gives a mask only if there is padding."""
        ids = pad_sequence([s["input_ids"] for s in samples], True, PAD)
        labels = pad_sequence([s["labels"] for s in samples], True, IGNORED)
        mask = {"attention_mask": ids != PAD} if (ids == PAD).any() else {}
        return {"input_ids": ids, "labels": labels, **mask}

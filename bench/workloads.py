"""What the benchmarks train on. The product and its peers get the same samples in the same order."""

from dataclasses import dataclass
from pathlib import Path

import torch
from pyarrow import parquet
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
PRESETS = {"8M": (6, 320), "150M": (30, 640), "650M": (33, 1280)}  # layers, width
RESIDUES = "LAGVSERTIDPKQNFYMHWCXBUZO"
CLS, PAD, EOS, UNK, FIRST_RESIDUE, MASK = 0, 1, 2, 3, 4, 32
END_TOKENS = 2

Sample = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Workload:
    name: str
    batch_samples: int
    max_length: int
    warmup_steps: int
    timed_steps: int
    proteins: Path | None = None  # random full-length samples if absent
    preset: str = "8M"
    device: str = "cpu"

    @property
    def ranks(self) -> int:
        return 2 if self.device == "cpu" else 1

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps


def masked(residues: torch.Tensor, generator: torch.Generator) -> Sample:
    chosen = torch.rand(len(residues), generator=generator) < 0.15
    hidden = chosen & (torch.rand(len(residues), generator=generator) < 0.8)
    ignored = torch.tensor([-100])
    ids = residues.masked_fill(hidden, MASK)
    return {
        "input_ids": torch.cat([torch.tensor([CLS]), ids, torch.tensor([EOS])]),
        "labels": torch.cat([ignored, residues.masked_fill(~chosen, -100), ignored]),
    }


def write_samples(workload: Workload, path: Path) -> None:
    """Writes every step's samples in the format of the `tensors` dataset."""
    generator = torch.Generator().manual_seed(0)
    count, longest = workload.steps * workload.batch_samples, workload.max_length - END_TOKENS
    if workload.proteins is None:
        shape = (count, longest)
        proteins = list(torch.randint(FIRST_RESIDUE, 24, shape, generator=generator))
    else:
        ids = {letter: FIRST_RESIDUE + i for i, letter in enumerate(RESIDUES)}
        sequences = parquet.read_table(workload.proteins)["sequence"].to_pylist()[:count]
        proteins = [torch.tensor([ids.get(c, UNK) for c in text[:longest]]) for text in sequences]
    save_file(
        {
            f"{i:06}.{field}": tensor
            for i, protein in enumerate(proteins)
            for field, tensor in masked(protein, generator).items()
        },
        path,
    )


def read_samples(path: Path) -> list[Sample]:
    tensors = load_file(path)
    fields = ("input_ids", "labels")
    return [{f: tensors[f"{i:06}.{f}"] for f in fields} for i in range(len(tensors) // len(fields))]

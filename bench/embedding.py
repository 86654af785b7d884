"""Compares `runtime predict` with transformers, on the embeddings of real proteins."""

import gzip
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from models.esm2 import CLS, EOS, FIRST_RESIDUE, PAD, RESIDUES, Esm2
from report import print_table
from sides import PROGRAM, RUNTIME
from torch.nn.utils.rnn import pad_sequence
from workloads import RANKS, ROOT

EMBEDDING = "esm2-predict"
SIZES = {"cpu": ("8M", 256), "cuda": ("650M", 2000)}  # the model, and the number of proteins
MAX_RESIDUES, PEER_BATCH = 1022, 16
IN_ORDER, SORTED = "transformers, input order", "transformers, sorted by length"


def real_proteins(count: int) -> list[str]:
    records = gzip.decompress((ROOT / "data/uniprot-2k.fasta.gz").read_bytes()).decode().split(">")
    return ["".join(record.splitlines()[1:])[:MAX_RESIDUES] for record in records[1 : count + 1]]


def embed_with_runtime(folder: Path, device: str) -> np.ndarray:
    command = [PROGRAM, "predict", str(ROOT / "configs/proteins/embed.toml"), "--out=out"]
    command += ["model.from=model", "predict.path=proteins.fasta", f"run.device={device}"]
    subprocess.run(
        [*command, f"--nproc={RANKS[device]}"], cwd=folder, check=True, capture_output=True
    )
    embeddings: np.ndarray = np.load(folder / "out/embeddings.npy")
    return embeddings


@torch.inference_mode()
def embed_with_peer(encoder: Any, proteins: list[str], order: list[int]) -> np.ndarray:
    numbers = {letter: FIRST_RESIDUE + i for i, letter in enumerate(RESIDUES)}
    embeddings = torch.empty(len(proteins), encoder.config.hidden_size)
    for first in range(0, len(order), PEER_BATCH):
        batch = order[first : first + PEER_BATCH]
        rows = [
            torch.tensor([CLS, *(numbers[letter] for letter in proteins[i]), EOS]) for i in batch
        ]
        ids = pad_sequence(rows, True, PAD).to(encoder.device)
        states = encoder(input_ids=ids, attention_mask=ids != PAD).last_hidden_state.float()
        is_residue = (ids >= FIRST_RESIDUE)[..., None]
        embeddings[batch] = ((states * is_residue).sum(1) / is_residue.sum(1)).cpu()
    return embeddings.numpy()


def compare_embedding(device: str, rounds: int, folder: Path) -> None:
    """The runtime's time is that of the whole command. The peer's model is already loaded."""
    if rounds == 0:
        return
    preset, count = SIZES[device]
    proteins = real_proteins(count)
    (folder / "proteins.fasta").write_text("".join(f">{i}\n{p}\n" for i, p in enumerate(proteins)))
    torch.manual_seed(0)
    torch.set_num_threads(RANKS["cpu"])
    model: Any = Esm2(preset).peer(torch.float32).roots[0]
    model.save_pretrained(folder / "model")
    encoder = model.esm.to(device, torch.bfloat16 if device == "cuda" else torch.float32).eval()
    in_order = list(range(count))
    by_length = sorted(in_order, key=lambda i: len(proteins[i]))
    embed_with_peer(encoder, proteins, by_length[:PEER_BATCH])
    sides = {
        RUNTIME: lambda: embed_with_runtime(folder, device),
        IN_ORDER: lambda: embed_with_peer(encoder, proteins, in_order),
        SORTED: lambda: embed_with_peer(encoder, proteins, by_length),
    }
    times: dict[str, list[float]] = {side: [] for side in sides}
    results = {}
    for _ in range(rounds):
        for side, embed in sides.items():
            started = time.perf_counter()
            results[side] = embed()
            times[side].append(time.perf_counter() - started)
    error = np.linalg.norm(results[RUNTIME] - results[IN_ORDER]) / np.linalg.norm(results[IN_ORDER])
    assert error < (1e-4 if device == "cpu" else 3e-2), f"the embeddings differ by {error}"

    residues = sum(map(len, proteins))
    seconds = {side: median(values) for side, values in times.items()}
    columns = {
        "s": {side: f"{s:.3g}" for side, s in seconds.items()},
        "residues/s": {side: f"{residues / s:.0f}" for side, s in seconds.items()},
        "runtime's speed over it": {
            side: f"{seconds[side] / seconds[RUNTIME]:.2f}" for side in (IN_ORDER, SORTED)
        },
    }
    title = f"{EMBEDDING}: ESM-2 {preset} embeds {count} proteins with {residues} residues"
    print_table(title, columns, {side: side for side in sides})

"""Counts what one ESM-2 layer moves and launches on a simulated GPU. These are not timings."""

import json
import os
import re
import subprocess
from argparse import Namespace
from collections import Counter
from pathlib import Path

from report import print_table
from sides import BUILD, DEADLINE_SECONDS, SideFailed
from workloads import EXPERIMENT

SAMPLES, LENGTH, WIDTH, HEAD_SIZE = 64, 128, 128, 64
ACTIVATION_BYTES = SAMPLES * LENGTH * WIDTH * 2
NOT_COUNTED = re.compile(r"mm|attention|UpdateAll|SquaresByChunk")  # The last two update weights.
CASTS = re.compile(r"CastToFp8|MaximaIfNeeded|linalg_vector_norm|amax")
# The inputs of a layer's four calls of `linear` have 7 widths, and its outputs' gradients 9.
FP8_ELEMENTS = (7 + 9) * SAMPLES * LENGTH * WIDTH + 12 * WIDTH * WIDTH


def steady_step(layers: int, settings: list[str], folder: Path) -> Counter[str]:
    """Returns the counts of a run's second step. Those by name get the key `KIND NAME`."""
    run = folder / "-".join([str(layers), *settings])
    command = [str(BUILD / "bin/runtime-sim"), "run", str(EXPERIMENT), f"run.dir={run}"]
    command += ["run.device=cuda", "model.plugin=esm2", f"model.num_hidden_layers={layers}"]
    command += [f"model.hidden_size={WIDTH}", f"model.intermediate_size={4 * WIDTH}"]
    command += [f"model.num_attention_heads={WIDTH // HEAD_SIZE}"]
    command += ["data.plugin=synthetic", "train.steps=2"]
    command += [f"data.shape.length={LENGTH}", f"train.batch_samples={SAMPLES}", *settings]
    environment = os.environ | {"RUNTIME_SIM_COUNTS": str(run / "counts")}
    ended = subprocess.run(
        command,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
        timeout=DEADLINE_SECONDS,
    )
    if ended.returncode != 0:
        raise SideFailed(f"status {ended.returncode}\n{ended.stderr[-3000:]}")
    step = json.loads((run / "counts/gpu-0.jsonl").read_text().splitlines()[-1])
    by_name = {f"bytes {name}": count for name, count in step.pop("bytes_by_name").items()}
    return Counter({key: n for key, n in step.items() if isinstance(n, int)} | by_name)


def one_layer(settings: list[str], folder: Path) -> Counter[str]:
    counts = steady_step(3, settings, folder)
    counts.subtract(steady_step(2, settings, folder))
    return counts


def bytes_by_name(counts: Counter[str]) -> dict[str, int]:
    return {key.split(" ", 1)[1]: n for key, n in counts.most_common() if key.startswith("bytes ")}


def measure(_: Namespace, folder: Path) -> None:
    layer = one_layer([], folder)
    traffic = {
        name: size / ACTIVATION_BYTES
        for name, size in bytes_by_name(layer).items()
        if not NOT_COUNTED.search(name)
    }
    cells = {f"`{name}`": f"{size:.1f}" for name, size in traffic.items() if size >= 0.05}
    cells["all outside matmuls and attention"] = f"{sum(traffic.values()):.1f}"
    title = "counts: traffic of one ESM-2 layer, in activations of [tokens, width]"
    print_table(title, {"traffic": cells}, {name: name for name in cells})

    cells = {key: str(layer[key]) for key in ("launches", "copies_to_device", "waits")}
    for recipe in ("delayed", "current", "block"):
        casts = bytes_by_name(one_layer(["--strategy=none", f"precision.fp8={recipe}"], folder))
        moved = sum(size for name, size in casts.items() if CASTS.search(name))
        cells[f"bytes per FP8 element, `{recipe}`"] = f"{moved / FP8_ELEMENTS:.2f}"
    print_table("counts: one ESM-2 layer", {"count": cells}, {name: name for name in cells})

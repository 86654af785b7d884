"""Measures the start, the memory, the disk and the wait for data, from Parquet shards in S3."""

import os
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from models.esm2 import RESIDUES, Esm2
from report import print_table
from sides import RUNTIME, Run, run_once
from workloads import ROOT, Workload, workloads

sys.path.append(str(ROOT / "tools"))
from s3_server import BUCKET, S3Server

SHARD_PROTEINS, GROUP_PROTEINS, PROTEIN_RESIDUES = 360_000, 20_000, 350  # 128 MB in a shard
SIZES = {"1 GB": 8, "10 GB": 80}
CACHE_GIB = 0.25
# This model is so small, and its proteins are cut so short, that it drains the shards quickly.
DRAINING = Workload("draining", "cpu", Esm2("tiny", 8), 2048, 0, 600, "fsdp")


def upload_shards(server: S3Server) -> None:
    """The smaller set is the first few shards of the larger."""
    letters, random = np.frombuffer(RESIDUES[:20].encode(), np.uint8), np.random.default_rng(0)
    offsets = pa.py_buffer(np.arange(SHARD_PROTEINS + 1, dtype=np.int32) * PROTEIN_RESIDUES)
    for shard in range(max(SIZES.values())):
        residues = letters[random.integers(20, size=SHARD_PROTEINS * PROTEIN_RESIDUES, dtype="u1")]
        proteins = pa.StringArray.from_buffers(SHARD_PROTEINS, offsets, pa.py_buffer(residues))
        pq.write_table(
            pa.table({"sequence": proteins}),
            f"{BUCKET}/set/{shard:02}.parquet",
            filesystem=server.files,
            row_group_size=GROUP_PROTEINS,
        )


def stream(workload: Workload, shards: int, folder: Path) -> tuple[Run, int]:
    """Starts with an empty cache, and also returns the most bytes that it has held."""
    cache, most = folder / f"cache-{len(list(folder.iterdir()))}", 0

    def watch(_: int) -> None:
        nonlocal most
        with suppress(FileNotFoundError):
            most = max(most, sum(path.stat().st_size for path in cache.glob("blocks/*")))

    settings = [f"data.path=s3://{BUCKET}/set/{{00..{shards - 1:02}}}.parquet", "data.shuffle=true"]
    settings += [f"remote.cache_dir={cache}", f"remote.cache_gib={CACHE_GIB}"]
    workload = replace(workload, dataset="proteins", settings=(*workload.settings, *settings))
    return run_once(RUNTIME, workload, folder, folder, watch=watch), most


def measure(arguments: Namespace, folder: Path) -> None:
    usual = replace(workloads("cpu")["esm2"], warmup_steps=3, timed_steps=10)
    draining = replace(DRAINING, settings=("data.max_length=8",))
    cases = {size: (usual, shards) for size, shards in SIZES.items()}
    with S3Server(folder / "server") as server:
        os.environ.update(server.environment)
        upload_shards(server)
        runs: dict[str, list[tuple[Run, int]]] = {name: [] for name in cases}
        for _ in range(arguments.rounds):
            for name, (workload, shards) in cases.items():
                runs[name].append(stream(workload, shards, folder))
        runs["10 GB, drained"] = [stream(draining, SIZES["10 GB"], folder)]

    columns: dict[str, dict[str, str]] = {}
    for name, rounds in runs.items():
        steps = [step for run, _ in rounds for step in run.steps]
        waiting = sum(s["data_seconds"] for s in steps) / sum(s["step_seconds"] for s in steps)
        figures = {
            "s to the first step's end": f"{median(r.first_step_seconds for r, _ in rounds):.2f}",
            "s a step": f"{median(step['step_seconds'] for step in steps):.2f}",
            "waiting": f"{waiting:.3%}",
            "MiB of memory": f"{max(step['peak_memory_bytes'] for step in steps) / 2**20:.0f}",
            "MiB of cache": f"{max(most for _, most in rounds) / 2**20:.0f}",
        }
        for heading, figure in figures.items():
            columns.setdefault(heading, {})[name] = figure
    title = f"streaming: ESM-2 on 2 ranks, from Parquet in S3, with a cache of {CACHE_GIB} GiB"
    print_table(title, columns, {name: name for name in runs})

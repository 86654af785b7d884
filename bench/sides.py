"""Starts the product or a peer on a workload, and collects what it logged."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from models import Model
from workloads import ROOT, Workload

PRODUCT, STOCK, TUNED = "runtime", "stock", "tuned"
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(ROOT / "build/bin/runtime"))
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}
DEADLINE_SECONDS = 1800


@dataclass(frozen=True)
class Run:
    steps: list[dict[str, float]]  # after the warm-up
    first_step_seconds: float
    trainable: int


class SideFailed(Exception):
    """Holds the end of its output."""


def product_command(model: Model, device: str, folder: Path) -> list[str]:
    """Still without data, a batch and a length."""
    command = [PROGRAM, "run", str(ROOT / "bench/experiment.toml")]
    command += [f"run.dir={folder}", f"run.device={device}"] + ["run.threads=1"] * (device == "cpu")
    for key, value in model.options().items():
        command.append(f"model.{key}={value if isinstance(value, str) else json.dumps(value)}")
    return command


def commands(side: str, workload: Workload, samples: Path, folder: Path) -> list[list[str]]:
    if side == PRODUCT:
        product = product_command(workload.model, workload.device, folder)
        product += ["data.plugin=tensors", f"data.path={samples}", f"train.steps={workload.steps}"]
        product += [f"train.batch_samples={workload.batch_samples}", f"--nproc={workload.ranks}"]
        return [product]
    peer = [sys.executable, str(ROOT / "bench/peer.py"), workload.name, str(samples), str(folder)]
    peer += [f"--device={workload.device}"] + ["--compile"] * (side == TUNED)
    return [[*peer, f"--rank={rank}"] for rank in range(workload.ranks)]


def run_once(side: str, workload: Workload, samples: Path) -> Run:
    folder = Path(tempfile.mkdtemp(prefix=f"{workload.name}-{side}-", dir=samples.parent))
    metrics, log = folder / "metrics.jsonl", folder / "output.txt"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment |= {"OMP_NUM_THREADS": "1"} if workload.device == "cpu" else {}
    environment |= KEEP_MEMORY if side == TUNED else {}
    started, first_step_seconds = time.perf_counter(), None
    with log.open("w") as output:
        processes = [
            subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            for command in commands(side, workload, samples, folder)
        ]
    try:
        while (statuses := {process.poll() for process in processes}) != {0}:
            elapsed = time.perf_counter() - started
            if statuses - {0, None} or elapsed > DEADLINE_SECONDS:
                ending = log.read_text()[-3000:]
                raise SideFailed(f"statuses {statuses} after {elapsed:.0f} s\n{ending}")
            if first_step_seconds is None and metrics.exists() and metrics.stat().st_size > 0:
                first_step_seconds = elapsed
            time.sleep(0.02 if first_step_seconds is None else 0.5)
    finally:
        for process in processes:
            process.kill()
            process.wait()  # the next side needs its memory
    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    trainable = re.findall(r"([\d,]+) trainable", log.read_text())[0]
    return Run(
        steps[workload.warmup_steps :],
        first_step_seconds or time.perf_counter() - started,
        int(trainable.replace(",", "")),
    )

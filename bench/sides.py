"""Starts the runtime or a peer on a workload, and collects what it logged."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from models import Model
from nodes import ADDRESSES, INTERFACE, Nodes
from workloads import EXPERIMENT, ROOT, Workload

RUNTIME, NATIVE, STOCK, TUNED = "runtime", "vlm", "stock", "tuned"
BUILD = Path(os.environ.get("CPU_BUILD", ROOT / "build"))
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(BUILD / "bin/runtime"))
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}
DEADLINE_SECONDS = 1800
INDEXED_DATASETS = {"proteins", "conversations"}


@dataclass(frozen=True)
class Run:
    steps: list[dict[str, float]]  # after the warm-up
    first_step_seconds: float
    trainable: int
    folder: Path


class SideFailed(Exception):
    """Carries the end of the failed side's output."""


def use_cores(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Pins processes that start inside this context to `count` cores."""
    allowed = os.sched_getaffinity(0)
    use_cores(count)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def runtime_command(model: Model, device: str, folder: Path) -> list[str]:
    """Returns the runtime's command, without the data, the batch size and the run length."""
    command = [PROGRAM, "run", str(EXPERIMENT)]
    command += [f"run.dir={folder}", f"run.device={device}"] + ["run.threads=1"] * (device == "cpu")
    for key, value in model.options().items():
        command.append(f"model.{key}={value if isinstance(value, str) else json.dumps(value)}")
    return command


def workload_command(workload: Workload, samples: Path, folder: Path, nodes: int = 1) -> list[str]:
    command = runtime_command(workload.model, workload.device, folder)
    command += [f"data.plugin={workload.dataset}", f"data.path={samples}"]
    command += [f"train.steps={workload.steps}", f"train.batch_samples={workload.batch_samples}"]
    if workload.dataset in INDEXED_DATASETS:  # so that every run starts cold
        command.append(f"data.cache_dir={folder / 'cache'}")
    if workload.micro_batch_samples:
        command.append(f"train.micro_batch_samples={workload.micro_batch_samples}")
    if workload.traced:
        command += [f"profile.first_step={workload.steps}", "profile.steps=1"]
    placed = [f"--nproc={workload.ranks // nodes}"] + [f"--nnodes={nodes}"] * (nodes > 1)
    return [*command, *workload.settings, *placed, f"--strategy={workload.strategy}"]


def commands(
    side: str, workload: Workload, samples: Path, folder: Path, nodes: Nodes | None = None
) -> list[list[str]]:
    if side == NATIVE and workload.native is not None:
        side, workload = RUNTIME, workload.native
    if side == RUNTIME and nodes is None:
        return [workload_command(workload, samples, folder)]
    if side == RUNTIME:
        command = workload_command(workload, samples, folder, nodes=workload.ranks)
        command.append(f"--master-addr={ADDRESSES[0]}")
        return [
            ["taskset", "--cpu-list", str(core), *command, f"--node-rank={node}"]
            for node, core in enumerate(sorted(os.sched_getaffinity(0))[: workload.ranks])
        ]
    described = folder / "workload.pickle"
    described.write_bytes(pickle.dumps(workload))
    peer = [sys.executable, str(ROOT / "bench/peer.py"), str(described), str(samples), str(folder)]
    peer += ["--compile"] * (side == TUNED)
    return [[*peer, f"--rank={rank}"] for rank in range(workload.ranks)]


def run_once(
    side: str,
    workload: Workload,
    samples: Path,
    parent: Path,
    nodes: Nodes | None = None,
    watch: Callable[[int], None] | None = None,
) -> Run:
    """With `nodes`, each rank runs on one of them. `watch` often gets the number of steps done."""
    folder = Path(tempfile.mkdtemp(prefix=f"{workload.name}-{side}-", dir=parent))
    metrics, log = folder / "metrics.jsonl", folder / "output.txt"
    interface = "lo" if nodes is None else INTERFACE
    environment = os.environ | {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    environment |= {"OMP_NUM_THREADS": "1"} if workload.device == "cpu" else {}
    environment.setdefault("RUNTIME_PYTHON", sys.executable)
    environment |= KEEP_MEMORY if side == TUNED else {}
    cores = on_cores(workload.ranks) if workload.device == "cpu" else nullcontext()
    started, first_step_seconds = time.perf_counter(), None
    with cores, log.open("w") as output:
        launched = commands(side, workload, samples, folder, nodes)
        if nodes is not None:
            launched = [nodes.on(rank, command) for rank, command in enumerate(launched)]
        processes = [
            subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            for command in launched
        ]
    try:
        while (statuses := {process.poll() for process in processes}) != {0}:
            elapsed = time.perf_counter() - started
            if statuses - {0, None} or elapsed > DEADLINE_SECONDS:
                ending = log.read_text()[-3000:]
                raise SideFailed(f"statuses {statuses} after {elapsed:.0f} s\n{ending}")
            if first_step_seconds is None and metrics.exists() and metrics.stat().st_size > 0:
                first_step_seconds = elapsed
            if watch is not None and first_step_seconds is not None:
                watch(metrics.read_text().count("\n"))
            time.sleep(0.02 if first_step_seconds is None else 0.1 if watch else 0.5)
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
        folder,
    )

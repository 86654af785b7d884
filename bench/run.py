"""Times the product beside PyTorch FSDP2, in turns. docs/performance.md gives the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch
from workloads import END_TOKENS, ROOT, Workload, write_samples

PRODUCT, STOCK, TUNED = "runtime", "stock peer", "tuned peer"
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}
DEADLINE_SECONDS = 1800


@dataclass
class Run:
    steps: list[dict[str, float]]  # after the warm-up
    first_step_seconds: float


def commands(side: str, workload: Workload, samples: Path, folder: Path) -> list[list[str]]:
    if side != PRODUCT:
        peer = [sys.executable, str(ROOT / "bench/peer.py"), str(samples), str(folder)]
        peer += [f"--batch={workload.batch_samples}"] + ["--compile"] * (side == TUNED)
        peer += [f"--preset={workload.preset}", f"--device={workload.device}"]
        return [[*peer, f"--ranks={workload.ranks}", f"--rank={i}"] for i in range(workload.ranks)]
    data = ["data.plugin=tensors", f"data.path={samples}"]
    if workload.proteins is not None:
        data = ["data.plugin=proteins", f"data.path={workload.proteins}"]
        data += [f"data.max_length={workload.max_length}", f"data.cache_dir={samples.parent}"]
    program = [str(ROOT / "build/bin/runtime"), "run", str(ROOT / "bench/esm2.toml")]
    batch = [f"train.steps={workload.steps}", f"train.batch_samples={workload.batch_samples}"]
    model = [f"model.preset={workload.preset}", f"run.device={workload.device}"]
    model += ["run.threads=1"] * (workload.device == "cpu")
    return [[*program, f"--nproc={workload.ranks}", f"run.dir={folder}", *model, *data, *batch]]


def run_once(side: str, workload: Workload, samples: Path) -> Run:
    folder = Path(tempfile.mkdtemp(dir=samples.parent))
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
                sys.exit(f"{side} failed on {workload.name}:\n{log.read_text()}")
            if first_step_seconds is None and metrics.exists() and metrics.stat().st_size > 0:
                first_step_seconds = elapsed
            time.sleep(0.02 if first_step_seconds is None else 0.5)
    finally:
        for process in processes:
            process.kill()
    assert first_step_seconds is not None
    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    return Run(steps[workload.warmup_steps :], first_step_seconds)


def ceiling_flops(workload: Workload) -> float:
    """The rate of a large plain matrix product on the ranks' cores, or in bf16 on the GPU."""
    torch.set_num_threads(workload.ranks)
    on_gpu = workload.device == "cuda"
    size, repeats, dtype = (8192, 10, torch.bfloat16) if on_gpu else (4096, 1, torch.float32)
    times: list[float] = []
    a, b, out = torch.randn(3, size, size, device=workload.device, dtype=dtype)
    for _ in range(3):
        started = time.perf_counter()
        for _ in range(repeats):
            torch.mm(a, b, out=out)
        out[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size * size * size * repeats / min(times)


def residue_rate(workload: Workload, runs: list[Run]) -> float:
    """Each step's time is its median over the rounds, since steps may differ in size."""
    by_step: list[tuple[dict[str, float], ...]]
    by_step = list(zip(*(run.steps for run in runs), strict=True))
    seconds = [median(step["step_seconds"] for step in repeats) for repeats in by_step]
    residues = [repeats[0]["tokens"] - END_TOKENS * workload.batch_samples for repeats in by_step]
    return (
        residues[0] / median(seconds) if workload.proteins is None else sum(residues) / sum(seconds)
    )


def report(workload: Workload, runs: dict[str, list[Run]], ceiling: float) -> None:
    tokens = {tuple(step["tokens"] for step in run.steps) for side in runs.values() for run in side}
    assert len(tokens) == 1, "the sides trained on different samples"
    steps = runs[PRODUCT][0].steps
    flops = sum(step["tflops"] * 1e12 * step["step_seconds"] for step in steps)
    residues = sum(step["tokens"] - END_TOKENS * workload.batch_samples for step in steps)
    rates = {side: residue_rate(workload, side_runs) for side, side_runs in runs.items()}
    memory = {
        side: median(run.steps[-1]["peak_memory_bytes"] for run in side_runs)
        for side, side_runs in runs.items()
    }
    print(f"\n{workload.name}: {flops / len(steps) / 1e9:.0f} GFLOP a step; ", end="")
    place = f"{workload.ranks} cores" if workload.device == "cpu" else torch.cuda.get_device_name()
    print(f"the ceiling is {ceiling / 1e9:.0f} GFLOP/s on {place}\n")
    print("| | s a step | residues/s | speed | of ceiling | MiB a rank | memory | first step, s |")
    print("|---|---|---|---|---|---|---|---|")
    for side, rate in rates.items():
        print(
            f"| {side} | {residues / len(steps) / rate:.3g} | {rate:.0f} "
            f"| {rate / rates[STOCK]:.2f} | {flops / residues * rate / ceiling:.0%} "
            f"| {memory[side] / 2**20:.0f} | {memory[side] / memory[STOCK]:.2f} "
            f"| {median(run.first_step_seconds for run in runs[side]):.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=["esm2", "esm2-real"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--no-tuned", action="store_true", help="skip the torch.compile peer")
    parser.add_argument(
        "--proteins",
        type=Path,
        default=ROOT.parent / "shared/data/uniref90-10k.parquet",
        help="a Parquet file with a `sequence` column, for esm2-real",
    )
    arguments = parser.parse_args()
    sides = [PRODUCT, STOCK] + [TUNED] * (not arguments.no_tuned)
    proteins = arguments.proteins.resolve()
    workloads = [
        Workload("esm2", batch_samples=8, max_length=256, warmup_steps=2, timed_steps=8),
        Workload("esm2-real", 16, 1024, 1, 3, proteins),
    ]
    if arguments.device == "cuda":
        workloads = [
            Workload("esm2", 32, 1024, 3, 8, None, "650M", "cuda"),
            Workload("esm2-real", 32, 1024, 3, 8, proteins, "650M", "cuda"),
        ]
    else:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: workloads[0].ranks])
    for workload in workloads:
        if arguments.workloads and workload.name not in arguments.workloads:
            continue
        if workload.proteins is not None and not workload.proteins.exists():
            print(
                f"\n{workload.name}: skipped, since {workload.proteins} is absent; see --proteins"
            )
            continue
        with tempfile.TemporaryDirectory() as scratch:
            samples = Path(scratch) / "samples.safetensors"
            write_samples(workload, samples)
            runs: dict[str, list[Run]] = {side: [] for side in sides}
            ceilings = []
            for _ in range(arguments.rounds):
                ceilings.append(ceiling_flops(workload))
                for side in sides:
                    runs[side].append(run_once(side, workload, samples))
            report(workload, runs, median(ceilings))


if __name__ == "__main__":
    main()

"""Times the product beside PyTorch FSDP2, in turns. docs/performance.md gives the method."""

import argparse
import os
import shlex
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from report import report
from sides import PRODUCT, STOCK, TUNED, Run, SideFailed, commands, run_once
from workloads import PROTEINS, RANKS, Workload, workloads, write_samples

SIDES = [PRODUCT, STOCK, TUNED]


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


def obstacle(workload: Workload, sides: list[str]) -> str | None:
    """Why the workload cannot run on this machine, if it cannot."""
    if workload.proteins is not None and not workload.proteins.exists():
        return f"{workload.proteins} is absent; see --proteins"
    if workload.proteins is not None and find_spec("pyarrow") is None:
        return "pyarrow is not installed"
    if sides != [PRODUCT] and find_spec(workload.model.library) is None:
        return f"{workload.model.library} is not installed; --sides={PRODUCT} does without it"
    return None


def compare(workload: Workload, sides: list[str], rounds: int, folder: Path, kept: bool) -> bool:
    """Tells whether every side ran. One that fails, as for lack of memory, leaves the table."""
    torch.manual_seed(0)
    samples = workload.model.samples(workload.steps * workload.batch_samples)
    path = folder / f"{workload.name}.safetensors"
    write_samples(samples, path)
    if kept:
        (command,) = commands(PRODUCT, workload, path, folder / f"{workload.name}-run")
        print(f"\n{shlex.join(command)}", flush=True)
    runs: dict[str, list[Run]] = {side: [] for side in sides}
    ceilings = []
    for _ in range(rounds):
        ceilings.append(ceiling_flops(workload))
        torch.cuda.empty_cache()
        for side in list(runs):
            try:
                runs[side].append(run_once(side, workload, path))
            except SideFailed as failure:
                print(f"\n{workload.name}: {side} failed with {failure}", flush=True)
                del runs[side]
    if runs and ceilings:
        report(workload, samples, runs, median(ceilings))
    return len(runs) == len(sides)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(workloads('cpu'))}")
    parser.add_argument("--device", choices=RANKS, default="cpu")
    parser.add_argument(
        "--sides",
        type=lambda text: list(dict.fromkeys(text.split(","))),
        default=SIDES,
        help=f"default: {','.join(SIDES)}",
    )
    parser.add_argument("--rounds", type=int, default=3, help="default: 3; 0 only serves --keep")
    parser.add_argument("--steps", type=int, help="timed steps; the default is the workload's")
    parser.add_argument("--warmup", type=int, help="steps before those")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="leave the samples and logs there, and print the product's command",
    )
    parser.add_argument(
        "--proteins",
        type=Path,
        default=PROTEINS,
        help="a Parquet file with a `sequence` column, for esm2-real",
    )
    arguments = parser.parse_args()
    for chosen, known in [(arguments.workloads, list(workloads("cpu"))), (arguments.sides, SIDES)]:
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"got {unknown[0]!r}, expected one of {', '.join(known)}")
    for name, least in {"rounds": 0, "steps": 1, "warmup": 0}.items():
        if (value := getattr(arguments, name)) is not None and value < least:
            parser.error(f"got --{name}={value}, expected at least {least}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: RANKS["cpu"]])
    known = workloads(arguments.device, arguments.proteins.resolve())
    complete = True
    for name in arguments.workloads or known:
        workload = known[name]
        if arguments.steps is not None:
            workload = replace(workload, timed_steps=arguments.steps)
        if arguments.warmup is not None:
            workload = replace(workload, warmup_steps=arguments.warmup)
        if reason := obstacle(workload, arguments.sides):
            print(f"\n{name}: skipped, since {reason}", flush=True)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder, kept = Path(arguments.keep or scratch).resolve(), arguments.keep is not None
            folder.mkdir(parents=True, exist_ok=True)
            complete &= compare(workload, arguments.sides, arguments.rounds, folder, kept)
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()

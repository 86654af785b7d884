"""Times the runtime and PyTorch FSDP2 alternately. docs/performance.md gives the method."""

import argparse
import shlex
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from embedding import EMBEDDING, compare_embedding
from options import add_common_options, at_least, check_names, with_steps
from report import report
from sides import (
    NATIVE,
    RUNTIME,
    STOCK,
    TUNED,
    Run,
    SideFailed,
    run_once,
    use_cores,
    workload_command,
)
from workloads import RANKS, REAL_PROTEINS, Workload, workloads, write_samples

SIDES = [RUNTIME, NATIVE, STOCK, TUNED]


def ceiling_flops(workload: Workload) -> float:
    """Measures the throughput of a large matmul on the ranks' cores, or in bf16 on the GPU."""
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
    """Returns the reason why the workload cannot run on this machine, if there is one."""
    if workload.name == REAL_PROTEINS and workload.proteins is None:
        return "--proteins names no file"
    if workload.proteins is not None and not workload.proteins.exists():
        return f"{workload.proteins} is absent; see --proteins"
    if workload.proteins is not None and find_spec("pyarrow") is None:
        return "pyarrow is not installed"
    if sides != [RUNTIME] and find_spec(workload.model.library) is None:
        return f"{workload.model.library} is not installed; --sides={RUNTIME} does without it"
    return None


def compare(
    workload: Workload, sides: list[str], rounds: int, folder: Path, kept: bool
) -> dict[str, float]:
    """Returns each side's share of the ceiling, omitting a side that fails."""
    path = folder / f"{workload.name}.safetensors"
    samples = write_samples(workload, path)
    if kept:
        command = workload_command(workload, path, folder / f"{workload.name}-run")
        print(f"\n{shlex.join(command)}", flush=True)
    runs: dict[str, list[Run]] = {side: [] for side in sides}
    ceilings = []
    for _ in range(rounds):
        ceilings.append(ceiling_flops(workload))
        torch.cuda.empty_cache()
        for side in list(runs):
            try:
                runs[side].append(run_once(side, workload, path, folder))
            except SideFailed as failure:
                print(f"\n{workload.name}: {side} failed with {failure}", flush=True)
                del runs[side]
    return report(workload, samples, runs, median(ceilings)) if runs and ceilings else {}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*workloads("cpu"), EMBEDDING]
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(names)}")
    parser.add_argument("--device", choices=RANKS, default="cpu")
    parser.add_argument(
        "--sides",
        type=lambda text: list(dict.fromkeys(text.split(","))),
        default=SIDES,
        help=f"default: {','.join(SIDES)}",
    )
    parser.add_argument(
        "--rounds", type=at_least(0), default=3, help="default: 3; 0 only serves --keep"
    )
    add_common_options(parser)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for the runtime"
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="leave the samples and logs there, and print the runtime's command",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the shares of the ceiling, as .svg or .png"
    )
    arguments = parser.parse_args()
    check_names(parser, arguments.workloads, names)
    check_names(parser, arguments.sides, SIDES)
    if arguments.chart is not None:  # now, and not after minutes of timing
        check_names(parser, [arguments.chart.suffix], [".svg", ".png"])
        if not arguments.chart.parent.is_dir():
            parser.error(f"--chart: there is no folder {arguments.chart.parent}")
        if find_spec("matplotlib") is None:
            parser.error("--chart needs matplotlib, which is not installed")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.device == "cpu":
        use_cores(RANKS["cpu"])
    known = workloads(arguments.device, arguments.proteins)
    shares: dict[str, dict[str, float]] = {}
    complete = True
    for name in arguments.workloads or [*known, EMBEDDING]:
        if name == EMBEDDING:
            with tempfile.TemporaryDirectory() as scratch:
                compare_embedding(arguments.device, arguments.rounds, Path(scratch))
            continue
        workload = with_steps(known[name], arguments)
        workload = replace(workload, settings=(*workload.settings, *arguments.set))
        if reason := obstacle(workload, arguments.sides):
            print(f"\n{name}: skipped, since {reason}", flush=True)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder, kept = Path(arguments.keep or scratch).resolve(), arguments.keep is not None
            folder.mkdir(parents=True, exist_ok=True)
            absent = [TUNED] * (not workload.tuned) + [NATIVE] * (workload.native is None)
            sides = [s for s in arguments.sides if s not in absent] or [TUNED]
            shares[name] = compare(workload, sides, arguments.rounds, folder, kept)
            complete &= len(shares[name]) == len(sides)
    if arguments.chart is not None and any(shares.values()):
        from chart import draw_chart

        draw_chart({name: sides for name, sides in shares.items() if sides}, arguments.chart)
    sys.exit(0 if complete or arguments.rounds == 0 else 1)


if __name__ == "__main__":
    main()

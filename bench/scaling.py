"""Compares two ranks with one under each strategy, for the runtime and for PyTorch."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from layouts import LAYOUTS
from report import check_same_work, print_table, typical
from sides import RUNTIME, STOCK
from turns import Case, in_turns
from workloads import PIPELINE_MICRO_BATCH, Workload, workloads

STRATEGIES = ["ddp", "fsdp", "megatron_fsdp", "tp", "cp", "pp"]
SIDES = {RUNTIME: "runtime", STOCK: "PyTorch"}


def alone(pair: Workload) -> Workload:
    return replace(pair, strategy="none")


def measure(arguments: Namespace, folder: Path) -> None:
    esm2 = replace(workloads("cpu")["esm2"], timed_steps=4)
    pairs = [
        replace(esm2, strategy=name, micro_batch_samples=PIPELINE_MICRO_BATCH * (name == "pp"))
        for name in STRATEGIES
        if name in (arguments.strategies or STRATEGIES)
    ]
    cases = [
        Case(workload, side)
        for workload in dict.fromkeys(w for pair in pairs for w in (alone(pair), pair))
        for side in SIDES
        if side == RUNTIME or (workload.strategy in LAYOUTS and not arguments.without_peer)
    ]
    runs = in_turns(cases, arguments, folder)
    named = {f"{c.side} {c.workload.strategy}": runs[c] for c in cases}
    check_same_work(named, [int(step["tokens"]) for step in runs[cases[0]][0].steps])

    columns: dict[str, dict[str, str]] = {}
    for side, label in SIDES.items():
        for pair in (pair for pair in pairs if Case(pair, side) in runs):
            one, two = (
                typical(w, runs[Case(w, side)], "step_seconds") for w in (alone(pair), pair)
            )
            cells = {"one rank": f"{one:.3g} s", "two": f"{two:.3g} s"}
            for column, cell in (cells | {"efficiency": f"{one / two / pair.ranks:.0%}"}).items():
                columns.setdefault(f"{label}, {column}", {})[pair.strategy] = cell
    title = f"scaling: esm2, {esm2.batch_samples} samples a step"
    print_table(title, columns, {pair.strategy: f"`{pair.strategy}`" for pair in pairs})

"""Compares two ranks with one under each strategy, for the runtime and for PyTorch."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from layouts import LAYOUTS
from report import check_same_work, print_table, typical
from sides import RUNTIME, STOCK
from turns import Case, in_turns
from workloads import workloads

STRATEGIES = ["ddp", "fsdp", "megatron_fsdp", "tp", "cp", "pp"]
SIDES = {RUNTIME: "runtime", STOCK: "PyTorch"}


def measure(arguments: Namespace, folder: Path) -> None:
    pair = replace(workloads("cpu")["esm2"], timed_steps=4)
    alone = replace(pair, strategy="none", batch_samples=pair.batch_samples // pair.ranks)
    cases = [
        Case(workload, side)
        for workload in [alone, *(replace(pair, strategy=name) for name in STRATEGIES)]
        for side in SIDES
        if side == RUNTIME or workload.strategy in LAYOUTS
    ]
    runs = in_turns(cases, arguments, folder)
    on_two = {f"{c.side} {c.workload.strategy}": runs[c] for c in cases if c.workload != alone}
    check_same_work(on_two, [int(step["tokens"]) for step in runs[Case(pair)][0].steps])

    columns = {}
    for side, label in SIDES.items():
        seconds = {
            case.workload.strategy: typical(case.workload, runs[case], "step_seconds")
            for case in cases
            if case.side == side
        }
        columns[f"{label}, s a step"] = {name: f"{s:.3g}" for name, s in seconds.items()}
        columns[f"{label}, efficiency"] = {
            name: f"{seconds['none'] / s:.0%}" for name, s in seconds.items() if name != "none"
        }
    title = (
        f"scaling: esm2, {alone.batch_samples} samples on one rank and {pair.batch_samples} on two"
    )
    print_table(title, columns, {"none": "one rank"} | {name: f"`{name}`" for name in STRATEGIES})

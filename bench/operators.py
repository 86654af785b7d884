"""Measures the host's overhead per operator, on a model whose arithmetic is negligible."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from models.esm2 import Esm2
from report import check_same_work, print_table, typical
from sides import RUNTIME, STOCK
from turns import Case, in_turns, run_case
from workloads import TRACE, Workload

TINY = Workload("operators", "cpu", Esm2("tiny", 32), 2, 20, 100, strategy="none")
SIDES = {RUNTIME: "runtime", STOCK: "eager PyTorch"}


def count_operators(trace: Path) -> int:
    """Counts the top-level ATen operators, which no other operator called."""
    events = json.loads(trace.read_text())["traceEvents"]
    operators = [event for event in events if event["name"].startswith("aten::")]
    busy_until: dict[int, float] = {}  # by thread
    count = 0
    for event in sorted(operators, key=lambda event: (event["ts"], -event["dur"])):
        if event["ts"] >= busy_until.get(event["tid"], 0):
            busy_until[event["tid"]] = event["ts"] + event["dur"]
            count += 1
    return count


def measure(arguments: Namespace, folder: Path) -> None:
    timed = in_turns([Case(TINY, side) for side in SIDES], arguments, folder)
    runs = {case.side: rounds for case, rounds in timed.items()}
    check_same_work(runs, [int(step["tokens"]) for step in runs[RUNTIME][0].steps])
    micros = {side: 1e6 * typical(TINY, runs[side], "step_seconds") for side in SIDES}
    traced = replace(TINY, traced=True, timed_steps=1)  # apart, since tracing slows a step
    counts = {
        side: count_operators(run_case(Case(traced, side), arguments, folder).folder / TRACE)
        for side in SIDES
    }
    columns = {
        "ms a step": {side: f"{t / 1000:.2f}" for side, t in micros.items()},
        "speed": {side: f"{micros[STOCK] / t:.2f}" for side, t in micros.items()},
        "ATen operators a step": {side: f"{count:,}" for side, count in counts.items()},
        "µs an operator of PyTorch's": {
            side: f"{t / counts[STOCK]:.2f}" for side, t in micros.items()
        },
        "µs an operator of its own": {
            side: f"{t / counts[side]:.2f}" for side, t in micros.items()
        },
    }
    first = runs[RUNTIME][0]
    title = f"operators: ESM-2 with {first.trainable:,} parameters, {first.steps[0]['tokens']} tokens a step"
    print_table(title, columns, SIDES)

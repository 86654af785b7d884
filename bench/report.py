"""Checks that the sides did the same work, and prints their table."""

from statistics import mean, median

import torch
from models import Sample
from models.esm2 import END_TOKENS
from sides import NATIVE, RUNTIME, STOCK, Run
from workloads import Workload

PARAMETER_TOLERANCE = 0.02


def check_same_work(runs: dict[str, list[Run]], tokens: list[int]) -> None:
    counts = {side: rounds[0].trainable for side, rounds in runs.items()}
    most = min(counts.values()) * (1 + PARAMETER_TOLERANCE)
    assert max(counts.values()) <= most, f"the sides' trainable parameters differ: {counts}"
    for side, rounds in runs.items():
        for run in rounds:
            logged = [step["tokens"] for step in run.steps]
            assert logged == tokens, f"{side} trained on {logged} tokens, not on {tokens}"


def typical(workload: Workload, rounds: list[Run], key: str) -> float:
    """Takes each step's median over rounds, then their median, or their mean if sizes differ."""
    by_step = zip(*(run.steps for run in rounds), strict=True)
    values: list[float] = [median(step[key] for step in repeats) for repeats in by_step]
    return median(values) if workload.proteins is None else mean(values)


def final(rounds: list[Run], key: str) -> float:
    return median(run.steps[-1][key] for run in rounds)


def first_step_seconds(rounds: list[Run]) -> float:
    return median(run.first_step_seconds for run in rounds)


def print_table(title: str, columns: dict[str, dict[str, str]], rows: dict[str, str]) -> None:
    """`rows` gives the label for each of the columns' keys. A missing cell stays empty."""
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for row, label in rows.items():
        cells = " | ".join(column.get(row, "") for column in columns.values())
        print(f"| {label} | {cells} |", flush=True)


def side_label(side: str) -> str:
    return side if side in (RUNTIME, NATIVE) else f"{side} peer"


def report(
    workload: Workload, samples: list[Sample], runs: dict[str, list[Run]], ceiling: float
) -> dict[str, float]:
    """Returns each side's share of the ceiling."""
    timed = workload.batches(samples)[workload.warmup_steps :]
    tokens = [sum(map(workload.model.tokens, batch)) for batch in timed]
    check_same_work(runs, tokens)
    flops = mean(sum(map(workload.model.flops, batch)) for batch in timed)
    unit, count = "tokens", mean(tokens)
    if workload.proteins is not None:
        unit, count = "residues", count - END_TOKENS * workload.batch_samples
    seconds = {side: typical(workload, rounds, "step_seconds") for side, rounds in runs.items()}
    memory = {side: final(rounds, "peak_memory_bytes") for side, rounds in runs.items()}
    shares = {side: flops / s / ceiling for side, s in seconds.items()}
    peer_seconds = [seconds[side] for side in runs if side not in (RUNTIME, NATIVE)]

    columns = {
        "s a step": {side: f"{s:.3g}" for side, s in seconds.items()},
        f"{unit}/s": {side: f"{count / s:.0f}" for side, s in seconds.items()},
    }
    if STOCK in runs:
        columns["speed"] = {side: f"{seconds[STOCK] / s:.2f}" for side, s in seconds.items()}
    if RUNTIME in runs and peer_seconds:
        columns["over the faster peer"] = {RUNTIME: f"{min(peer_seconds) / seconds[RUNTIME]:.2f}"}
    if RUNTIME in runs and NATIVE in runs:
        columns["of vlm's speed"] = {RUNTIME: f"{seconds[NATIVE] / seconds[RUNTIME]:.0%}"}
    columns["of ceiling"] = {side: f"{share:.0%}" for side, share in shares.items()}
    if workload.device == "cuda" and RUNTIME in runs and runs[RUNTIME][0].steps[0].get("mfu"):
        columns["MFU"] = {RUNTIME: f"{typical(workload, runs[RUNTIME], 'mfu'):.1%}"}
    columns["MiB a rank"] = {side: f"{size / 2**20:.0f}" for side, size in memory.items()}
    if STOCK in runs:
        columns["memory"] = {side: f"{size / memory[STOCK]:.2f}" for side, size in memory.items()}
    columns["first step, s"] = {
        side: f"{first_step_seconds(rounds):.1f}" for side, rounds in runs.items()
    }

    trainable = next(iter(runs.values()))[0].trainable
    place = f"{workload.ranks} cores" if workload.device == "cpu" else torch.cuda.get_device_name()
    title = (
        f"{workload.name}: {trainable / 1e6:.1f}M trainable parameters, {flops / 1e9:.0f} GFLOP "
        f"a step; the ceiling is {ceiling / 1e9:.0f} GFLOP/s on {place}"
    )
    print_table(title, columns, {side: side_label(side) for side in runs})
    return shares

"""Checks that the sides did the same work, and prints their table."""

from statistics import mean, median

import torch
from models import Sample
from models.esm2 import END_TOKENS
from sides import PRODUCT, STOCK, Run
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
    """Each step's median over the rounds; then their median, or their mean if sizes differ."""
    by_step = zip(*(run.steps for run in rounds), strict=True)
    values: list[float] = [median(step[key] for step in repeats) for repeats in by_step]
    return median(values) if workload.proteins is None else mean(values)


def report(
    workload: Workload, samples: list[Sample], runs: dict[str, list[Run]], ceiling: float
) -> None:
    timed = workload.batches(samples)[workload.warmup_steps :]
    tokens = [sum(map(workload.model.tokens, batch)) for batch in timed]
    check_same_work(runs, tokens)
    flops = mean(sum(map(workload.model.flops, batch)) for batch in timed)
    unit, count = "tokens", mean(tokens)
    if workload.proteins is not None:
        unit, count = "residues", count - END_TOKENS * workload.batch_samples
    seconds = {side: typical(workload, rounds, "step_seconds") for side, rounds in runs.items()}
    memory = {
        side: median(run.steps[-1]["peak_memory_bytes"] for run in rounds)
        for side, rounds in runs.items()
    }
    peer_seconds = [seconds[side] for side in runs if side != PRODUCT]

    columns = {
        "s a step": {side: f"{s:.3g}" for side, s in seconds.items()},
        f"{unit}/s": {side: f"{count / s:.0f}" for side, s in seconds.items()},
    }
    if STOCK in runs:
        columns["speed"] = {side: f"{seconds[STOCK] / s:.2f}" for side, s in seconds.items()}
    if PRODUCT in runs and peer_seconds:
        columns["over the faster peer"] = {PRODUCT: f"{min(peer_seconds) / seconds[PRODUCT]:.2f}"}
    columns["of ceiling"] = {side: f"{flops / s / ceiling:.0%}" for side, s in seconds.items()}
    if workload.device == "cuda" and PRODUCT in runs and runs[PRODUCT][0].steps[0].get("mfu"):
        columns["MFU"] = {PRODUCT: f"{typical(workload, runs[PRODUCT], 'mfu'):.1%}"}
    columns["MiB a rank"] = {side: f"{size / 2**20:.0f}" for side, size in memory.items()}
    if STOCK in runs:
        columns["memory"] = {side: f"{size / memory[STOCK]:.2f}" for side, size in memory.items()}
    columns["first step, s"] = {
        side: f"{median(run.first_step_seconds for run in rounds):.1f}"
        for side, rounds in runs.items()
    }

    trainable = next(iter(runs.values()))[0].trainable
    place = f"{workload.ranks} cores" if workload.device == "cpu" else torch.cuda.get_device_name()
    print(
        f"\n{workload.name}: {trainable / 1e6:.1f}M trainable parameters, {flops / 1e9:.0f} GFLOP "
        f"a step; the ceiling is {ceiling / 1e9:.0f} GFLOP/s on {place}\n"
    )
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for side in runs:
        cells = " | ".join(column.get(side, "") for column in columns.values())
        print(f"| {side if side == PRODUCT else f'{side} peer'} | {cells} |", flush=True)

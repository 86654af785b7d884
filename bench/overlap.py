"""Measures how much of a slow link's time each strategy hides behind compute.

Two nodes of one core each train at full speed, in T seconds a step. The link is then limited to
the rate at which the busier end's bytes take T / 2. PyTorch gets the same link.
"""

import re
import subprocess
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from layouts import LAYOUTS
from nodes import FULL_SPEED, Nodes, two_nodes
from report import check_same_work, print_table
from sides import RUNTIME, STOCK, Run, run_once, workload_command
from workloads import PIPELINE_MICRO_BATCH, Workload, workloads, write_samples

LINK_SHARE = 0.5  # of a step
# The link changes its rate at the start of each phase, so a phase's first step is not timed.
PHASE_STEPS = 3
PHASES = 9
DENSE = "[*norm.weight,*_proj.weight,*.gate.weight,*.embed_tokens.weight,*.lm_head.weight]"


def cases() -> dict[str, Workload]:
    esm2 = replace(workloads("cpu")["esm2"], timed_steps=4)
    pp = replace(esm2, strategy="pp", micro_batch_samples=PIPELINE_MICRO_BATCH)
    moe = replace(workloads("cpu")["qwen3_moe"], strategy="ddp,ep", timed_steps=4)
    # If only the experts train, all traffic is ep's own.
    ep = replace(
        moe, settings=(*moe.settings, f"model.freeze={DENSE}", "train.allow_random_frozen=true")
    )
    return {name: replace(esm2, strategy=name) for name in ("ddp", "fsdp", "tp", "cp")} | {
        "pp": pp,
        "pp, extra_warmup=2": replace(pp, settings=("strategy.pp.extra_warmup=2",)),
        "ep": ep,
        "ep, chunks=1": replace(ep, settings=(*ep.settings, "strategy.ep.chunks=1")),
        "ddp,ep": moe,
    }


@dataclass(frozen=True)
class Round:
    bytes_per_second: float
    free: float
    limited: float
    hidden_share: float
    planned: float
    speedup: float | None


def seconds(run: Run) -> float:
    return median(step["step_seconds"] for step in run.steps)


def planned_seconds(workload: Workload, folder: Path, tflops: float, rate: float) -> float:
    program, _, *arguments = workload_command(workload, folder, folder, workload.ranks)
    command = [program, "plan", *arguments, f"--tflops={tflops}"]
    command.append(f"--shape=length={workload.model.tokens(workload.model.samples(1)[0])}")
    command.append(f"--network-bandwidth={rate / 1e9}")
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"seconds per step +(\S+)", text)[0])


class Link:
    def __init__(self, nodes: Nodes, folder: Path) -> None:
        self.nodes, self.folder, self.rate = nodes, folder, 0.0

    def limit(self, rate: float) -> None:
        if rate != self.rate:
            self.nodes.limit(rate)
        self.rate = rate

    def run(self, side: str, workload: Workload, rates: list[float]) -> Run:
        """The link takes each of the rates in turn, for one phase each."""
        samples = self.folder / "samples.safetensors"
        write_samples(workload, samples)
        self.limit(rates[0])

        def watch(steps: int) -> None:
            self.limit(rates[steps // PHASE_STEPS % len(rates)])

        return run_once(side, workload, samples, self.folder, self.nodes, watch)

    def in_phases(self, workload: Workload, rate: float) -> list[float]:
        """Returns the step time of each phase. Alternating them cancels the machine's drift."""
        phased = replace(workload, warmup_steps=0, timed_steps=PHASES * PHASE_STEPS)
        times = [s["step_seconds"] for s in self.run(RUNTIME, phased, [FULL_SPEED, rate]).steps]
        return [median(times[i + 1 : i + PHASE_STEPS]) for i in range(0, len(times), PHASE_STEPS)]


def run_round(workload: Workload, link: Link, has_peer: bool) -> Round:
    before = link.nodes.bytes_sent()
    first = link.run(RUNTIME, workload, [FULL_SPEED])
    sent = max(b - a for a, b in zip(before, link.nodes.bytes_sent(), strict=True))
    link_seconds = seconds(first) * LINK_SHARE
    rate = sent / workload.steps / link_seconds

    phases = link.in_phases(workload, rate)
    delay = median(phases[i] - (phases[i - 1] + phases[i + 1]) / 2 for i in range(1, PHASES, 2))
    free = median(phases[::2])
    limited = free + delay
    speedup = None
    if has_peer:
        peer = link.run(STOCK, workload, [rate])
        check_same_work({RUNTIME: [first], STOCK: [peer]}, [int(s["tokens"]) for s in first.steps])
        speedup = seconds(peer) / limited
    # The plan gets the device's rate from the steps at full speed.
    tflops = planned_seconds(workload, link.folder, 1, 1e15) / free
    planned = planned_seconds(workload, link.folder, tflops, rate)
    return Round(rate, free, limited, 1 - delay / link_seconds, planned, speedup)


def measure(arguments: Namespace, folder: Path) -> None:
    chosen = {
        name: workload
        for name, workload in cases().items()
        if not arguments.strategies or workload.strategy.split(",")[-1] in arguments.strategies
    }
    rounds: dict[str, list[Round]] = {name: [] for name in chosen}
    with two_nodes() as nodes:
        link = Link(nodes, folder)
        for _ in range(arguments.rounds):
            for name, workload in chosen.items():
                has_peer = name in LAYOUTS and not arguments.without_peer
                rounds[name].append(run_round(workload, link, has_peer))

    columns: dict[str, dict[str, str]] = {}
    for name, measured in rounds.items():
        shares = sorted(r.hidden_share for r in measured)
        cells = {
            "Mbit/s": f"{median(r.bytes_per_second for r in measured) * 8e-6:.0f}",
            "s a step, full speed": f"{median(r.free for r in measured):.3f}",
            "limited": f"{median(r.limited for r in measured):.3f}",
            "hidden share": f"{median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%})",
            "plan over measured": f"{median(r.planned / r.limited for r in measured):.2f}",
        }
        if speedups := [r.speedup for r in measured if r.speedup is not None]:
            cells["speedup over PyTorch"] = f"{median(speedups):.2f}"
        for column, cell in cells.items():
            columns.setdefault(column, {})[name] = cell
    print_table("overlap: two nodes", columns, {name: f"`{name}`" for name in rounds})

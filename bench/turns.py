"""Interleaves the cases of one table, so that a slow period on the machine affects them equally."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from options import with_steps
from sides import RUNTIME, Run, run_once
from workloads import Workload, write_samples


@dataclass(frozen=True)
class Case:
    workload: Workload
    side: str = RUNTIME
    data: Path | None = None  # the model's random samples if absent


def in_turns(cases: list[Case], arguments: Namespace, folder: Path) -> dict[Case, list[Run]]:
    runs: dict[Case, list[Run]] = {case: [] for case in cases}
    for _ in range(arguments.rounds):
        for case in cases:
            runs[case].append(run_case(case, arguments, folder))
    return runs


def run_case(case: Case, arguments: Namespace, folder: Path) -> Run:
    workload, data = with_steps(case.workload, arguments), case.data
    if data is None:
        data = folder / "samples.safetensors"
        write_samples(workload, data)
    return run_once(case.side, workload, data, folder)

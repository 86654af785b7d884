"""Defines the options that the benchmarks' command lines share."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from workloads import Workload


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"got {text}, expected at least {least}")
        return int(text)

    return integer


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=at_least(1), help="timed steps; default: the workload's")
    parser.add_argument("--warmup", type=at_least(0), help="steps before those")
    parser.add_argument(
        "--proteins",
        type=lambda text: Path(text).resolve(),
        help="a Parquet file with a `sequence` column; what needs one is skipped without it",
    )


def check_names(parser: argparse.ArgumentParser, chosen: list[str], known: Collection[str]) -> None:
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"got {unknown[0]!r}, expected one of {', '.join(known)}")


def with_steps(workload: Workload, arguments: argparse.Namespace) -> Workload:
    given = {"timed_steps": arguments.steps, "warmup_steps": arguments.warmup}
    return replace(workload, **{key: value for key, value in given.items() if value is not None})

"""Measures scaling, overlap, per-operator overhead, the cost of data, growth and GPU counts."""

import argparse
import sys
import tempfile
from pathlib import Path

import counts
import growth
import operators
import overlap
import scaling
import streaming
import tokenizing
import waiting
from options import add_common_options, at_least, check_names
from sides import SideFailed

BENCHMARKS = {
    "scaling": scaling.measure,
    "overlap": overlap.measure,
    "operators": operators.measure,
    "data": waiting.measure,
    "streaming": streaming.measure,
    "tokenizing": tokenizing.measure,
    "growth": growth.measure,
    "counts": counts.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", help=f"default: {' '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=at_least(1), default=3, help="default: 3")
    parser.add_argument(
        "--strategies",
        nargs="+",
        choices=[*scaling.STRATEGIES, "ep"],
        help="for scaling and overlap",
    )
    parser.add_argument("--without-peer", action="store_true", help="for scaling and overlap")
    parser.add_argument("--text", type=Path, help="for tokenizing; default: Python's library")
    add_common_options(parser)
    arguments = parser.parse_args()
    check_names(parser, arguments.benchmarks, BENCHMARKS)
    complete = True
    for name in arguments.benchmarks or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                BENCHMARKS[name](arguments, Path(scratch))
            except SideFailed as failure:
                print(f"\n{name}: a run failed with {failure}", flush=True)
                complete = False
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()

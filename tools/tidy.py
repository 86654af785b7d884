"""Runs clang-tidy once on each given source, with the flags of the first build that compiles it.

Sources that share a unity file are checked together, so their headers are parsed once. They are
concatenated and not included, since some checks only look at the main file, such as
misc-unused-using-decls and readability-redundant-preprocessor.
"""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
QUOTED_INCLUDE = re.compile(r'^#include "(.+?)"', re.MULTILINE)


@dataclass
class Job:
    sources: list[Path]
    flags: list[str]
    directory: Path


def clang_flags(command: str) -> list[str]:
    """Translates a command of GCC from one of the conda environments."""
    # Clang cannot read GCC's precompiled headers.
    compiler, *flags = shlex.split(re.sub(r" -Winvalid-pch -include \S+", "", command))
    prefix = Path(compiler).parent.parent
    target = f"{platform.machine()}-conda-linux-gnu"
    return [
        *flags[: flags.index("-o")],
        f"--gcc-toolchain={prefix}",
        f"--target={target}",
        f"--sysroot={prefix / target / 'sysroot'}",
        "-Wno-error",
        "-fno-openmp",
        "-fno-caret-diagnostics",
    ]


def translation_units(build: Path) -> list[Job]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.name.startswith("unity_"):
            names = QUOTED_INCLUDE.findall(file.read_text())
            sources = [(ROOT / name).resolve() for name in names]
        else:
            sources = [file.resolve()]
        units.append(Job(sources, clang_flags(entry["command"]), Path(entry["directory"])))
    return units


def plan(sources: list[Path], units: list[Job]) -> list[Job]:
    """Returns jobs that together contain each source exactly once."""
    remaining = set(sources)
    jobs = []
    for unit in units:
        if chosen := [source for source in unit.sources if source in remaining]:
            jobs.append(replace(unit, sources=chosen))
            remaining -= set(chosen)
    # A source that a CMake option leaves out, such as no_network.cpp, takes its neighbours' flags.
    for source in sorted(remaining):
        beside = [unit for unit in units if any(s.parent == source.parent for s in unit.sources)]
        if not beside:
            sys.exit(f"{source}: no build compiles a file of its folder; add it to a CMake target")
        jobs.append(replace(beside[0], sources=[source]))
    return jobs


def concatenate(sources: list[Path], joined: Path) -> list[str]:
    """Writes `joined`, and returns the original FILE:LINE of each of its lines."""
    lines, origins = [], []
    for source in sources:
        for number, line in enumerate(source.read_text().split("\n"), 1):
            include = QUOTED_INCLUDE.match(line)
            if include and (source.parent / include[1]).exists():
                line = f'#include "{source.parent / include[1]}"'
            lines.append(line)
            origins.append(f"{source}:{number}")
    joined.write_text("\n".join(lines))
    return origins


def run(job: Job, options: list[str]) -> bool:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        file, origins = job.sources[0], []
        if len(job.sources) > 1:
            file = Path(scratch) / f"joined{file.suffix}"
            origins = concatenate(job.sources, file)
        config = f"--config-file={ROOT / '.clang-tidy'}"
        result = subprocess.run(
            ["clang-tidy", "--quiet", config, *options, file, "--", *job.flags],
            cwd=job.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    output = result.stdout
    if origins:
        output = re.sub(rf"{re.escape(str(file))}:(\d+)", lambda m: origins[int(m[1]) - 1], output)
        # The numbers beside quoted source lines would be those of the joined file.
        output = re.sub(r"(?m)^ *\d+ \|", "      |", output)
    name = os.path.relpath(os.path.commonpath(job.sources), ROOT)
    print(f"{output}clang-tidy: {name} took {time.monotonic() - started:.0f} s", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True)
    parser.add_argument("--option", action="append", default=[], help="goes to clang-tidy")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    sources = sorted({source.resolve(strict=True) for source in arguments.sources})
    jobs = plan(sources, [unit for build in arguments.build for unit in translation_units(build)])
    # The largest go first, so that all cores finish at about the same time.
    jobs.sort(key=lambda job: -sum(source.stat().st_size for source in job.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(lambda job: run(job, arguments.option), jobs)).count(False)
    print(f"clang-tidy: {len(sources)} sources in {len(jobs)} runs, of which {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()

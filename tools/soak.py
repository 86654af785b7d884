"""Kills random ranks of a small run, and checks that it ends bitwise equal to an unbroken run."""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RANKS, SAVE_EVERY, STEPS_PER_KILL, DEADLINE_SECONDS = 3, 3, 8, 600
SETTINGS = ["model.hidden_size=80", "model.num_hidden_layers=2", "model.hidden_dropout_prob=0.1"]
SETTINGS += ["data.max_length=64", "validation.max_samples=8", "validation.every_steps=10"]
SETTINGS += [f"checkpoint.every_steps={SAVE_EVERY}", "checkpoint.keep=2", "run.device=cpu"]


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


class Run:
    def __init__(self, program: str, folder: Path, steps: int) -> None:
        self.folder, self.steps = folder, steps
        self.command = [program, "run", str(ROOT / "configs/demo.toml"), f"--nproc={RANKS}"]
        self.command += [f"run.dir={folder}", f"data.cache_dir={folder.parent}"]
        self.command += [f"train.steps={steps}", *SETTINGS]
        self.output = folder.with_suffix(".txt")

    def start(self) -> subprocess.Popen[bytes]:
        with self.output.open("w") as output:
            return subprocess.Popen(self.command, stderr=output)

    def finish(self) -> None:
        require(self.start().wait(DEADLINE_SECONDS) == 0, self.output.read_text())

    def printed_steps(self) -> list[int]:
        return [int(step) for step in re.findall(r"step (\d+)/", self.output.read_text())]

    def newest_checkpoint(self) -> int:
        names = [path.name for path in self.folder.glob("checkpoints/step-*")]
        return max((int(name[5:]) for name in names if name[5:].isdigit()), default=0)

    def is_saving(self) -> bool:
        steps = [int(path.stem[5:]) for path in self.folder.glob("checkpoints/step-*.partial")]
        return max(steps, default=0) > self.newest_checkpoint()

    def results(self) -> tuple[list[object], dict[str, bytes]]:
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        files = self.folder.glob(f"checkpoints/step-{self.steps}/*.safetensors")
        return (
            [
                [line.get(key) for key in ("step", "loss", "grad_norm", "val_loss")]
                for line in lines
            ],
            {path.name: path.read_bytes() for path in files},
        )


def ranks_of(launcher: subprocess.Popen[bytes]) -> list[int]:
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children")
    return [int(process) for process in children.read_text().split()]


def kill_once(run: Run, chance: random.Random) -> tuple[bool, int]:
    """Returns whether the kill left a save unfinished, and the steps that will be repeated."""
    saved = run.newest_checkpoint()
    moment, steps = chance.choice(["start", "step", "save", "save"]), chance.randint(1, 5)
    launcher = run.start()

    def wait_until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while launcher.poll() is None and not condition() and time.monotonic() < deadline:
            time.sleep(0.001)
        require(launcher.poll() is None and time.monotonic() < deadline, run.output.read_text())

    try:
        wait_until(lambda: len(ranks_of(launcher)) == RANKS)
        if moment != "start":
            wait_until(lambda: len(run.printed_steps()) >= steps)
        if moment == "save":
            wait_until(run.is_saving)
        time.sleep(chance.random() * {"start": 0.2, "step": 0.02, "save": 0.004}[moment])
        rank = chance.randrange(RANKS)
        os.kill(ranks_of(launcher)[rank], signal.SIGKILL)
        status = launcher.wait(10)
    finally:
        launcher.kill()
    text, printed = run.output.read_text(), run.printed_steps()
    require(status == 1 and f"rank {rank} was ended by a signal" in text, text)
    require("damaged" not in text, text)
    require(printed[:1] in ([], [saved + 1]), f"it did not resume from step {saved}:\n{text}")
    require(run.newest_checkpoint() >= saved, f"the checkpoint of step {saved} is lost")
    return run.is_saving() and bool(printed), max(
        0, max(printed, default=0) - run.newest_checkpoint()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--program", default=str(ROOT / "build/bin/runtime"))
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        steps = STEPS_PER_KILL * arguments.kills + 50
        unbroken, broken = (Run(arguments.program, Path(scratch, name), steps) for name in "ab")
        unbroken.finish()
        kills = [kill_once(broken, chance) for _ in range(arguments.kills)]
        saved = broken.newest_checkpoint()
        broken.finish()
        require(broken.printed_steps()[0] == saved + 1, f"it did not resume from step {saved}")
        (lines, files), (expected_lines, expected_files) = broken.results(), unbroken.results()
    require(lines == expected_lines, "metrics.jsonl differs from the unbroken run's")
    require(len(files) == RANKS and files == expected_files, "the final state differs")
    print(
        f"{len(kills)} kills, {sum(in_save for in_save, _ in kills)} of them during a save. Each "
        f"restart resumed from the newest checkpoint, and repeated at most "
        f"{max(repeated for _, repeated in kills)} steps. After {steps} steps, the weights, the "
        "moments and the metrics equal the unbroken run's."
    )


if __name__ == "__main__":
    main()

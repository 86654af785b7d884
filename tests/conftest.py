import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# Idle OpenMP threads spin by default, which takes the cores from tests that run in parallel. The
# variable applies to the program too, and must be set before PyTorch is imported.
os.environ["OMP_WAIT_POLICY"] = "passive"

from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("CPU_BUILD", ROOT / "build"))
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(BUILD / "bin/runtime"))


class Runtime:
    """Runs the program in a scratch folder, under a deadline."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = 0
        self.deadline_seconds = 300
        (folder / "exp.toml").write_text(
            '[model]\nplugin = "esm2"\n[data]\nplugin = "tensors"\npath = "samples.safetensors"\n'
            'shuffle = false\n[run]\ndevice = "cpu"\n'
        )

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refusal(self, *arguments):
        """Returns the message with which the program refuses bad input."""
        result = self.attempt(*arguments)
        assert result.returncode == 2, result.stderr
        return result.stderr

    def attempt(self, *arguments):
        return subprocess.run(
            [PROGRAM, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")},
            capture_output=True,
            text=True,
            timeout=self.deadline_seconds,
            check=False,
        )

    def train(self, *arguments):
        """Returns the run's folder and its metrics."""
        self.runs += 1
        run = self.folder / f"run-{self.runs}"
        self("run", "exp.toml", f"run.dir={run}", *arguments)
        return run, [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]

    def export(self, source, *arguments):
        out = source / "exported"
        self("export", source, out, *arguments)
        return out

    def prepare(self, *arguments):
        """Returns each sample's fields."""
        shutil.rmtree(self.folder / "prepared", ignore_errors=True)
        self("prepare", "exp.toml", "--out=prepared", *arguments)
        samples = {}
        for path in (self.folder / "prepared").iterdir():
            for name, tensor in load_file(path).items():
                samples.setdefault(name.split(".")[0], {})[name.split(".")[1]] = tensor
        return [samples[name] for name in sorted(samples)]

    def evaluate(self, *arguments):
        return json.loads(self("eval", "exp.toml", *arguments))["val_loss"]


@pytest.fixture
def runtime(tmp_path):
    return Runtime(tmp_path)

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

# Idle OpenMP threads spin by default, which takes the cores from tests that run in parallel. The
# variable applies to the program too, and must be set before PyTorch is imported.
os.environ["OMP_WAIT_POLICY"] = "passive"

from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("CPU_BUILD", ROOT / "build"))
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(BUILD / "bin/runtime"))
IS_EXHAUSTIVE = os.environ.get("RUNTIME_EXHAUSTIVE") == "1"


class Runtime:
    """Runs the program in a scratch folder, under a deadline."""

    def __init__(self, folder, fork_server):
        self.folder = folder
        self.fork_server = fork_server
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
        command = [PROGRAM, *map(str, arguments)]
        # A library can be preloaded only into a fresh process.
        server = None if "LD_PRELOAD" in os.environ else self.fork_server
        with subprocess.Popen(
            [BUILD / "tests/fork_client", *command] if server else command,
            cwd=self.folder,
            env=os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")},
            stdin=server,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as process:
            try:
                output = process.communicate(timeout=self.deadline_seconds)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, *output)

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


@pytest.fixture(scope="session")
def fork_server():
    """The socket of a process that has loaded the program; see harness/fork_server.c."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    preload = {"LD_PRELOAD": str(BUILD / "tests/libfork_server.so")}
    with theirs:
        server = subprocess.Popen([PROGRAM], stdin=theirs, env=os.environ | preload)
    with server, ours:
        yield ours


@pytest.fixture
def runtime(tmp_path, request):
    # The release tests swap the program and measure its memory, so they start it afresh.
    is_peer = any(request.path.is_relative_to(ROOT / "tests" / n) for n in ("peers", "latest"))
    forks = is_peer and not IS_EXHAUSTIVE and "RUNTIME_PROGRAM" not in os.environ
    return Runtime(tmp_path, request.getfixturevalue("fork_server") if forks else None)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from s3_server import S3Server  # Only the peers environment has its client.

    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty folder on the S3 server, which the program reaches through a proxy."""
    from buckets import Bucket

    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    bucket = Bucket(s3_server)
    for name, value in (s3_server.environment | {"AWS_ENDPOINT_URL": bucket.proxy.address}).items():
        monkeypatch.setenv(name, value)
    yield bucket
    bucket.proxy.stop()


@pytest.fixture
def empty_hub(monkeypatch):
    """A mock of the Hub, at which the program and huggingface_hub are pointed."""
    from mock_hub import MockHub

    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    hub = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.api.address)
    yield hub
    hub.api.stop()
    hub.store.stop()

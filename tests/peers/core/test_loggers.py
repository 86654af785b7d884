"""The real W&B client, offline, gets what metrics.jsonl has. No logger can stop a run."""

import json
import os
import subprocess

import pytest
from conftest import ROOT
from corpora import TINY_ESM2, metrics_of
from esm2_reference import write_samples
from hub_clients import files_of
from test_tensorboard import ANSWERING, FASHION

PYTHON = ROOT / ".env/services/bin/python"
RUN = ["run", "exp.toml", "run.dir=run", *TINY_ESM2, "logger.wandb.project=proteins"]
API_KEY = "5ec2e7" * 6 + "beef"


@pytest.fixture(autouse=True)
def offline(runtime, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(runtime.folder))
    monkeypatch.setenv("RUNTIME_PYTHON", str(PYTHON))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    write_samples(runtime.folder)


def take_records(runtime):
    """Returns the latest launch's records by their kind, and hides its file from the next call."""
    (file,) = runtime.folder.glob("run/wandb/offline-run-*/*.wandb")
    reader = [PYTHON, ROOT / "tests/peers/harness/read_wandb.py", file]
    by_kind = {}
    for record in json.loads(subprocess.check_output(reader, timeout=60)):
        for kind, value in record.items():
            by_kind.setdefault(kind, []).append(value)
    file.rename(file.with_suffix(".read"))
    return by_kind


def as_dict(items):
    return {
        item.get("key") or "/".join(item["nested_key"]): json.loads(item["value_json"])
        for item in items
    }


def history_of(records):
    lines = (as_dict(line["item"]) for line in records["history"])
    return [{key: value for key, value in line.items() if key[0] != "_"} for line in lines]


def test_a_resumed_run_continues_its_wandb_run(runtime):
    settings = [*RUN, "validation.path=samples.safetensors", "logger.wandb.tags=[a,b]"]
    runtime(*settings, "train.steps=2", "optimizer.lr=0.01")
    first = take_records(runtime)
    runtime(*settings, "train.steps=4", "optimizer.lr=0.01", "--nproc=2", "--strategy=ddp")
    second = take_records(runtime)
    assert history_of(first) + history_of(second) == metrics_of(runtime, "run")

    run, continued = first["run"][0], second["run"][0]
    assert (run["project"], run["display_name"], run["tags"]) == ("proteins", "run", ["a", "b"])
    assert continued["run_id"] == run["run_id"]
    config = as_dict(run["config"]["update"])
    assert (config["optimizer.lr"], config["data.shuffle"]) == (0.01, False)
    assert second["exit"][0].get("exit_code", 0) == 0
    written = files_of(runtime.folder / "run")
    assert not [name for name, data in written.items() if API_KEY.encode() in data]


def test_sampled_images_reach_wandb(runtime):
    runtime("run", *FASHION, "train.steps=1")
    runtime("sample", *FASHION, "--out=drawn", "sample.per_class=1", "logger.wandb.mode=offline")
    (line,) = history_of(take_records(runtime))
    assert (line["step"], line["samples/count"], line["samples/captions"][0]) == (1, 11, "grid")
    (stored,) = runtime.folder.glob("run/wandb/offline-run-*/files/" + line["samples/filenames"][0])
    assert stored.read_bytes() == (runtime.folder / "drawn/grid.png").read_bytes()


def test_answers_during_training_reach_wandb_as_text(runtime):
    runtime("run", *ANSWERING, "logger.wandb.mode=offline")
    lines = [line for line in history_of(take_records(runtime)) if "samples/answers/path" in line]
    assert [line["step"] for line in lines] == [1, 2]
    (stored,) = runtime.folder.glob(
        "run/wandb/offline-run-*/files/" + lines[1]["samples/answers/path"]
    )
    assert "Prompt: What is &lt;b&gt;this?" in stored.read_text()


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("exit 1", "continues without [logger.wandb]"),
        ("read line; echo {} >&0", "[logger.wandb] failed, and the run continues"),
        ("exec >/dev/null 2>&1; cat", "[logger.wandb] has not finished within 0.2 s"),
    ],
    ids=["fails to start", "fails later", "stalls"],
)
def test_a_logger_cannot_stop_or_slow_a_run(runtime, monkeypatch, script, warning):
    (python := runtime.folder / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setenv("RUNTIME_PYTHON", str(python))
    result = runtime.attempt(
        *RUN, "train.steps=30", "checkpoint.every_steps=10", "log.finish_seconds=0.2"
    )
    assert result.returncode == 0 and result.stderr.count(warning) == 1, result.stderr
    assert len(metrics_of(runtime, "run")) == 30

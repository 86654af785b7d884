"""Checkpoints in S3 keep the promises of those on disk."""

import itertools
import json
import random
import shutil
import signal
import threading
import time

import pytest
import torch
from buckets import send_error
from conftest import IS_EXHAUSTIVE
from corpora import PROTEINS, metrics_of, results, write_proteins
from hub_clients import finish, start
from safetensors.torch import load_file

DATA = [*PROTEINS, "data.path=set", "data.streaming=true", "data.shuffle_shards=2"]
DATA += ["train.batch_samples=4", "model.hidden_dropout_prob=0.1", "run.threads=1"]


@pytest.fixture
def run(runtime, bucket):
    write_proteins(runtime.folder / "set")
    return ["run", "exp.toml", "run.dir=run", f"checkpoint.dir={bucket.url}/saved", *DATA]


def steps_in(bucket):
    return sorted({name.split("/")[0] for name in bucket.names("saved")} - {".lock"})


def exported(runtime, source):
    shutil.rmtree(runtime.folder / "out", ignore_errors=True)
    runtime("export", source, "out")
    return load_file(runtime.folder / "out/model.safetensors")


def assert_same_run(runtime, *settings):
    unbroken, metrics = runtime.train(*DATA, *settings)
    assert results(metrics_of(runtime, "run")) == results(metrics)
    weights = exported(runtime, "run")
    torch.testing.assert_close(weights, exported(runtime, unbroken), rtol=0, atol=0)


def test_a_run_saves_prunes_resumes_and_exports(runtime, bucket, run):
    saving = ["checkpoint.every_steps=1", "checkpoint.keep=2"]
    runtime(*run, *saving, "train.steps=3")
    runtime(*run, *saving, "train.steps=5")
    assert steps_in(bucket) == ["step-4", "step-5"]
    assert not (runtime.folder / "run/checkpoints").exists()
    assert_same_run(runtime, "train.steps=5")

    # Each kind of starting weights in S3 scores as the run does.
    scored = [*DATA, "validation.path=set"]
    loss = runtime.evaluate(*scored, "model.from=run-1/checkpoints/step-5")
    bucket.upload(runtime.folder / "out")
    for name in ("saved/step-5", "out", "out/model.safetensors"):
        assert runtime.evaluate(*scored, f"model.from={bucket.url}/{name}") == loss
    assert runtime.evaluate(*run[2:], "validation.path=set") == loss
    torch.testing.assert_close(exported(runtime, f"{bucket.url}/saved"), exported(runtime, "run"))


def test_the_manifest_goes_last_and_a_rank_reads_only_its_files(runtime, bucket, run):
    layout = ["--nproc=4", "--strategy=fsdp"]
    runtime(*run, "train.steps=1", *layout)
    written = [p for method, p, _ in bucket.proxy.requests if method == "PUT" and "step-1" in p]
    assert written[-1].endswith("manifest.json")
    assert sum("rank-" in path for path in written) == 4

    bucket.proxy.requests.clear()
    runtime(*run, "train.steps=2", *layout)
    headers = [
        path
        for method, path, sent in bucket.proxy.requests
        if method == "GET" and "/rank-" in path and sent["Range"].startswith("bytes=0-")
    ]
    # Rank 0's file also has what is too small to shard.
    assert 4 <= len(headers) < 4 * 4
    runtime(*run, "train.steps=3", "--nproc=2", "--strategy=tp")
    expected = runtime.train(*DATA, "train.steps=3")[1]
    assert metrics_of(runtime, "run")[2]["loss"] == pytest.approx(expected[2]["loss"], rel=1e-4)


def test_a_large_file_goes_in_parts_through_faults(runtime, bucket, run):
    large = ["model.intermediate_size=100000", "train.batch_samples=1"]
    faults = iter([lambda request: send_error(request, 503, "SlowDown"), lambda request: True])
    bucket.fault = lambda r: "partNumber" in r.path and (fault := next(faults, None)) and fault(r)
    runtime(*run, *large, "train.steps=1")
    assert sum("partNumber" in path for _, path, _ in bucket.proxy.requests) == 3 + 2
    runtime(*run, *large, "train.steps=2")
    assert_same_run(runtime, *large, "train.steps=2")


def test_a_damaged_checkpoint_gives_way_to_the_one_before(runtime, bucket, run):
    runtime(*run, "train.steps=2", "checkpoint.every_steps=1")
    (name,) = (f"saved/step-2/{n}" for n in bucket.names("saved/step-2") if n.startswith("rank-"))
    bucket.write(name, bucket.read(name)[:-4] + b"oops")
    runtime(*run, "train.steps=3")
    assert steps_in(bucket) == ["step-1", "step-2.damaged", "step-3"]
    assert_same_run(runtime, "train.steps=3")


def test_a_kill_at_any_write_loses_nothing(runtime, bucket, run):
    """Each launch is killed one request later, in a save or in the pruning after it."""
    run += ["checkpoint.every_steps=1", "checkpoint.keep=1", "checkpoint.async=false"]
    runtime(*run, "train.steps=1")
    for count in range(0, 12, 1 if IS_EXHAUSTIVE else 2):
        writes = itertools.count()

        def kill(request, count=count, writes=writes):
            if request.command in ("PUT", "DELETE") and "step-" in request.path:
                if next(writes) == count:
                    process.kill()  # noqa: B023 It is this launch's.
                return process.poll() is not None  # noqa: B023

        bucket.fault = kill
        process = start(runtime, *run, "train.steps=20")
        assert process.wait(120) == -signal.SIGKILL, process.stderr.read()
        process.communicate()
        assert any(name.endswith("manifest.json") for name in bucket.names("saved"))
    bucket.fault = lambda request: False
    runtime(*run, "train.steps=20")
    manifest = json.loads(bucket.read("saved/step-20/manifest.json"))
    listed = {"manifest.json", *manifest["rank_files"], *manifest["model_files"]}
    assert set(bucket.names("saved")) == {".lock"} | {f"step-20/{name}" for name in listed}
    assert_same_run(runtime, "train.steps=20")


def test_kills_and_a_restart_of_the_server_change_no_bit(runtime, bucket, run, s3_server):
    kills, chance = 20 if IS_EXHAUSTIVE else 2, random.Random(0)
    length = [f"train.steps={60 * (kills + 2)}", "--nproc=2", "--strategy=fsdp"]
    run += [f"data.path={bucket.upload(runtime.folder / 'set')}", *length]
    run += ["checkpoint.every_steps=5", "checkpoint.keep=2"]
    saved = threading.Event()

    def notice(request):
        if request.command == "PUT" and request.path.endswith("manifest.json"):
            saved.set()

    bucket.fault = notice
    for launch in range(kills + 1):
        shutil.rmtree(runtime.folder / "cache", ignore_errors=True)
        saved.clear()
        with open(runtime.folder / "log", "a") as log:
            process = start(runtime, *run, stderr=log)
        assert saved.wait(120), (runtime.folder / "log").read_text()
        time.sleep(chance.uniform(0, 0.1))
        if launch < kills:
            process.kill()
            process.communicate()
            assert process.returncode == -signal.SIGKILL
    s3_server.kill()
    s3_server.start()
    finish(process)
    assert "trying again" in (runtime.folder / "log").read_text()
    assert_same_run(runtime, *length)


def test_a_second_job_is_refused(runtime, bucket, run):
    first = start(runtime, *run, "train.steps=1000000", "log.every_steps=1000")
    try:
        next(line for line in first.stderr if "step" in line and "loss" in line)
        message = runtime.refusal(*run, "run.dir=second", "train.steps=1")
        assert f"another job is writing to {bucket.url}/saved" in message

        # A job whose lock another has taken saves nothing more there.
        bucket.write("saved/.lock", b"another job\n")
        first.terminate()
        first.communicate(timeout=120)
    finally:
        first.kill()
    assert not any(name.endswith("manifest.json") for name in bucket.names("saved"))
    assert any(
        name.endswith("manifest.json") for name in bucket.names(f"saved.rescued-{first.pid}")
    )


def test_another_runs_checkpoints_are_left_alone(runtime, bucket, run):
    runtime(*run, "train.steps=1")
    assert "to take that run over" in runtime.refusal(*run, "run.dir=second", "train.steps=2")
    for name in bucket.names("saved"):
        bucket.delete(f"saved/{name}")
    assert f"{bucket.url}/saved" in runtime.refusal(*run, "train.steps=2")

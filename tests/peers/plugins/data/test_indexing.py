"""An index that takes long says so, lets other nodes wait for it, and continues after a kill."""

import json
import time

from corpora import TEXT, documents, metrics_of, results, save_model
from hub_clients import finish, free_port, start


def test_a_killed_index_continues_and_nodes_wait_for_it(runtime, bucket):
    save_model(runtime)
    (folder := runtime.folder / "set").mkdir()
    for number, text in enumerate(documents(24)):
        (folder / f"{number:02}.jsonl").write_text(json.dumps({"text": text}) + "\n" * 1000)
    settings = [*TEXT, "train.epochs=1", "train.batch_samples=8", "run.threads=1", "--strategy=ddp"]
    run = ["run", "exp.toml", "run.dir=run", *settings, f"data.path={bucket.upload(folder)}"]
    bucket.fault = lambda request: time.sleep(0.25 * ("jsonl" in request.path))

    first = start(runtime, *run)
    deadline = time.monotonic() + 60
    while not list(runtime.folder.glob("cache/runtime/*.mark")):
        assert first.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)
    first.kill()
    first.communicate()
    for block in runtime.folder.glob("cache/runtime/blocks/*"):
        block.unlink()
    bucket.fetched("")

    # The rest takes 5 s, which is longer than the timeouts.
    run += ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    run += ["run.timeout_seconds=3", "run.startup_timeout_seconds=3"]
    with open(runtime.folder / "log", "a") as log:
        for node in [start(runtime, *run, f"--node-rank={i}", stderr=log) for i in range(2)]:
            finish(node)
    assert "00.jsonl" not in bucket.fetched("jsonl")
    log = (runtime.folder / "log").read_text()
    assert "waiting for another process, which is indexing s3://" in log
    expected = runtime.train(*settings, "data.path=set", "--nproc=2")[1]
    assert results(metrics_of(runtime, "run")) == results(expected)

"""Data in S3 and on the Hub gives the run of a local copy, whatever the server does."""

import gzip
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from buckets import send_error
from conversation_files import VLM, save_llava, turns, write_records
from corpora import PROTEINS, TEXT, TINY_ESM2, results, save_model, write_proteins, write_table
from esm2_reference import write_samples
from hub_clients import files_of, library
from mock_hub import broken_after
from s3_server import KEY_ID, SECRET
from test_image_pairs import SETTINGS, members_of, write_tar

SHORT = ["train.steps=3", "train.batch_samples=4", "checkpoint.enabled=false"]
STREAMED = [*PROTEINS, "data.streaming=true", "data.shuffle_shards=2"]
RUN = ["run", "exp.toml", "run.dir=run"]
CODES = ["model.plugin=gpt_c2i", "model.n_layer=1", "model.dim=16", "model.n_head=2"]
CODES += ["model.block_size=4", "model.vocab_size=9", "data.plugin=image_codes"]
DATASET = "datasets/lab/proteins"


def trained(runtime, *settings):
    return results(runtime.train(*SHORT, *settings)[1])


def test_every_dataset_reads_from_s3(runtime, bucket):
    folder = write_proteins(runtime.folder / "set/proteins").parent
    (folder / "a.fasta.gz").write_bytes(gzip.compress(b">a\nMKVLAAW\n>b\nWWHHPQ\n"))
    write_samples(folder)
    write_tar(folder / "pairs/0.tar", members_of("abc"))
    for kind, shape in [("codes", (1, 2, 4)), ("labels", (1,))]:
        (part := folder / f"codes/imagenet256_{kind}").mkdir(parents=True)
        for number in range(3):
            np.save(part / f"{number}.npy", np.full(shape, number))
    save_llava(runtime, "clip")
    write_records(
        runtime, [{"image": f"{i}.png", "messages": turns("<image>Q", "A")} for i in (0, 1)]
    )
    (folder / "chat").mkdir()
    for name in ("talk.jsonl", "0.png", "1.png"):
        shutil.move(runtime.folder / name, folder / "chat")
    url = bucket.upload(folder)
    for settings, path in [
        (STREAMED, "proteins"),
        (PROTEINS, "**/0{1..3}.parquet"),
        (PROTEINS, "*.gz"),
        (TINY_ESM2, "samples.safetensors"),
        (SETTINGS, "pairs/"),
        (CODES, "codes"),
        (VLM, "chat/talk.jsonl"),
    ]:
        local = trained(runtime, *settings, f"data.path=set/{path}")
        assert trained(runtime, *settings, f"data.path={url}/{path}") == local


def test_a_run_reads_only_the_shards_that_it_needs(runtime, bucket):
    url = bucket.upload(write_proteins(runtime.folder / "set", shards=40))
    run = [*RUN, *STREAMED, f"data.path={url}", "train.batch_samples=2"]
    runtime(*run, "train.steps=1")
    # Three files identify the data, and the next two shards may be fetched ahead.
    assert 2 <= len(bucket.fetched("parquet")) <= 7
    runtime(*run, "train.steps=101")
    assert len(bucket.fetched("parquet")) > 12
    shutil.rmtree(runtime.folder / "cache")
    runtime(*run, "train.steps=102", "--nproc=2", "--strategy=ddp")
    assert 2 <= len(bucket.fetched("parquet")) <= 7


def test_the_cache_stays_within_its_limit(runtime, bucket):
    save_model(runtime)
    padding = " " * (1 << 20)
    for shard in range(24):
        bucket.write(f"set/{shard}.jsonl", f'{{"text": "Shard {shard}"}}{padding}\n'.encode())
    blocks, sizes = runtime.folder / "cache/runtime/blocks", []

    def measure(request):
        sizes.append(sum(path.stat().st_size for path in blocks.glob("[!.]*") if path.exists()))

    bucket.fault = measure
    settings = [*TEXT, f"data.path={bucket.url}/set", "data.streaming=true"]
    limited = trained(runtime, *settings, "train.steps=12", "remote.cache_gib=0.01")
    assert 5 << 20 < max(sizes) <= 0.01 * (1 << 30)
    for block in blocks.glob("*-0"):  # A crash of the node may leave this.
        block.write_bytes(bytes(block.stat().st_size))
    assert trained(runtime, *settings, "train.steps=12") == limited


def test_faults_of_the_server_change_nothing(runtime, bucket):
    url = bucket.upload(write_proteins(runtime.folder / "set"))
    faults = itertools.cycle(
        [
            lambda request: send_error(request, 503, "SlowDown"),
            lambda request: False,
            lambda request: bucket.forward(request, keep=20),
            lambda request: False,
            lambda request: send_error(request, 500, "InternalError"),
            lambda request: True,  # The connection closes with no answer.
            lambda request: False,
        ]
    )
    bucket.fault = lambda request: next(faults)(request)
    remote = trained(runtime, *STREAMED, f"data.path={url}", "train.steps=12")
    assert remote == trained(runtime, *STREAMED, "data.path=set", "train.steps=12")

    bucket.fault = lambda request: send_error(request, 503, "SlowDown")
    result = runtime.attempt(
        *RUN, *SHORT, *STREAMED, f"data.path={url}", "remote.retry_seconds=0.3"
    )
    assert result.returncode == 1 and url in result.stderr and "503" in result.stderr


def test_a_listing_is_followed_through_its_pages(runtime, bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: bucket.write(f"set/{i}.md", b""), range(1001)))
    bucket.write("set/last.fasta", b">a\nMKVLAAW\n")
    assert trained(runtime, *PROTEINS, f"data.path={bucket.url}/set")[0]["tokens"] == 4 * 9
    assert any("continuation-token" in path for _, path, _ in bucket.proxy.requests)


def test_an_object_that_changes_stops_the_run(runtime, bucket):
    url = bucket.upload(write_proteins(runtime.folder / "set"))
    other = files_of(write_proteins(runtime.folder / "other", seed=1))

    def replace(request):
        if request.command == "GET" and request.path.endswith("/02.parquet"):
            bucket.write("set/02.parquet", other["02.parquet"])

    bucket.fault = replace
    settings = [*STREAMED, f"data.path={url}", "train.steps=20", "data.max_skipped=99"]
    result = runtime.attempt(*RUN, *SHORT, *settings)
    assert result.returncode == 1
    assert f"{url}/02.parquet" in result.stderr and "changed" in result.stderr


def test_a_refusal_names_the_url_and_the_cause_but_no_secret(runtime, bucket, monkeypatch):
    url = bucket.upload(write_proteins(runtime.folder / "set"))

    def refusal(path):
        message = runtime.refusal(*RUN, *SHORT, *PROTEINS, f"data.path={path}")
        assert SECRET not in message
        return message

    assert f"{url}/09.parquet" in refusal(f"{url}/09.parquet")
    assert f"{url}/*.fasta" in refusal(f"{url}/*.fasta")
    assert "NoSuchBucket" in refusal("s3://absent/set")
    assert "AWS_*" in refusal(f"s3://{KEY_ID}:{SECRET}@bucket/set")
    assert "expected a path, s3://" in refusal(f"https://{KEY_ID}:{SECRET}@127.0.0.1/set")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert f"{url}: " in (message := refusal(url)) and "SignatureDoesNotMatch" in message
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "no credentials were found" in refusal(url)

    # A profile gives the credentials and the endpoint, and neither reaches a file.
    (profile := runtime.folder / "profile").write_text(
        f"[profile lab]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n"
        f"endpoint_url={bucket.proxy.address}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(profile))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("HTTPS_PROXY", bucket.proxy.address)  # A fault must not reach AWS.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    runtime(*RUN, *PROTEINS, f"data.path={url}", "train.steps=1")
    written = files_of(runtime.folder / "run") | files_of(runtime.folder / "cache")
    assert not [name for name, data in written.items() if SECRET.encode() in data]


@pytest.fixture
def hub(runtime, empty_hub):
    hub = empty_hub
    write_proteins(runtime.folder / "set/data/train")
    hub.files = files_of(runtime.folder / "set") | {"README.md": b"Proteins"}
    hub.publish(DATASET, hub.files)
    return hub


def test_a_hub_dataset_has_the_files_that_huggingface_hub_finds(runtime, hub, monkeypatch):
    write_proteins(runtime.folder / "new/data/train", seed=1)
    hub.publish(DATASET, files_of(runtime.folder / "new"), revision="refs/pr/1")
    hub.token = "hf_secret"
    path = f"hf://{DATASET}/data/*/0[0-4].parquet"
    assert "HF_TOKEN" in runtime.refusal(*RUN, *SHORT, *STREAMED, f"data.path={path}")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.faults = [broken_after(100)] * 2

    for copy, url in [("main", path), ("pr", f"hf://{DATASET}@refs/pr/1/**/*.parquet")]:
        (runtime.folder / copy).mkdir()
        run, metrics = runtime.train(*SHORT, *STREAMED, f"data.path={url}")
        assert not [name for name, data in files_of(run).items() if b"hf_secret" in data]
        library(
            runtime,
            f"for name in (files := HfFileSystem()).glob({url!r}):\n"
            f"  open('{runtime.folder / copy}/' + name[-10:], 'wb').write(files.open(name).read())",
        )
        assert results(metrics) == trained(runtime, *STREAMED, f"data.path={copy}")
    assert not any("Authorization" in headers for _, _, headers in hub.store.requests)
    missing = f"hf://{DATASET}/data/test/00.parquet"
    assert missing in runtime.refusal(*RUN, *SHORT, *STREAMED, f"data.path={missing}")


def test_a_run_keeps_the_commit_that_it_started_with(runtime, hub):
    expected = trained(runtime, *STREAMED, "data.path=set/data/train", "train.steps=15")
    other = files_of(write_proteins(runtime.folder / "new/data/train", seed=1).parents[1])
    hub.edit_listing = lambda entries: hub.publish(DATASET, other) and entries
    path = f"data.path=hf://{DATASET}/data/train"
    assert trained(runtime, *STREAMED, path, "train.steps=15") == expected


def test_a_hub_dataset_is_read_by_its_splits(runtime, hub):
    save_model(runtime)
    for split, texts in [("train", ["One", "Two"]), ("test", ["Three"])]:
        write_table(runtime.folder / f"text/data/{split}-00000-of-00001.parquet", {"text": texts})
    hub.publish("datasets/lab/text", files_of(runtime.folder / "text"))
    settings = [*TEXT, "validation.split=test"]
    local = trained(runtime, *settings, "data.path=text")
    assert trained(runtime, *settings, "data.path=hf://datasets/lab/text") == local

"""Names on the Hugging Face Hub. Only the last test reaches beyond loopback."""

import json
import os
import pty
import shutil
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress

import flux_reference
import pytest
import tomllib
import vlm_reference
from conftest import ROOT
from esm2_reference import loss_of, random_model, write_samples
from hub_clients import cache_of, files_of, finish, free_port, library, start
from huggingface_hub.utils import WeakFileLock
from inputs import downloaded
from mock_hub import MockHub, Server, broken_after, entry_of, whole

NAME, WEIGHTS = "lab/tiny", "model.safetensors"
FROM = f"model.from={NAME}"
EVAL, RUN = ["eval", "exp.toml"], ["run", "exp.toml", "run.dir=run", FROM]
UNUSED = ["README.md", "pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5"]
UNUSED += ["model.fp16.safetensors", "onnx/model.onnx", "onnx/config.json"]


def recorded(runtime):
    return tomllib.loads((runtime.folder / "run/config.toml").read_text())["model"]


@pytest.fixture
def hub(runtime, empty_hub):
    hub = empty_hub
    model = random_model().eval()
    model.save_pretrained(runtime.folder / "saved")
    hub.files = files_of(runtime.folder / "saved")
    hub.commit = hub.publish(NAME, hub.files | {path: path.encode() for path in UNUSED})
    hub.loss = pytest.approx(loss_of(model, write_samples(runtime.folder)).item(), rel=1e-4)
    return hub


def publish_changed(hub, **options):
    return hub.publish(NAME, hub.files | {"news.txt": b"new"}, **options)


def test_only_what_is_needed_comes_and_only_once(runtime, hub):
    assert runtime.evaluate(FROM, "--nproc=3", "--strategy=fsdp") == hub.loss
    assert runtime.evaluate(FROM) == hub.loss
    assert hub.downloads() == ["config.json", WEIGHTS]
    hub.api.requests.clear()
    assert runtime.evaluate(f"{FROM}@{hub.commit}") == hub.loss
    assert hub.api.requests == []

    publish_changed(hub)
    assert runtime.evaluate(FROM) == hub.loss
    assert hub.downloads() == ["news.txt"]


def test_a_repositorys_python_files_come_but_never_run(runtime, hub):
    code = b"open('ran', 'w')"
    hub.publish(NAME, hub.files | {"modeling_own.py": code, "scripts/convert.py": code})
    assert runtime.evaluate(FROM) == hub.loss
    assert sorted(hub.downloads()) == ["config.json", WEIGHTS, "modeling_own.py"]
    assert not (runtime.folder / "ran").exists()


def test_the_library_finds_our_download(runtime, hub, monkeypatch):
    runtime.evaluate(FROM)
    hub.store.requests.clear()
    library(runtime, f"hf_hub_download('{NAME}', '{WEIGHTS}')")
    assert hub.store.requests == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    folder = library(runtime, f"print(snapshot_download('{NAME}'))")
    assert files_of(runtime.folder / folder) == hub.files
    scan = "c = scan_cache_dir(); print(c.warnings, [(r.nb_files, *r.refs) for r in c.repos])"
    assert library(runtime, scan) == "[] [(2, 'main')]"


@pytest.mark.parametrize(
    "code",
    [
        f"snapshot_download('{NAME}')",
        f"for file in ['config.json', '{WEIGHTS}']: hf_hub_download('{NAME}', file)",
    ],
)
def test_we_find_the_librarys_download(runtime, hub, monkeypatch, code):
    library(runtime, code)
    hub.api.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    assert runtime.evaluate(FROM) == hub.loss
    assert hub.api.requests == []
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert runtime.evaluate(FROM) == hub.loss
    assert hub.downloads() == []


def test_we_wait_for_the_librarys_lock(runtime, hub):
    sha256 = entry_of(WEIGHTS, hub.files[WEIGHTS])["lfs"]["oid"]
    lock = cache_of(runtime) / f".locks/models--lab--tiny/{sha256}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = start(runtime, *EVAL, FROM)
        assert any("waiting for another process" in line for line in process.stderr)
        (cache_of(runtime) / f"models--lab--tiny/blobs/{sha256}").write_bytes(hub.files[WEIGHTS])
    assert json.loads(finish(process))["val_loss"] == hub.loss
    assert hub.downloads() == ["config.json"]


def test_revisions_folders_files_and_shards(runtime, hub):
    model = random_model().eval()
    model.save_pretrained(runtime.folder / "shards/a b", max_shard_size="20KB")
    shards = files_of(runtime.folder / "shards")
    assert len(shards) > 3
    hub.publish(NAME, shards | {"a b/consolidated.safetensors": b"again"}, revision="refs/pr/1")
    expected = runtime.evaluate("model.from=shards/a b")
    assert runtime.evaluate(f"{FROM}/a b@refs/pr/1") == expected
    assert hub.downloads() == sorted(shards)
    assert (cache_of(runtime) / "models--lab--tiny/refs/refs/pr/1").exists()
    assert "a b/config.json" in runtime.refusal(*EVAL, f"{FROM}@refs/pr/1")

    hub.publish("lab/two", hub.files | {"other.safetensors": hub.files[WEIGHTS]})
    assert runtime.evaluate("model.from=lab/two/other.safetensors") == hub.loss
    assert WEIGHTS not in hub.downloads()
    assert "it has no third.pt" in runtime.refusal(*EVAL, "model.from=lab/two/third.pt")


def test_a_local_path_wins_and_a_slip_is_explained_both_ways(runtime, hub):
    message = runtime.refusal(*EVAL, "model.from=lab/tinny")
    for part in [f"{runtime.folder}/lab/tinny does not exist", "Hugging Face", "404"]:
        assert part in message
    hub.api.requests.clear()
    shutil.copytree(runtime.folder / "saved", runtime.folder / NAME)
    assert runtime.evaluate(FROM) == hub.loss
    for slip in ["./lab/x", "lab/tiny/export", "lab/x.safetensors", "lab/a--b", "a/b@../c", "a/b/"]:
        assert "does not exist; expected" in runtime.refusal(*EVAL, f"model.from={slip}")
    assert hub.api.requests == []


def test_a_download_resumes_within_a_launch_and_after_a_kill(runtime, hub):
    reached, killed = threading.Event(), threading.Event()

    def stall(*arguments):
        reached.set()
        killed.wait(60)

    def busy(handler, *arguments):
        handler.send(503, b"busy")

    hub.faults = [broken_after(1000), busy, broken_after(500), stall]
    process = start(runtime, *EVAL, FROM)
    assert reached.wait(60)
    process.kill()
    process.communicate()
    killed.set()
    assert "will not do" in start_offline(runtime, f"{FROM}@{hub.commit}")
    assert runtime.evaluate(FROM) == hub.loss
    assert hub.offsets() == [None, *["bytes=1000-"] * 2, *["bytes=1500-"] * 2]


def start_offline(runtime, setting):
    process = start(runtime, *EVAL, setting, HF_HUB_OFFLINE="1")
    message = process.communicate(timeout=60)[1]
    assert process.returncode == 2, message
    return message


def test_a_silent_server_and_one_that_ignores_ranges(runtime, hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    done = threading.Event()
    hub.faults = [
        lambda *arguments: done.wait(60),
        broken_after(1000),
        lambda handler, contents, first: whole(handler, contents, 0),
    ]
    result = runtime.attempt(*EVAL, FROM)
    done.set()
    assert json.loads(result.stdout)["val_loss"] == hub.loss
    assert "too slow" in result.stderr
    assert hub.offsets() == [None, None, "bytes=1000-"]


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [(lambda b: b[::-1], "hash"), (lambda b: b[:-1], "hash"), (lambda b: b + b"!", "longer")],
)
def test_wrong_contents_never_enter_the_cache(runtime, hub, spoil, problem):
    hub.faults = [lambda handler, contents, first: whole(handler, spoil(contents), 0)] * 2
    result = runtime.attempt(*EVAL, FROM)
    assert result.returncode == 1
    assert problem in result.stderr
    assert not list(cache_of(runtime).rglob(WEIGHTS))
    hub.faults = []
    assert runtime.evaluate(FROM) == hub.loss


def test_a_truncated_blob_is_fetched_again(runtime, hub):
    runtime.evaluate(FROM)
    os.truncate(next(cache_of(runtime).rglob(WEIGHTS)), 100)
    assert "wrong size" in start_offline(runtime, FROM)
    assert runtime.evaluate(FROM) == hub.loss


def test_the_token_goes_to_the_hub_alone(runtime, hub, monkeypatch):
    hub.token = "hf_mock"
    hub.store.address = hub.store.address.replace("localhost", "127.0.0.1")  # only the port differs
    assert "set HF_TOKEN" in runtime.refusal(*EVAL, FROM)
    home = runtime.folder / "home"
    home.mkdir()
    (home / "token").write_text("hf_mock\n")
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    message = runtime.refusal(*EVAL, FROM)
    assert "token is valid" in message
    assert "hf_wrong" not in message
    monkeypatch.delenv("HF_TOKEN")
    assert runtime.evaluate(FROM) == hub.loss
    assert [headers.get("Authorization") for *_, headers in hub.store.requests] == [None]
    assert (home / "hub/models--lab--tiny/refs/main").read_text() == hub.commit

    # A repository that was renamed redirects within the Hub.
    def renamed(handler):
        if "lab/old" not in handler.path:
            return hub.answer(handler)
        return handler.send(307, headers={"Location": handler.path.replace("lab/old", NAME)})

    hub.api.answer = renamed
    monkeypatch.setenv("HF_HUB_CACHE", str(runtime.folder / "own"))
    assert runtime.evaluate("model.from=lab/old") == hub.loss
    assert (runtime.folder / "own/models--lab--old").exists()


def test_a_page_on_another_host_gets_no_token(runtime, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mock")
    other = Server(hub.answer)
    hub.api.address = other.address
    assert runtime.evaluate(FROM) == hub.loss
    other.stop()
    assert {headers.get("Authorization") for *_, headers in other.requests} == {None}


def test_proxies_and_certificates(runtime, hub, monkeypatch):
    proxy = Server(lambda h: hub.answer(h) if "/lab/" in h.path else hub.send_large(h))
    finish(start(runtime, *EVAL, FROM, HTTP_PROXY=proxy.address, HF_HOME="proxied"))
    proxy.stop()
    assert proxy.requests
    assert hub.api.requests == hub.store.requests == []

    key, certificate = runtime.folder / "key.pem", runtime.folder / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub(tls)
    secure.publish(NAME, hub.files)
    monkeypatch.setenv("HF_ENDPOINT", secure.api.address + "/")
    assert "certificate" in runtime.refusal(*EVAL, FROM)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert runtime.evaluate(FROM) == hub.loss
    secure.api.stop()
    secure.store.stop()


def test_no_name_leaves_its_folder(runtime, hub):
    def index(shard):
        return {"model.safetensors.index.json": json.dumps({"weight_map": {"a": shard}}).encode()}

    escaped = str(runtime.folder / "escaped.json")
    for path in ["../" * 6 + "escaped.json", escaped, "a/../../escaped.json", "a\0/escaped.json"]:
        hub.publish(NAME, hub.files | {path: b"{}"})
        assert "not inside its folder" in runtime.refusal(*EVAL, FROM)
    for shard in ["../escaped.json", escaped, ".."]:
        hub.publish(NAME, index(shard))
        assert "not in its folder" in runtime.refusal(*EVAL, FROM)
    hub.publish(NAME, hub.files)
    hub.edit_listing = lambda entries: [entry | {"oid": "../../escaped.json"} for entry in entries]
    assert "valid hash" in runtime.refusal(*EVAL, FROM)
    hub.edit_listing = lambda entries: [e | {"size": e.get("size", 0) + 0.5} for e in entries]
    assert "valid hash and size" in runtime.refusal(*EVAL, FROM)
    hub.refs[NAME, "main"] = "../../escaped.json"
    hub.commits[NAME, "../../escaped.json"] = {}
    assert "no commit" in runtime.refusal(*EVAL, FROM)
    assert not list(runtime.folder.rglob("escaped*"))


def test_a_run_keeps_its_commit_and_resumes_without_the_hub(runtime, hub, monkeypatch):
    runtime(*RUN, "train.steps=1")
    pinned = f"{NAME}@{hub.commit}"
    assert recorded(runtime)["from"] == pinned
    manifest = (runtime.folder / "run/checkpoints/step-1/manifest.json").read_text()
    assert pinned in manifest
    assert "snapshots" not in manifest

    newer = publish_changed(hub)
    runtime.evaluate(FROM)
    hub.api.requests.clear()
    for step, config in [(2, RUN), (3, ["run", "run/config.toml"])]:
        result = runtime.attempt(*config, f"train.steps={step}")
        assert f"resuming after step {step - 1}" in result.stderr
        assert "warning" not in result.stderr
    assert hub.api.requests == []
    assert (cache_of(runtime) / "models--lab--tiny/refs/main").read_text() == newer
    assert newer in runtime.attempt(*EVAL, "run.dir=run", f"{FROM}@main").stderr

    shutil.rmtree(cache_of(runtime))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    runtime(*RUN, "train.steps=4")
    assert recorded(runtime)["from"] == pinned


def test_a_local_source_that_is_lost_is_not_sought_on_the_hub(runtime, hub):
    shutil.copytree(runtime.folder / "saved", runtime.folder / NAME)
    for step in [1, 2, 3]:
        runtime(*RUN, f"train.steps={step}")
        shutil.rmtree(runtime.folder / "lab", ignore_errors=True)
    assert hub.api.requests == []


def test_a_rate_limit_is_waited_out(runtime, hub):
    times = []

    def limit(handler, contents, first):
        times.append(time.monotonic())
        if len(times) > 1:
            return whole(handler, contents, first)
        return handler.send(429, headers={"RateLimit": '"api";r=7;t=90, "resolvers"; t=1; r=0'})

    hub.faults = [limit, limit]
    assert runtime.evaluate(FROM) == hub.loss
    assert 2 <= times[1] - times[0] < 60


@pytest.mark.parametrize("name", ["HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"])
def test_paths_are_expanded_as_by_the_library(runtime, hub, name):
    variables = {"HOME": str(runtime.folder), "DISK": "d", name: "~/$DISK/${DISK}x/$NOT_SET"}
    finish(start(runtime, *EVAL, FROM, **variables))
    code = "from huggingface_hub.constants import HF_HUB_CACHE; print(HF_HUB_CACHE, end='')"
    cache = subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
    assert os.path.isdir(cache + b"/models--lab--tiny")


def test_a_copy_that_lacks_a_listed_file_is_refused(runtime, hub, monkeypatch):
    commit = hub.publish(NAME, hub.files | {"tokenizer_config.json": b"{}", "own.py": b"pass"})
    runtime.evaluate(FROM)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    snapshot = cache_of(runtime) / f"models--lab--tiny/snapshots/{commit}"
    (snapshot / "own.py").unlink()
    assert runtime.evaluate(FROM) == hub.loss
    (snapshot / "tokenizer_config.json").unlink()
    assert "it lacks tokenizer_config.json" in runtime.refusal(*EVAL, FROM)


def test_without_the_hub_the_cache_serves_with_a_warning(runtime, hub, monkeypatch):
    runtime.evaluate(FROM)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    result = runtime.attempt(*EVAL, FROM)
    assert json.loads(result.stdout)["val_loss"] == hub.loss
    assert "taken from the cache" in result.stderr
    assert "check the network" in runtime.refusal(*EVAL, "model.from=lab/other")


def two_nodes(runtime, *settings):
    flags = ["--nnodes=2", "--nproc=2", "--strategy=ddp", "--master-addr=127.0.0.1"]
    flags += [f"--master-port={free_port()}", *settings]
    return [
        start(runtime, *EVAL, *flags, f"--node-rank={i}", HF_HOME=f"node-{i}") for i in range(2)
    ]


def test_nodes_take_one_commit_and_wait_out_a_slow_download(runtime, hub):
    def moving(handler):
        hub.answer(handler)
        hub.publish(NAME, {"config.json": b"{}"})

    def slow(*arguments):
        time.sleep(8)
        whole(*arguments)

    hub.api.answer, hub.faults = moving, [slow]
    nodes = two_nodes(runtime, FROM, "run.startup_timeout_seconds=5")
    assert [json.loads(out)["val_loss"] for out in map(finish, nodes) if out] == [hub.loss]
    assert hub.downloads() == ["config.json"] * 2 + [WEIGHTS] * 2


def test_a_failed_download_ends_all_nodes(runtime, hub):
    hub.faults = [lambda handler, *arguments: handler.send(403)]
    for node in two_nodes(runtime, FROM):
        assert "status 403" in node.communicate(timeout=60)[1]
        assert node.returncode == 2


def test_a_terminal_shows_a_bar(runtime, hub):
    ours, theirs = pty.openpty()
    finish(start(runtime, *EVAL, FROM, stderr=theirs, TERM="xterm"))
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while piece := os.read(ours, 1 << 16):
            shown += piece
    os.close(ours)
    assert b"====] " in shown
    assert b"downloaded" not in shown


def test_a_pipeline_and_its_parts(runtime, hub):
    flux_reference.random_pipeline().save_pretrained(runtime.folder / "pipeline")
    flux_reference.write_samples(runtime.folder)
    files = files_of(runtime.folder / "pipeline")
    commit = hub.publish(
        NAME, files | {"flux1.safetensors": b"duplicate", "ae.safetensors": b"duplicate"}
    )
    flux = ["model.plugin=flux_controlnet", "model.encoders=false"]
    parts = ["model.controlnet_from={}/controlnet", "model.from={}"]
    expected = runtime.evaluate(*flux, *[part.format("pipeline") for part in parts])
    assert runtime.evaluate(*flux, *[part.format(NAME) for part in parts]) == expected
    assert not {"flux1.safetensors", "ae.safetensors"} & set(hub.downloads())
    assert files_of(cache_of(runtime) / "models--lab--tiny/snapshots" / commit) == files

    runtime(*RUN, *flux, "train.steps=1")
    manifest = json.loads((runtime.folder / "run/checkpoints/step-1/manifest.json").read_text())
    assert f"{NAME}/transformer@{commit}" in [s["path"] for s in manifest["sources"].values()]
    result = start(runtime, *RUN, *flux, "train.steps=2", HF_HOME="another").communicate()[1]
    assert "resuming after step 1" in result
    assert "warning" not in result


def test_a_tokenizer_brings_no_weights(runtime, hub):
    model = vlm_reference.pixtral()
    model.save_pretrained(runtime.folder / "model")
    vlm_reference.write_samples(runtime.folder, model.config)
    tokenizer = {"tokenizer.json": (ROOT / "data/garments/tokenizer.json").read_bytes()}
    hub.publish(NAME, hub.files | tokenizer)
    runtime.attempt(*EVAL, "model.plugin=vlm", "model.from=model", f"model.tokenizer={NAME}")
    assert hub.downloads() == ["config.json", "tokenizer.json"]


def test_a_plan_brings_no_weights_and_does_not_pass_for_the_model(runtime, hub):
    runtime("plan", "exp.toml", FROM)
    assert hub.downloads() == ["config.json"]
    assert "will not do" in start_offline(runtime, FROM)
    assert runtime.evaluate(FROM) == hub.loss

    publish_changed(hub)
    runtime("plan", "exp.toml", FROM)
    assert (
        json.loads(finish(start(runtime, *EVAL, FROM, HF_HUB_OFFLINE="1")))["val_loss"] == hub.loss
    )


def test_adapters_name_their_base_and_merge_into_it(runtime, hub):
    runtime(*RUN, "lora.targets=[*.query]", "train.steps=1")
    config = runtime.export(runtime.folder / "run") / "adapter_config.json"
    config = json.loads(config.read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (NAME, hub.commit)
    runtime("export", "run", "merged", "--merge")
    expected = json.loads(
        runtime("eval", "run/config.toml", "validation.path=samples.safetensors")
    )["val_loss"]
    assert runtime.evaluate("model.from=merged") == pytest.approx(expected, rel=1e-5)


def test_the_published_esm2_by_its_name(runtime, monkeypatch):
    name = "facebook/esm2_t6_8M_UR50D"
    expected = downloaded(name)
    monkeypatch.setenv("HF_HUB_CACHE", str(runtime.folder / "own"))
    write_samples(runtime.folder)
    assert runtime.evaluate(f"model.from={name}") == runtime.evaluate(f"model.from={expected}")
    ours = next((runtime.folder / "own").rglob(WEIGHTS))
    assert ours.readlink().name == (expected / WEIGHTS).readlink().name

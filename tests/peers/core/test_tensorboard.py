"""The event files, as TensorBoard reads them."""

import json
import math
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest
from conftest import ROOT
from esm2_reference import write_samples
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

RUN = ["run", "exp.toml", "run.dir=run", "checkpoint.every_steps=2", "validation.every_steps=2"]
RUN += ["model.hidden_size=24", "model.num_hidden_layers=1", "model.num_attention_heads=2"]
RUN += ["validation.path=samples.safetensors", "checkpoint.allow_changes=*"]
BACK = "checkpoint.resume=run/checkpoints/step-2"
FASHION = [ROOT / "configs/fashion.toml", "run.dir=run", "model.n_layer=1", "model.dim=32"]
FASHION += ["data.validation_fraction=0.002", "run.device=cpu"]
ANSWERING = [ROOT / "configs/vlm/tiny.toml", "run.dir=run", "run.device=cpu", "train.steps=2"]
ANSWERING += ["sample.every_steps=1", "sample.prompt=What is <b>this?", "sample.max_new_tokens=3"]


def logged(runtime):
    """Each metric's steps and values."""
    series = {}
    for line in map(json.loads, (runtime.folder / "run/metrics.jsonl").read_text().splitlines()):
        step = line.pop("step")
        for name, value in line.items():
            value = pytest.approx(math.nan if value is None else value, rel=1e-6, nan_ok=True)
            series.setdefault(name, []).append((step, value))
    return series


def read(folder):
    """It discards nothing, so this is what the files hold."""
    sizes = {"scalars": 0, "images": 0}
    return EventAccumulator(str(folder), sizes, purge_orphaned_data=False).Reload()


def scalars(runtime):
    events = read(runtime.folder / "run/tensorboard")
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


@contextmanager
def tensorboard(folder, *flags):
    """Gives a function that fetches a path from the server."""
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={folder}", *flags]
    command += ["--host=127.0.0.1", "--port=0", "--reload_interval=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"at (http://127\S+/)", line) for line in server.stderr)
            address = next(filter(None, found))[1]
            opener = build_opener(ProxyHandler({}))
            yield lambda path: opener.open(address + path, timeout=30).read()
        finally:
            server.kill()  # it sometimes outlives a SIGTERM


def assert_soon_shows(fetch, tag, expected):
    shown = None
    for _ in range(150):
        if tag in json.loads(fetch("data/plugin/scalars/tags")).get(".", {}):
            points = json.loads(fetch(f"data/plugin/scalars/scalars?run=.&tag={tag}"))
            shown = [(step, value) for _, step, value in points]
            if shown == expected:
                return
        time.sleep(0.2)
    assert shown == expected


def test_every_metric_shows_once_whatever_the_resume(runtime):
    write_samples(runtime.folder)
    runtime(*RUN, "train.steps=5", "precision.compute=fp16", "precision.loss_scale=1e30")
    assert {"loss", "loss_scale", "save_seconds", "val_perplexity"} < logged(runtime).keys()
    assert '"grad_norm":null' in (runtime.folder / "run/metrics.jsonl").read_text()
    assert scalars(runtime).keys() == logged(runtime).keys()
    assert not any(math.isfinite(value) for _, value in scalars(runtime)["grad_norm"])

    runtime(
        *RUN, "train.steps=200", BACK, "checkpoint.every_steps=150", "validation.every_steps=99"
    )
    (runtime.folder / "run/checkpoints/step-200").rename(runtime.folder / "lost")
    newest = max((runtime.folder / "run/tensorboard").iterdir())
    newest.write_bytes(newest.read_bytes()[:-7])  # as a kill leaves it
    runtime(*RUN, "train.steps=153", "--nproc=2", "--strategy=ddp")
    got, expected = scalars(runtime), logged(runtime)
    assert [step for step, _ in got["loss"]] == list(range(1, 154))
    assert got.pop("grad_norm")[2:] == expected.pop("grad_norm")[2:]
    assert got == expected


def test_a_validation_right_after_a_resume_outlasts_the_next(runtime):
    write_samples(runtime.folder)
    runtime(*(word for word in RUN if not word.startswith("validation.")), "train.steps=2")
    runtime(*RUN, "train.steps=2")
    runtime(*RUN, "train.steps=3")
    assert [step for step, _ in scalars(runtime)["val_loss"]] == [2, 3]


@pytest.mark.parametrize("is_fast", ["true", "false"])
def test_a_running_tensorboard_follows_a_resume(runtime, is_fast):
    write_samples(runtime.folder)
    runtime(*RUN, "train.steps=6")
    with tensorboard(runtime.folder / "run/tensorboard", f"--load_fast={is_fast}") as fetch:
        assert_soon_shows(fetch, "loss", logged(runtime)["loss"])
        runtime(*RUN, "train.steps=5", BACK, "optimizer.lr=0.1")
        for tag in ["loss", "val_loss"]:
            assert_soon_shows(fetch, tag, logged(runtime)[tag])


def test_the_switch_is_free_to_change(runtime):
    write_samples(runtime.folder)
    runtime(*RUN, "train.steps=2", "log.tensorboard=false")
    assert not (runtime.folder / "run/tensorboard").exists()
    assert "warning" not in runtime.attempt(*RUN, "train.steps=4").stderr
    assert scalars(runtime)["loss"] == logged(runtime)["loss"][2:]
    runtime(*RUN, "train.steps=3", BACK, "logger.tensorboard.enabled=false")
    runtime(*RUN, "train.steps=4", "optimizer.lr=0.1")
    assert scalars(runtime)["loss"][-1] == logged(runtime)["loss"][-1]


def test_the_settings_are_its_hyperparameters(runtime):
    write_samples(runtime.folder)
    runtime(*RUN, "train.steps=1", "optimizer.lr=0.25")
    (content,) = read(runtime.folder / "run/tensorboard").PluginTagToContent("hparams").values()
    shown = HParamsPluginData.FromString(content).session_start_info.hparams
    assert shown["optimizer.lr"].number_value == 0.25
    assert shown["model.plugin"].string_value == "esm2"
    assert shown["data.shuffle"].WhichOneof("kind") == "bool_value"


def test_sampled_images_are_at_their_checkpoints_step(runtime):
    def sample(*settings):
        runtime("sample", *FASHION, "--out=drawn", "sample.per_class=1", *settings)
        return (runtime.folder / "drawn/grid.png").read_bytes()

    def grids(name="samples"):
        images = read(folder / name).Images("samples/grid")
        return [(image.step, image.encoded_image_string) for image in images]

    folder = runtime.folder / "run/tensorboard"
    runtime("run", *FASHION, "train.steps=2")
    sample("run.seed=1")
    (runtime.folder / "drawn/mine.png").write_bytes(sample())
    first = sample("--nproc=2")
    assert len(read(folder / "samples").Tags()["images"]) == 11
    runtime("run", *FASHION, "train.steps=3", "checkpoint.allow_changes=train.steps")
    second = sample("sample.per_class=7")
    assert grids() == [(2, first), (3, second)]
    events = read(max((folder / "samples").iterdir()))
    assert len(events.Tags()["images"]) == 64
    tile = events.Images("samples/000000-class0")[0]
    assert (tile.width, tile.height) == (16, 16)

    averaged = sample("--ema")
    sample("--ema", "model.from=run/checkpoints/step-2")
    assert grids("samples-ema") == [(3, averaged)]
    with tensorboard(folder) as fetch:
        assert_soon_shows(fetch, "loss", logged(runtime)["loss"])
        shown = json.loads(fetch("data/plugin/images/images?run=samples&tag=samples/grid"))
        assert fetch("data/plugin/images/individualImage?" + shown[-1]["query"]) == second

    runtime("run", *FASHION, "train.steps=2", BACK)
    assert grids() == [(2, first)]


def test_samples_during_training_are_at_their_steps(runtime):
    runtime(
        "run",
        *FASHION,
        "train.steps=3",
        "sample.every_steps=2",
        "sample.per_class=1",
        "run.dir=drawn",
    )
    images = read(runtime.folder / "drawn/tensorboard/samples").Images("samples/grid")
    assert [(image.step, image.encoded_image_string) for image in images] == [
        (step, (runtime.folder / f"drawn/samples/step-{step}/grid.png").read_bytes())
        for step in (2, 3)
    ]

    runtime("run", *ANSWERING, "--nproc=2", "--strategy=fsdp")
    with tensorboard(runtime.folder / "run/tensorboard") as fetch:
        assert_soon_shows(fetch, "loss", logged(runtime)["loss"])
        shown = json.loads(fetch("data/plugin/text/text?run=samples-text&tag=samples/answers"))
    assert [text["step"] for text in shown] == [1, 2]
    assert "Prompt: What is &lt;b&gt;this?" in shown[1]["text"]

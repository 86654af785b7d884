"""Streamed data and mixtures: each sample once in an epoch, on any layout and across a resume."""

import json
from collections import Counter

import pytest
from conversation_files import VLM, save_llava, turns
from corpora import (
    PROTEINS,
    TEXT,
    documents,
    drawn_proteins,
    metrics_of,
    results,
    save_model,
    write_proteins,
)
from test_image_pairs import SETTINGS, members_of, write_tar
from test_parquet import embedded, pair, write

STREAMED = [*PROTEINS, "data.path=set", "data.streaming=true", "data.shuffle_shards=3"]
ONE_BY_ONE = ["train.batch_samples=1", "checkpoint.enabled=false"]
MIXTURE = """
[run]
device = "cpu"
[model]
plugin = "esm2"
[data]
plugin = "proteins"
[mix.short]
path = "set/0[0-2].parquet"
weight = 3
streaming = true
[mix.long]
path = "set/05.parquet"
weight = 1.5
[mix.noise]
plugin = "synthetic"
shape = { length = 5 }
weight = 0.5
"""


def resumed(runtime, settings, stages):
    """Returns the metrics of a run that each stage takes further."""
    for steps, *layout in stages:
        runtime("run", "exp.toml", "run.dir=resumed", *settings, f"train.steps={steps}", *layout)
    return metrics_of(runtime, "resumed")


def assert_close(metrics, expected):
    for line, other in zip(results(metrics), results(expected), strict=True):
        assert line == pytest.approx(other, rel=1e-4)


def test_each_epoch_has_every_sample_once_and_mixes_the_shards(runtime):
    write_proteins(runtime.folder / "set")
    drawn = drawn_proteins(runtime.train(*STREAMED, *ONE_BY_ONE, "train.epochs=2")[1])
    assert sorted(drawn[:60]) == sorted(drawn[60:]) == list(range(60))
    assert drawn[:60] != drawn[60:]
    assert len({protein // 10 for protein in drawn[:10]}) == 3
    assert not list(runtime.folder.glob("cache/runtime/*.index"))
    other = runtime.train(*STREAMED, *ONE_BY_ONE, "train.steps=20", "run.seed=1")[1]
    assert drawn_proteins(other) != drawn[:20]


def test_held_out_samples_are_never_trained_on(runtime):
    write_proteins(runtime.folder / "set")
    *steps, validation = runtime.train(
        *STREAMED, *ONE_BY_ONE, "train.epochs=1", "data.validation_fraction=0.2"
    )[1]
    held_out = set(range(60)) - set(drawn_proteins(steps))
    assert 5 < len(held_out) == 60 - len(steps) == validation["val_samples"] < 20
    assert validation["val_tokens"] == sum(12 + protein for protein in held_out)


def test_a_stream_is_the_same_on_any_layout_and_across_a_resume(runtime):
    write_proteins(runtime.folder / "set")
    settings = [*STREAMED, "train.batch_samples=7"]
    unbroken = runtime.train(*settings, "train.steps=20")[1]
    stages = [[3], [9], [12, "--nproc=3", "--strategy=fsdp"], [20, "--nproc=2", "--strategy=tp"]]
    metrics = resumed(runtime, settings, stages)
    assert results(metrics[:9]) == results(unbroken[:9])
    assert_close(metrics, unbroken)

    resume = ["run", "exp.toml", "run.dir=resumed", *settings, "train.steps=21"]
    assert "data.streaming" in runtime.refusal(*resume, "data.streaming=false")
    write_proteins(runtime.folder / "set", seed=1)
    assert "data.path" in runtime.refusal(*resume)


def test_text_resumes_inside_its_files(runtime):
    """With 80 shards, a chunk is 256 KiB, so the long files have several."""
    save_model(runtime)
    (runtime.folder / "set").mkdir()
    texts = documents(50)
    for number in range(78):
        (runtime.folder / f"set/{number}.txt").write_text(texts[number % 50])
    (runtime.folder / "set/a.txt").write_text("".join(text + "== " * 7000 + "==" for text in texts))
    padded = (json.dumps({"text": text, "unused": "x" * 20000}) for text in texts)
    (runtime.folder / "set/b.jsonl").write_text("\n".join(padded))
    settings = [*TEXT, "data.path=set", "data.streaming=true", "data.shuffle=true"]
    settings += ["data.shuffle_shards=80", "data.separator='=='", "train.batch_samples=30"]
    unbroken = runtime.train(*settings, "train.steps=8")[1]
    assert results(resumed(runtime, settings, [[4], [5], [8]])) == results(unbroken)
    manifest = json.loads((runtime.folder / "resumed/checkpoints/step-5/manifest.json").read_text())
    assert any(lane["start"] > 0 for lane in manifest["data"]["data"]["cursor"]["lanes"])


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_images_stream_as_the_index_reads_them(runtime, kind):
    save_llava(runtime, "clip")
    for shard in range(2):
        talks = [turns(f"<image>Q{shard}{i}", "A" * (i + 1)) for i in range(3)]
        if kind == "tar":
            write_tar(runtime.folder / f"pairs/{shard}.tar", members_of("abc"[: 2 + shard]))
            members = {}
            for i, talk in enumerate(talks):
                members[f"{i}.png"] = embedded(runtime, i + shard)["bytes"]
                members[f"{i}.json"] = json.dumps({"messages": talk}).encode()
            write_tar(runtime.folder / f"chats/{shard}.tar", members)
        else:
            write(runtime, f"pairs/{shard}.parquet", [pair(3 * shard + i) for i in range(3)])
            rows = [
                {"messages": talk, "images": [embedded(runtime, i + shard)]}
                for i, talk in enumerate(talks)
            ]
            write(runtime, f"chats/{shard}.parquet", rows)
    for data in ([*VLM, "data.path=chats"], [*SETTINGS, "data.path=pairs"]):
        indexed, streamed = (
            runtime.train(*data, "train.steps=4", "train.batch_samples=2", f"data.streaming={it}")[
                1
            ]
            for it in ("false", "true")
        )
        assert results(streamed) == results(indexed)


def test_a_mixture_keeps_its_shares_and_each_source_its_epochs(runtime):
    write_proteins(runtime.folder / "set")
    (runtime.folder / "exp.toml").write_text(MIXTURE)
    metrics = runtime.train(*PROTEINS, *ONE_BY_ONE, "train.steps=100")[1]
    drawn = drawn_proteins(metrics)
    sources = ["noise" if protein < 0 else "short" if protein < 30 else "long" for protein in drawn]
    for name, share in [("short", 0.6), ("long", 0.3), ("noise", 0.1)]:
        assert [line[f"samples/{name}"] for line in metrics] == [s == name for s in sources]
        assert metrics[-1][f"total_samples/{name}"] == 100 * share
        for first in range(80):
            assert abs(sources[first : first + 20].count(name) - 20 * share) < 2
    counts = Counter(protein for protein in drawn if protein >= 0)
    assert counts == dict.fromkeys(range(30), 2) | dict.fromkeys(range(50, 60), 3)
    assert (metrics[-1]["epoch/short"], metrics[-1]["epoch/long"]) == (2, 3)


def test_a_mixture_is_the_same_on_any_layout_and_across_a_resume(runtime):
    write_proteins(runtime.folder / "set")
    (runtime.folder / "exp.toml").write_text(MIXTURE)
    settings = [*PROTEINS, "train.batch_tokens=300", "mix.long.validation_fraction=0.2"]
    settings += ["validation.every_steps=4"]
    unbroken = runtime.train(*settings, "train.steps=12")[1]
    assert unbroken[-1]["val_samples"] == 2
    metrics = resumed(runtime, settings, [[4], [8], [12, "--nproc=3", "--strategy=ddp"]])
    assert results(metrics[:10]) == results(unbroken[:10])
    assert_close(metrics, unbroken)

    resume = ["run", "exp.toml", "run.dir=resumed", *settings, "train.steps=14"]
    assert "mix.noise.weight was 0.5" in runtime.refusal(*resume, "mix.noise.weight=0")
    runtime(*resume, "mix.noise.weight=0", "checkpoint.allow_changes=[mix.noise.weight]")
    last = metrics_of(runtime, "resumed")[-2]
    assert last["samples/short"] + last["samples/long"] == last["samples"]


def test_a_removed_dataset_keeps_its_place_and_its_split(runtime):
    write_proteins(runtime.folder / "set")
    (runtime.folder / "exp.toml").write_text(MIXTURE)
    run = ["run", "exp.toml", "run.dir=run", *PROTEINS, "train.batch_samples=10"]
    extra = ["mix.extra.path=set/04.parquet", "mix.extra.weight=5"]
    allowed = "checkpoint.allow_changes=[mix*]"
    runtime(*run, "train.steps=1", *extra)
    assert "[mix.extra] is no longer trained on" in runtime.refusal(*run, "train.steps=2")
    runtime(*run, "train.steps=2", allowed)
    runtime(*run, "train.steps=3")
    back = [*run, "train.steps=4", allowed, *extra]
    assert "trained samples" in runtime.refusal(*back, "mix.extra.validation_fraction=0.3")
    runtime(*back)
    assert metrics_of(runtime, "run")[-1]["total_samples/extra"] == 10


def test_what_a_mixture_cannot_mean_is_refused(runtime):
    write_proteins(runtime.folder / "set")
    (runtime.folder / "exp.toml").write_text(MIXTURE)
    for setting, message in [
        ("train.epochs=1", "train.epochs"),
        ("mix.long.weight=-1", "mix.long.weight"),
        ("mix.long.colum=a", 'Did you mean "column"'),
        ("data.colum=a", "no dataset of the mixture has this key"),
        ("mix.new.path=set", "mix.new.weight"),
        ("mix.noise.shuffle=true mix.long.shuffle=true mix.short.shuffle=true", "overrides it"),
        (
            "mix.long.path=set/00.parquet mix.long.validation_fraction=0.2",
            "[mix.short] also trains",
        ),
    ]:
        settings = [*PROTEINS, "train.steps=1", *setting.split()]
        assert message in runtime.refusal("run", "exp.toml", *settings)

"""Datasets on storage that changes or falters: indexes, hashes of contents, and retries."""

import gzip
import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from conftest import BUILD
from safetensors.numpy import save_file
from test_image_pairs import SETTINGS as PAIRS
from test_image_pairs import encoded, members_of, prepared_images, write_tar

ESM = ["model.num_hidden_layers=1", "model.hidden_size=8", "model.num_attention_heads=2"]
ESM += ["model.intermediate_size=8", "model.preset=8M"]
PROTEINS = [*ESM, "data.plugin=proteins"]
GPT = ["model.plugin=gpt_c2i", "model.n_layer=1", "model.n_head=2", "model.dim=8"]
GPT += ["model.image_size=32", "model.vocab_size=8", "model.num_classes=4"]
SEQUENCES = ["MKTAYIAKQRQISFVKSHFSRQ" * 3, "GSHMLEDPVWLQRAKEFLYDHP" * 2]
SHORT = ["train.steps=2", "train.batch_samples=2"]


def fasta(sequences):
    return "".join(f">{i}\n{sequence}\n" for i, sequence in enumerate(sequences))


# Each writes two samples, of which `variant` changes one in a way that keeps its size.
def write_fasta(folder, variant):
    text = fasta([SEQUENCES[0], SEQUENCES[1] + "AW"[variant]])
    (folder / "a.fa.gz").write_bytes(gzip.compress(text.encode()))
    return PROTEINS


def write_parquet(folder, variant):
    table = pyarrow.table({"sequence": SEQUENCES[:: 1 - 2 * variant]})
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    return PROTEINS


def write_tensors(folder, variant):
    ids = {"a": np.array([4, 5]), "b": np.array([6, 7 + variant])}
    fields = {f"{key}.{field}": ids[key] for key in ids for field in ("input_ids", "labels")}
    save_file(fields, folder / "a.safetensors")
    return ESM


def write_codes(folder, variant):
    for kind, values in [("codes", [[1, 2, 3, 4]] * 2), ("labels", [[0], [variant]])]:
        (folder / f"imagenet32_{kind}").mkdir(exist_ok=True)
        for number, value in enumerate(values):
            np.save(folder / f"imagenet32_{kind}/{number}.npy", value)
    return [*GPT, "data.plugin=image_codes"]


def write_shard(folder, variant):
    write_tar(folder / "a.tar", members_of("ab") | {"b.png": encoded(variant, "png")})
    return PAIRS


def write_list(folder, variant):
    for name, data in (members_of("ab") | {"b.png": encoded(variant, "png")}).items():
        (folder / name).write_bytes(data)
    if variant == 0:
        lines = [json.dumps({"image": f"{key}.jpg", "source": f"{key}.png"}) for key in "ab"]
        (folder / "a.jsonl").write_text("\n".join(lines))
    return PAIRS


def write_embedded(folder, variant):
    images = [{"bytes": encoded(seed, "png"), "path": None} for seed in (2, variant)]
    table = pyarrow.table({"image": images[:1] * 2, "source": images})
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    return PAIRS


WRITERS = [write_fasta, write_parquet, write_tensors, write_codes, write_shard, write_list]
WRITERS += [write_embedded]


@pytest.fixture
def folder(runtime):
    (runtime.folder / "volume").mkdir()
    return runtime.folder / "volume"


def losses(runtime, *settings):
    return [line["loss"] for line in runtime.train(*settings)[1]]


def set_fault(monkeypatch, fault):
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/libdisk_faults.so"))
    monkeypatch.setenv("DISK_FAULT", fault)


@pytest.mark.parametrize("write", WRITERS)
def test_a_run_resumes_on_a_copy_of_its_data_but_not_on_other_data(runtime, folder, write):
    run = ["run", "exp.toml", "run.dir=run", *write(folder, 0), *SHORT]
    runtime(*run, "data.path=volume")
    copy = shutil.copytree(folder, runtime.folder / "copy", copy_function=shutil.copy)
    runtime(*run, "data.path=copy")
    write(copy, 1)
    assert "allow_changes" in runtime.refusal(*run, "data.path=copy")


@pytest.mark.parametrize("write", WRITERS)
def test_brief_storage_errors_change_nothing(runtime, folder, write, monkeypatch):
    settings = [*write(folder, 0), *SHORT, "data.path=volume", "data.max_skipped=9"]
    expected = losses(runtime, *settings)
    if write not in (write_tensors, write_codes):
        settings.append("data.cache_dir=volume/.cache")
    set_fault(monkeypatch, "flaky /volume/")
    assert "trying again" in runtime.attempt("run", "exp.toml", "run.dir=run", *settings).stderr
    lines = (runtime.folder / "run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["loss"] for line in lines] == expected


@pytest.mark.parametrize(
    ("write", "part"),
    [(write_parquet, "a.parquet"), (write_shard, "a.tar"), (write_list, "b.png")],
)
def test_a_lasting_storage_error_is_no_damaged_sample(runtime, folder, write, part, monkeypatch):
    settings = [*write(folder, 0), *SHORT, "data.path=volume", "data.max_skipped=9"]
    set_fault(monkeypatch, f"lost {part}")
    result = runtime.attempt("run", "exp.toml", *settings)
    assert result.returncode == 1, result.stderr
    assert f"{part} cannot be read: Input/output error, in 9 attempts" in result.stderr


def flip_a_bit(runtime, offset):
    (index,) = runtime.folder.glob("cache/runtime/*.index")
    contents = bytearray(index.read_bytes())
    contents[offset] ^= 1
    index.write_bytes(contents)


def test_a_small_damaged_index_is_rebuilt(runtime, folder):
    (folder / "a.fa").write_text(fasta(SEQUENCES * 40))
    settings = [*PROTEINS, *SHORT, "data.path=volume"]
    runtime.train(*settings)
    (index,) = runtime.folder.glob("cache/runtime/*.index")
    whole = index.read_bytes()
    for damaged in (
        whole[:9] + b"W" + whole[10:],
        whole[1024:2048] + whole[:1024] + whole[2048:],
        whole[:-1024],
    ):
        index.write_bytes(damaged)
        runtime.train(*settings)
        assert index.read_bytes() == whole


def test_damage_in_a_large_index_stops_the_run_once(runtime, folder):
    (folder / "a.fa").write_text(fasta(["MKLVWEHP" * 1_500_000] * 3))
    settings = [*PROTEINS, *SHORT, "data.path=volume", "data.max_length=32", "data.max_skipped=9"]
    expected = losses(runtime, *settings)
    flip_a_bit(runtime, 5)
    result = runtime.attempt("run", "exp.toml", *settings)
    assert result.returncode == 1, result.stderr
    assert "index is damaged" in result.stderr
    assert losses(runtime, *settings) == expected


def test_an_index_follows_an_image_that_was_missing(runtime, folder):
    write_list(folder, 0)
    (folder / "b.png").rename(folder / "away")
    assert len(prepared_images(runtime, "data.path=volume", "data.max_skipped=1")) == 2
    (folder / "away").rename(folder / "b.png")
    assert len(prepared_images(runtime, "data.path=volume", "data.max_skipped=1")) == 4


def test_no_file_of_codes_is_left_out(runtime, folder):
    run = ["run", "exp.toml", *write_codes(folder, 0), *SHORT, "data.path=volume"]
    codes = folder / "imagenet32_codes"
    (codes / "1.npy").rename(codes / "1.npz")
    assert "1.npz: expected a number" in runtime.refusal(*run)
    (codes / "1.npz").unlink()
    assert "codes/1.npy is missing" in runtime.refusal(*run)

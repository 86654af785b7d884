"""Which files and members make up a dataset, and how processes and nodes share its index."""

import fcntl
import gzip
import json
import os
import shutil

import numpy as np
import torch
from conversation_files import VLM, save_llava, turns, with_parts, write_records
from safetensors.numpy import save_file
from test_data_storage import ESM, PROTEINS, SEQUENCES, SHORT, fasta, write_list
from test_image_pairs import PREPARE, SETTINGS, encoded, members_of, prepared_images, write_tar

CHATS = ["prepare", "exp.toml", "--out=made", *VLM]


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())


def indexes(runtime):
    return {(p, p.stat().st_mtime_ns) for p in runtime.folder.glob("cache/runtime/*.index")}


def replace_with_a_copy(path):
    os.replace(shutil.copy(path, f"{path}.copy"), path)


def test_copies_of_images_share_an_index_but_other_bytes_do_not(runtime):
    save_llava(runtime, "clip")
    # Long names make a list of more pieces than there are threads.
    names = [f"{'d' * 250}/{'e' * 250}/{number:0200}.png" for number in range(1000)]
    image = encoded(0, "png")
    for name in names:
        write(runtime.folder / name, image)
    write_records(runtime, [{"image": name, "messages": turns("<image>", "A")} for name in names])
    run = ["run", "exp.toml", *VLM, *SHORT]
    assert runtime.attempt(*run, "--nproc=2", "--strategy=ddp").returncode == 0
    built = indexes(runtime)
    for name in names:
        replace_with_a_copy(runtime.folder / name)
    runtime(*run)
    assert indexes(runtime) == built
    write(runtime.folder / names[-1], image[:-1] + b"?")
    assert "allow_changes" in runtime.refusal(*run)


def test_an_index_in_use_outlives_one_for_a_copy_of_its_sources(runtime):
    source = runtime.folder / "a.fa"
    source.write_text(fasta(SEQUENCES))
    settings = [*PROTEINS, *SHORT, "data.path=a.fa"]
    runtime.train(*settings)
    (first,) = indexes(runtime)
    with first[0].open() as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        replace_with_a_copy(source)
        runtime.train(*settings)
        assert indexes(runtime) > {first}
    replace_with_a_copy(source)
    runtime.train(*settings)
    assert len(indexes(runtime)) == 1


def test_a_shards_images_follow_their_names_and_metadata_is_no_sample(runtime):
    save_llava(runtime, "pixtral")
    write_records(runtime, [{"messages": with_parts([0, 1, "Q"], ["A"])}])
    expected = runtime.prepare(*VLM)

    def shard(names, sidecar):
        record = {"images": names, "messages": turns("<image><image>Q", "A")}
        members = {"json": json.dumps(record).encode(), "meta.json": json.dumps(sidecar).encode()}
        members["right.png"] = (runtime.folder / "0.png").read_bytes()
        members["left.png"] = (runtime.folder / "1.png").read_bytes()
        write_tar(runtime.folder / "set/a.tar", {f"23.01.{k}": v for k, v in members.items()})
        return "data.path=set"

    names = ["23.01.right.png", "23.01.left.png"]
    write(runtime.folder / "set/vocab.json", {"messages": 7})
    torch.testing.assert_close(runtime.prepare(*VLM, shard(names, {"score": 1})), expected)
    assert "match only some" in runtime.refusal(*CHATS, shard([names[0], "x.png"], {}))
    assert "meta.json is a conversation" in runtime.refusal(*CHATS, shard(names, turns("Q", "A")))
    write(runtime.folder / "set/more.json", [{"messages": turns("Q", "A")}])
    assert "more.json may hold samples" in runtime.refusal(*CHATS, shard(names, {}))


def test_subfolders_are_searched_at_any_depth_but_not_lost_and_found(runtime):
    folder, text = runtime.folder / "set", fasta(SEQUENCES).encode()
    write(folder / "a.fa", text)
    write(folder / "lost+found/b.fa", text)
    (folder / "lost+found").chmod(0)
    (folder / "v1.5/old").mkdir(parents=True)
    (folder / "v1.5/loop").symlink_to(folder)
    run = ["run", "exp.toml", *PROTEINS, *SHORT, "data.path=set"]
    runtime(*run)
    (folder / "lost+found").chmod(0o700)
    write(folder / "v1.5/old/c.fa", text)
    assert "v1.5/old/c.fa" in runtime.refusal(*run)


def test_a_folder_of_pairs_has_no_further_list(runtime):
    folder = runtime.folder / "set"
    folder.mkdir()
    write_list(folder, 0)
    for name in ("images.zip", "fill50k.py", "README.md", "LICENSE-MIT", "images/a.json"):
        write(folder / name, b"x")
    write(folder / "dataset_info.json", {"features": {"image": {}}})
    assert len(prepared_images(runtime, "data.path=set")) == 4
    for name in ("part2.json", "more.parquet", "more/b.jsonl"):
        write(folder / name, [{"image": "a.jpg", "source": "a.png"}])
        assert name in runtime.refusal(*PREPARE, "data.path=set")
        (folder / name).unlink()


def test_an_image_named_like_a_licence_is_no_note(runtime):
    write_tar(runtime.folder / "a.tar", members_of("a") | {"license_plate_01.bmp": b""})
    assert "license_plate_01 has only .bmp" in runtime.refusal(*PREPARE, "data.path=a.tar")


def test_every_value_of_a_small_file_of_tensors_counts(runtime):
    ids = np.array([4, 5])
    fields = {f"{i:04}.{field}": ids for i in range(9000) for field in ("input_ids", "labels")}
    save_file(fields, runtime.folder / "samples.safetensors")
    runtime("run", "exp.toml", *ESM, *SHORT)
    save_file(fields | {"0001.labels": ids + 1}, runtime.folder / "samples.safetensors")
    assert "allow_changes" in runtime.refusal("run", "exp.toml", *ESM, *SHORT)


def test_every_listed_images_size_and_folder_count(runtime):
    image = encoded(0, "png")
    for name in ("a.png", "edges/b.png", "depth/b.png"):
        write(runtime.folder / name, image)

    def listing(control):
        records = [{"image": "a.png", "source": "a.png"}] * 17_000
        records[1] = {"image": "a.png", "source": control}
        write(runtime.folder / "list.json", records)
        return ["run", "exp.toml", *SETTINGS, *SHORT, "data.path=list.json"]

    runtime(*listing("edges/b.png"))
    assert "allow_changes" in runtime.refusal(*listing("depth/b.png"))
    runtime(*(run := listing("edges/b.png")))
    write(runtime.folder / "edges/b.png", image + b"\0")
    assert "allow_changes" in runtime.refusal(*run)


def test_a_stored_name_does_not_make_gzip_bgzip(runtime):
    path = runtime.folder / "MTBC.fasta.gz"
    with gzip.open(path, "wt") as file:
        file.write(fasta(SEQUENCES))
    assert path.read_bytes()[12:14] == b"BC"
    runtime.train(*PROTEINS, *SHORT, f"data.path={path}")


def test_skipping_is_advised_only_if_some_image_of_a_conversation_loads(runtime):
    save_llava(runtime, "clip")
    for number in (0, 1):
        write(runtime.folder / f"{number}.png", b"no image")
    for parts, is_advised in [([0, 1, "Q"], False), ([0, 1, 2], True)]:
        write_records(runtime, [{"messages": with_parts([part], ["A"])} for part in parts])
        message = runtime.refusal(*CHATS)
        assert "0.png" in message
        assert ("max_skipped" in message) == is_advised

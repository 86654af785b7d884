"""image_pairs gives every sample that its files hold, as a person sees it, or names the cause."""

import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image
from test_image_pairs import PREPARE, SIDE, decoded, encoded, members_of, prepared_images, write_tar


def write_list(runtime, *pairs):
    lines = [json.dumps({"image": image, "source": control}) for image, control in pairs]
    (runtime.folder / "list.jsonl").write_text("\n".join(lines))
    return "data.path=list.jsonl"


def test_keys_may_have_dots(runtime):
    members = members_of([".5", "2024.07.11", "2024.07.12", "IMG 1.2 (copy)", "plain"])
    write_tar(runtime.folder / "a.tar", members | {"2024.07.11.depth.png": b"", "LICENSE": b""})
    assert prepared_images(runtime, "data.path=a.tar") == decoded(members)


def test_a_part_may_be_a_hard_link_to_a_member_of_no_sample(runtime):
    members = members_of("a")
    stored = {name.replace("a.png", "blob"): data for name, data in members.items()}
    write_tar(runtime.folder / "a.tar", stored)
    with tarfile.open(runtime.folder / "a.tar", "a") as tar:
        link = tarfile.TarInfo("a.png")
        link.type, link.linkname = tarfile.LNKTYPE, "blob"
        tar.addfile(link)
    assert prepared_images(runtime, "data.path=a.tar") == decoded(members)


def test_no_member_is_left_out_silently(runtime):
    for more, message in [
        ({"b.webp": b"", "b.bmp": b""}, "sample b has only .bmp, .webp"),
        ({"0007": b""}, "sample 0007 has only a member with no suffix"),
        (members_of(["v1.1"]) | {"v1.2.jpg": b""}, "sample v1.2 has only .jpg"),
        (members_of(["a.2"]), "a.2.jpg could be a part of the sample a"),
    ]:
        write_tar(runtime.folder / "a.tar", members_of("a") | more)
        assert message in runtime.refusal(*PREPARE, "data.path=a.tar")


def test_a_folder_gives_all_its_shards_once(runtime):
    folder = runtime.folder / "set"
    write_tar(folder / "a.tar", members_of("a"))
    for name in ("a.parquet", "a_stats.json", "a.tar.idx"):
        (folder / name).write_text("metadata")
    assert len(prepared_images(runtime, "data.path=set")) == 2
    assert "listed twice" in runtime.refusal(*PREPARE, "data.path=[set,set/a.tar]")
    for name, message in [("b.tar.part", "b.tar.part may hold"), ("more/b.tar", "as a subfolder")]:
        write_tar(folder / name, members_of("b"))
        assert message in runtime.refusal(*PREPARE, "data.path=set")
        (folder / name).unlink()


def test_an_energon_split_in_json_with_braces_and_prefixes(runtime):
    members = members_of(["./a", "./b", "c.1", "c.2"])
    items = list(members.items())
    write_tar(runtime.folder / "set/x.tar", items[:6])
    write_tar(runtime.folder / "set/y.tar", items[6:])
    (runtime.folder / "set/.nv-meta").mkdir()

    def split(**keys):
        parts = {"train": ["./{x,y}.tar"], "val": ["y.tar"]}
        text = json.dumps({"split_parts": parts} | keys, indent="\t")
        (runtime.folder / "set/.nv-meta/split.json").write_text(text)
        return "data.path=set"

    everything = decoded(members)
    assert prepared_images(runtime, split(exclude=["x.tar/./a", "./y.tar/c.2"])) == everything[2:6]
    assert prepared_images(runtime, split(exclude=["y.tar/c"])) == everything[:4]
    assert "has no sample z" in runtime.refusal(*PREPARE, split(exclude=["x.tar/z"]))
    assert "names no shard" in runtime.refusal(*PREPARE, split(exclude=["x/a"]))
    assert '"excluded"' in runtime.refusal(*PREPARE, split(excluded=["x.tar"]))
    assert "both train and val" in runtime.refusal(*PREPARE, split(), "data.split=val")


def test_an_empty_field_does_not_hide_a_filled_one(runtime):
    (runtime.folder / "a.png").write_bytes(data := encoded(0, "png"))
    record = {"image": "", "target": "a.png", "conditioning_image": None, "source": "a.png"}
    (runtime.folder / "a.jsonl").write_text(json.dumps(record))
    assert prepared_images(runtime, "data.path=a.jsonl") == decoded({"a": data}) * 2


def test_transparent_images_lie_on_white_as_in_pillow(runtime):
    values = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 4), dtype=np.uint8)
    values[0, :2, 3] = 0, 255
    image = Image.fromarray(values)
    image.save(runtime.folder / "rgba.png")
    image.save(runtime.folder / "rgba.webp", lossless=True, exact=True)
    image.save(runtime.folder / "lossy.webp")
    image.convert("LA").save(runtime.folder / "la.png")
    image.quantize(16).save(runtime.folder / "palette.png")
    for mode in ("RGB", "L"):
        flat = image.convert(mode)
        flat.save(runtime.folder / f"key-{mode}.png", transparency=flat.getpixel((1, 1)))
    paths = sorted([*runtime.folder.glob("*.png"), *runtime.folder.glob("*.webp")])
    white = Image.new("RGBA", image.size, "white")
    expected = [
        Image.alpha_composite(white, Image.open(path).convert("RGBA")).convert("RGB").tobytes()
        for path in paths
    ]
    listed = write_list(runtime, *((path.name, path.name) for path in paths))
    assert prepared_images(runtime, listed)[::2] == expected


def test_16_bit_images_keep_their_levels_or_are_refused(runtime):
    ramp = np.arange(SIDE * SIDE, dtype=np.uint16).reshape(SIDE, SIDE)
    for name, step in [("full", 1040), ("small", 4), ("millimetres", 20)]:
        Image.fromarray(ramp * step).save(runtime.folder / f"{name}.png")
    full, small = prepared_images(runtime, write_list(runtime, ("full.png", "small.png")))
    assert list(full[::3]) == [round(i * 1040 * 255 / 65535) for i in range(ramp.size)]
    assert list(small[::3]) == [4 * i for i in range(ramp.size)]
    message = runtime.refusal(*PREPARE, write_list(runtime, ("full.png", "millimetres.png")))
    assert "millimetres.png is a 16-bit image with values only from 0 to 1260" in message


def test_a_pair_has_one_shape_after_rotation(runtime):
    exif = Image.Exif()
    exif[274] = 8
    Image.new("RGB", (40, 20)).save(runtime.folder / "turned.jpg", exif=exif)
    for name, size in [("wide", (40, 20)), ("tall", (10, 21))]:
        Image.new("RGB", size).save(runtime.folder / f"{name}.png")
    good, bad = ("turned.jpg", "tall.png"), ("turned.jpg", "wide.png")
    message = runtime.refusal(*PREPARE, write_list(runtime, good, bad))
    assert "list.jsonl:2" in message
    assert "20 x 40 pixels and its control has 40 x 20" in message
    assert "max_skipped" in message
    assert "max_skipped" not in runtime.refusal(*PREPARE, write_list(runtime, bad, bad))


def test_skipping_is_advised_only_if_some_record_is_sound(runtime):
    (runtime.folder / "a.png").write_bytes(encoded(0, "png"))
    bad = [("gone.png", "a.png")] * 3
    for pairs, is_advised in [(bad, False), ([*bad, ("a.png", "a.png")], True)]:
        message = runtime.refusal(*PREPARE, write_list(runtime, *pairs), "data.max_skipped=1")
        assert "list.jsonl:2: the image" in message
        assert "list.jsonl:4" not in message
        assert ("max_skipped" in message) == is_advised
    write_tar(runtime.folder / "a.tar", {"a.jpg": b"", "b.jpg": b""})
    assert "max_skipped" not in runtime.refusal(*PREPARE, "data.path=a.tar")


def test_a_list_in_another_format_is_named_for_what_it_is(runtime):
    text = '{"image": "a.png"}\n'
    pyarrow.parquet.write_table(pyarrow.table({"image": ["a.png"]}), table := io.BytesIO())
    for data, cause in [
        (table.getvalue(), "a Parquet file"),
        (gzip.compress(text.encode()), "gzip"),
        (text.encode("utf-16-be"), "UTF-16"),
        (b"image,source\n", "got `image,source`"),
    ]:
        (runtime.folder / "list.jsonl").write_bytes(data)
        assert cause in runtime.refusal(*PREPARE, "data.path=list.jsonl")

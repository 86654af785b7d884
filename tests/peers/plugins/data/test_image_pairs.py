"""Shards and lists as tar, Python and Pillow write them. With no VAE, preparing gives the pixels."""

import io
import json
import os
import re
import subprocess
import tarfile

import inputs
import pytest
import torch
from PIL import Image

SIDE = 8
SETTINGS = [
    *["model.plugin=flux_controlnet", "model.fixed_prompt=true", "model.in_channels=12"],
    *["model.num_layers=1", "model.num_single_layers=0", "model.num_attention_heads=2"],
    *["model.attention_head_dim=8", "model.axes_dims_rope=[2,2,4]"],
    *["data.plugin=image_pairs", f"data.resolution={SIDE}", "train.allow_random_frozen=true"],
]
PREPARE = ["prepare", "exp.toml", "--out=made", *SETTINGS]


def encoded(seed, kind, size=(SIDE, SIDE)):
    inputs.random_image(seed, *size).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def members_of(keys):
    return {
        f"{key}.{ending}": data
        for i, key in enumerate(keys)
        for ending, data in [
            ("jpg", encoded(i, "jpeg")),
            ("png", encoded(50 + i, "png")),
            ("txt", b"a"),
        ]
    }


def write_tar(path, members, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def prepared_images(runtime, *settings):
    """Each sample's image and then its control, as bytes."""
    return [
        ((sample[field] + 1) * 127.5).round().to(torch.uint8).permute(1, 2, 0).numpy().tobytes()
        for sample in runtime.prepare(*SETTINGS, *settings)
        for field in ("latents", "control_latents")
    ]


def decoded(members):
    return [
        Image.open(io.BytesIO(data)).tobytes()
        for name, data in members.items()
        if name[-3:] != "txt"
    ]


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_pythons_tars_and_odd_names(runtime, form):
    members = members_of(["../../outside", "/root", "a.b/" + "long/" * 30 + "x", "ünï 猫"])
    write_tar(runtime.folder / "a.tar", members, format=form)
    assert prepared_images(runtime, "data.path=a.tar") == decoded(members)


@pytest.mark.parametrize("form", ["gnu", "posix", "v7"])
def test_a_folder_packed_by_tar_with_what_macos_adds(runtime, form):
    members = members_of("abc")
    members["c.png"] = members["a.png"]
    folder = runtime.folder / "loose"
    (folder / "__MACOSX").mkdir(parents=True)
    for name, data in members.items():
        if name != "c.png":
            (folder / (name[0] + name[1:].upper().replace("JPG", "JPEG"))).write_bytes(data)
        (folder / f"._{name}").write_bytes(b"\0\5\26\7")
    os.link(folder / "a.PNG", folder / "c.png")
    for stray in (".DS_Store", "__MACOSX/._a.jpg", "README", "meta.json", "a.depth.png"):
        (folder / stray).write_bytes(b"x")
    subprocess.run(["tar", f"--format={form}", "-cf", "../a.tar", "."], cwd=folder, check=True)
    assert prepared_images(runtime, "data.path=a.tar") == decoded(members)


def test_ranges_patterns_folders_and_energon_splits(runtime):
    members = members_of("abcdef")
    items = list(members.items())
    for number in range(3):
        write_tar(
            runtime.folder / f"set/shards/s-{number + 9:03}.tar", items[6 * number : 6 * number + 6]
        )
    everything = decoded(members)
    for path in ("set/shards", "set/shards/*.tar", "set/shards/s-{009..011}.tar"):
        assert prepared_images(runtime, f"data.path={path}") == everything
    assert "s-012.tar does not exist" in runtime.refusal(
        *PREPARE, "data.path=set/shards/s-{009..012}.tar"
    )

    (runtime.folder / "set/.nv-meta").mkdir()
    (runtime.folder / "set/.nv-meta/split.yaml").write_text(
        "exclude:\n- shards/s-009.tar/b\nsplit_parts:\n  test: []\n"
        "  train:\n  - shards/s-{009..010}.tar\n  val:\n  - shards/s-011.tar\n"
    )
    assert prepared_images(runtime, "data.path=set") == everything[:2] + everything[4:8]
    assert prepared_images(runtime, "data.path=set", "data.split=val") == everything[8:]
    assert "it has: train val" in runtime.refusal(*PREPARE, "data.path=set", "data.split=test")


def test_member_names_are_keys(runtime):
    members = {"a.rgb.webp": encoded(0, "webp"), "a.edge.png": encoded(1, "png")}
    write_tar(runtime.folder / "a.tar", members)
    keys = ["data.image_member=rgb.webp", "data.control_member=.edge.png"]
    assert prepared_images(runtime, "data.path=a.tar", *keys) == decoded(members)
    assert "has only .edge.png, .rgb.webp" in runtime.refusal(*PREPARE, "data.path=a.tar")


@pytest.mark.parametrize(
    ("file", "columns"),
    [("prompt.json", ("target", "source")), ("train.jsonl", ("image", "conditioning_image"))],
)
def test_lists_as_people_save_them(runtime, file, columns):
    members = members_of("ab")
    (runtime.folder / "set/in").mkdir(parents=True)
    for name, data in members.items():
        (runtime.folder / "set/in" / name).write_bytes(data)
    records = [dict(zip(columns, (f"in/{key}.jpg", f"in/{key}.png"), strict=True)) for key in "ab"]
    first, second = map(json.dumps, records)
    for text in (
        f"{first}\n{second}",
        f"\ufeff{first}\r\n\r\n{second}\r\n",
        json.dumps(records, indent=1),
    ):
        (runtime.folder / "set" / file).write_bytes(text.encode())
        assert prepared_images(runtime, "data.path=set") == decoded(members)
    for text, message in [
        (f"{first}\n\n{second[:-1]}\n", f"{file}:3: this record is not valid JSON"),
        (f'{first}\n{{"picture": 1}}', f"{file}:2: it has none of"),
        (first.replace("a.png", "z.png"), "z.png does not exist"),
    ]:
        (runtime.folder / "set" / file).write_text(text)
        assert message in runtime.refusal(*PREPARE, "data.path=set")


@pytest.mark.parametrize("size", [(5, 3), (13, 8), (8, 15), (100, 37), (9, 50)])
def test_resizing_is_torchvisions_with_pillows_bits(runtime, size):
    members = {"a.jpg": encoded(0, "jpeg", size), "a.png": encoded(1, "png", size)}
    write_tar(runtime.folder / "a.tar", members)
    scaled = [int(SIDE * side / min(size)) for side in size]
    left, top = (round((side - SIDE) / 2) for side in scaled)
    expected = [
        Image.open(io.BytesIO(data))
        .resize(scaled, Image.Resampling.LANCZOS)
        .crop((left, top, left + SIDE, top + SIDE))
        .tobytes()
        for data in members.values()
    ]
    assert prepared_images(runtime, "data.path=a.tar") == expected


def test_broken_shards_are_named(runtime):
    members, path = members_of("ab"), runtime.folder / "a.tar"

    def refusal(*settings):
        return runtime.refusal(*PREPARE, "data.path=a.tar", *settings)

    write_tar(path, members, "w:gz")
    assert "must be unpacked" in refusal()
    write_tar(path, [*members.items(), ("a.png", b"x")])
    assert "holds a.png twice" in refusal()
    write_tar(path, members, format=tarfile.USTAR_FORMAT)
    assert "sample a: its image has 8 x 8 pixels, expected at most 63" in refusal(
        "data.max_pixels=63"
    )
    whole = path.read_bytes()
    for length in (700, 1536, 1600, 2560):
        path.write_bytes(whole[:length])
        assert "cut short" in refusal()
    for damaged in (
        whole + whole,
        whole[:2560] + bytes(1024) + whole[3584:],
        whole[:2560] + bytes(1 << 22),
        whole[:2560] + bytes(1 << 15),
    ):
        path.write_bytes(damaged)
        assert "bytes follow" in refusal()


def test_damage_stops_the_run_or_is_counted_alike_on_every_layout(runtime):
    members = members_of("abcdefg")
    members["b.jpg"] = members["b.jpg"][:400]
    write_tar(runtime.folder / "a.tar", members)
    run = [
        "data.path=a.tar",
        "data.shuffle=true",
        "train.steps=7",
        "train.batch_samples=3",
        *SETTINGS,
    ]
    message = runtime.refusal("run", "exp.toml", "run.dir=r1", *run)
    assert "a.tar: sample b: its image is a damaged image" in message

    del members["e.png"]
    write_tar(runtime.folder / "a.tar", members)
    assert "sample e has only .jpg, .txt, and lacks .png" in runtime.refusal(
        "run", "exp.toml", "run.dir=r2", *run
    )

    _, alone = runtime.train(*run, "data.max_skipped=2")
    assert (alone[-1]["skipped_samples"], sum(line["samples"] for line in alone)) == (6, 15)
    stops = set()
    for number, layout in enumerate(
        [[], ["--nproc=3", "--strategy=fsdp"], ["--nproc=4", "--strategy=ddp,tp=2"]]
    ):
        folder = runtime.folder / f"resumed-{number}"
        for steps in (3, 7):
            runtime(
                "run",
                "exp.toml",
                f"run.dir={folder}",
                *run,
                "data.max_skipped=2",
                *layout,
                f"train.steps={steps}",
            )
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        for key in ("loss", "samples", "skipped_samples"):
            assert [line.get(key, 0) for line in lines] == pytest.approx(
                [line.get(key, 0) for line in alone], rel=1e-4
            )
        message = runtime.refusal(
            "run", "exp.toml", f"run.dir=over-{number}", *run, "data.max_skipped=1", *layout
        )
        assert "sample b" in message
        assert "sample e" in message
        verdict = re.search(r"got 1, but \d damaged samples were met in \d epoch", message)[0]
        steps = (runtime.folder / f"over-{number}/metrics.jsonl").read_text().count("\n")
        stops.add((verdict, steps))
    assert len(stops) == 1

    assert len(prepared_images(runtime, "data.path=a.tar", "data.max_skipped=2")) == 10


def test_a_list_may_skip_records_and_a_limit_is_not_forgotten_with_the_cache(runtime):
    members = members_of("a")
    for name, data in members.items():
        (runtime.folder / name).write_bytes(data)
    records = [{"image": image, "source": "a.png"} for image in ("a.jpg", None, "gone.jpg")]
    (runtime.folder / "list.jsonl").write_text("\n".join(map(json.dumps, records)))
    write_tar(runtime.folder / "a.tar", members | {"b.jpg": b""})
    for path in ("list.jsonl", "a.tar"):
        assert prepared_images(runtime, f"data.path={path}", "data.max_skipped=2") == decoded(
            members
        )
        assert "data.max_skipped" in runtime.refusal(
            "run", "exp.toml", *SETTINGS, f"data.path={path}", "train.steps=0"
        )
    _, metrics = runtime.train(
        *SETTINGS,
        "data.path=list.jsonl",
        "data.max_skipped=2",
        "train.steps=2",
        "train.batch_samples=1",
    )
    assert [(line["samples"], line["loss"] is None) for line in metrics] == [(1, False), (0, True)]


def test_a_thin_image_is_refused_before_it_is_scaled_up(runtime):
    write_tar(runtime.folder / "a.tar", members_of("a") | {"a.png": encoded(0, "png", (1, 40_000))})
    message = runtime.refusal(*PREPARE, "data.path=a.tar", "data.resolution=64")
    assert "sample a" in message
    assert "too narrow" in message


def test_validation_does_not_quietly_become_the_training_data(runtime):
    write_tar(runtime.folder / "a.tar", members_of("a"))
    prepared_images(runtime, "data.path=a.tar")
    (runtime.folder / "pairs.toml").write_text(
        '[data]\nplugin = "image_pairs"\n[validation]\nsplit = "val"\n'
    )
    message = runtime.refusal(
        "eval", "pairs.toml", *SETTINGS, "data.plugin=tensors", "data.path=prepared"
    )
    assert "would score the training data" in message

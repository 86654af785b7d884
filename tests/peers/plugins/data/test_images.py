"""Image files against Pillow. 256 grey levels give a prepared image's brightness back."""

import shutil

import inputs
import numpy as np
import pytest
from PIL import Image, ImageOps

SIDE = 24
PREPARE = [
    *["prepare", "exp.toml", "--out=made", "prepare.path=images", "prepare.views=center"],
    *["model.plugin=gpt_c2i", "model.preset=GPT-B", "model.tokenizer=grey", "model.vocab_size=256"],
    f"model.image_size={SIDE}",
]


@pytest.fixture
def folder(runtime):
    (runtime.folder / "images/a").mkdir(parents=True)
    return runtime.folder / "images/a"


def noise(width=SIDE, height=SIDE):
    return inputs.random_image(0, width, height)


def test_ordinary_images_decode_as_in_pillow(runtime, folder):
    image = noise(SIDE + 8)
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        image.convert(mode).save(folder / f"{mode}.png")
    for mode in ["L", "RGB", "CMYK"]:
        image.convert(mode).save(folder / f"{mode}.JPEG")
        image.convert(mode).save(folder / f"{mode}-progressive.jpg", progressive=True)
    image.quantize(16).save(folder / "transparent.png", transparency=3, bits=4)
    image.save(folder / "lossy.webp")
    image.convert("RGBA").save(folder / "lossless.WebP", lossless=True)
    image.save(folder / "misnamed.jpg", format="png")
    Image.fromarray(np.array(image.convert("L")).astype(np.uint16) * 257).save(folder / "deep.png")
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[274] = turn
        for ending in ["jpg", "png", "webp"]:
            image.save(folder / f"turn-{turn}.{ending}", exif=exif)
    runtime(*PREPARE)

    for i, path in enumerate(sorted(folder.iterdir())):
        opened = image if path.name == "deep.png" else ImageOps.exif_transpose(Image.open(path))
        opened = Image.alpha_composite(
            Image.new("RGBA", opened.size, "white"), opened.convert("RGBA")
        )
        left, top = ((size - SIDE) // 2 for size in opened.size)
        expected = opened.convert("RGB").crop((left, top, left + SIDE, top + SIDE))
        brightness = np.array(expected) @ [0.299, 0.587, 0.114]
        got = np.load(runtime.folder / f"made/imagenet{SIDE}_codes/{i}.npy").reshape(SIDE, SIDE)
        assert np.abs(got - brightness).max() < 0.51, path.name


def test_resizing_has_pillows_bits(runtime, folder):
    sizes = [(5, 3), (47, 25), (48, 131), (333, 201)]
    for i, size in enumerate(sizes):
        noise(*size).convert("L").save(folder / f"{i}.png")
    runtime(*PREPARE)
    for i in range(len(sizes)):
        expected = inputs.centre_square(Image.open(folder / f"{i}.png"), SIDE)
        got = np.load(runtime.folder / f"made/imagenet{SIDE}_codes/{i}.npy")
        assert got.flatten().tolist() == np.array(expected).flatten().tolist()


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
def test_a_truncated_image_stops_the_work_or_is_skipped(runtime, folder, ending):
    for name in ["cut", "whole"]:
        noise(99, 99).save(folder / f"{name}.{ending}")
    path = folder / f"cut.{ending}"
    path.write_bytes(path.read_bytes()[:-900])
    assert f"cut.{ending} is a damaged image" in runtime.refusal(*PREPARE)
    codes = runtime.folder / f"made/imagenet{SIDE}_codes"
    assert not codes.exists()
    runtime(*PREPARE, "prepare.skip_damaged=true")
    assert [path.name for path in codes.iterdir()] == ["1.npy"]
    assert "already exists" in runtime.refusal(*PREPARE)


def test_no_file_of_a_class_is_left_out_unasked(runtime, folder):
    noise().save(folder / "kept.png")
    (folder / "README.md").write_text("notes")
    for stray in (folder.parent / "classless.png", folder / "scan.bmp"):
        noise().save(stray)
        assert stray.name in runtime.refusal(*PREPARE)
        stray.rename(folder / "z.bmp")
    runtime(*PREPARE, "prepare.skip_damaged=true")


def test_class_folders_get_the_labels_that_their_names_mean(runtime, folder):
    noise().save(folder / "0.png")
    folder = folder.rename(folder.with_name("train"))
    assert "looks like a split" in runtime.refusal(*PREPARE)
    shutil.copytree(folder, folder.with_name("10"))
    folder.rename(folder.with_name("2"))
    assert "10 would get the label 0" in runtime.refusal(*PREPARE)
    for rule, expected in [("name", [10, 2]), ("order", [0, 1])]:
        runtime(*PREPARE, f"prepare.labels={rule}")
        made = runtime.folder / "made"
        labels = [np.load(made / f"imagenet{SIDE}_labels/{i}.npy").item() for i in range(2)]
        assert labels == expected
        names = (made / "classes.txt").read_text().splitlines()
        assert [names[label] for label in labels] == ["10", "2"]
        shutil.rmtree(made)


def test_a_huge_or_foreign_image_is_refused(runtime, folder):
    Image.new("1", (12000, 12000)).save(folder / "0.png")
    assert "0.png has 12000 x 12000 pixels" in runtime.refusal(*PREPARE)
    noise().save(folder / "0.png", format="gif")
    assert "0.png is not a JPEG, PNG or WebP" in runtime.refusal(*PREPARE)

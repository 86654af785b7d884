"""Makes circles with outlines and captioned shapes, and scores what a ControlNet draws from outlines.

An image is a light shape on a dark ground. For `score`, FOLDER is `runtime sample`'s --out.
"""

import argparse
import io
import tarfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE, SHARDS, SHARD_SAMPLES, CONTROLS = 32, 2, 256, 100
TRAINING_SEED, TEST_SEED = 0, 1
COLOURS, SIZES = ["red", "blue"], [(512, 512), (640, 384), (384, 640)]


def draw_pair(generator: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    radius = generator.uniform(4, 10)
    centre = tuple(generator.uniform(radius, SIDE - 1 - radius, 2))
    ground, colour = (
        tuple(generator.integers(*span, 3).tolist()) for span in [(0, 80), (176, 256)]
    )
    image, outline = Image.new("RGB", (SIDE, SIDE), ground), Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(image).circle(centre, radius, fill=colour)
    ImageDraw.Draw(outline).circle(centre, radius, outline=1)
    return image, outline


def write_shards(folder: Path) -> None:
    generator = np.random.default_rng(TRAINING_SEED)
    for shard in range(SHARDS):
        with tarfile.open(folder / f"circles-{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for key in range(SHARD_SAMPLES):
                image, outline = draw_pair(generator)
                for suffix, content, kind in [("jpg", image, "jpeg"), ("png", outline, "png")]:
                    content.save(stream := io.BytesIO(), kind, quality=90, optimize=True)
                    member = tarfile.TarInfo(f"{key:03}.{suffix}")
                    member.size = stream.tell()
                    tar.addfile(member, io.BytesIO(stream.getvalue()))


def write_controls(folder: Path, count: int) -> None:
    generator = np.random.default_rng(TEST_SEED)
    for number in range(count):
        draw_pair(generator)[1].save(folder / f"{number:03}.png")


def write_shapes(folder: Path) -> None:
    """Writes circles and squares in images of several aspect ratios, each with a caption."""
    generator = np.random.default_rng(TRAINING_SEED)
    for number, (colour, shape, size) in enumerate(product(COLOURS, ["circle", "square"], SIZES)):
        radius = generator.uniform(0.2, 0.4) * min(size)
        x, y = (generator.uniform(radius, side - radius) for side in size)
        image = Image.new("RGB", size, (24, 24, 32))
        draw = (
            ImageDraw.Draw(image).ellipse if shape == "circle" else ImageDraw.Draw(image).rectangle
        )
        draw((x - radius, y - radius, x + radius, y + radius), fill=colour)
        image.quantize(2).save(folder / f"{number:02}.png", optimize=True)
        (folder / f"{number:02}.txt").write_text(f"a {colour} {shape} on a dark background\n")


def score(folder: Path) -> None:
    """If shuffled, each generated circle is scored against the next one's control."""
    asked, drawn = [], []
    for path in sorted(folder.glob("sample-*.png")):
        both = np.asarray(Image.open(path).convert("L")) > 127
        outline = both[:, :SIDE]
        asked.append((outline.cumsum(1) > 0) & (outline[:, ::-1].cumsum(1)[:, ::-1] > 0))
        drawn.append(both[:, SIDE:])
    for name, discs in [("own", np.stack(asked)), ("shuffled", np.roll(asked, 1, 0))]:
        overlap = (discs & drawn).sum((1, 2)) / (discs | drawn).sum((1, 2))
        print(
            f"{name} controls: mean intersection over union {overlap.mean():.3f}, of {len(drawn)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["shards", "controls", "shapes", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=CONTROLS, help="of controls")
    arguments = parser.parse_args()
    if arguments.action == "score":
        score(arguments.folder)
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.action == "shards":
        write_shards(arguments.folder)
    elif arguments.action == "shapes":
        write_shapes(arguments.folder)
    else:
        write_controls(arguments.folder, arguments.count)


if __name__ == "__main__":
    main()

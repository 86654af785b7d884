"""Writes data in the formats that users bring."""

import io
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
from models.esm2 import RESIDUES
from models.gpt_c2i import CLASSES, VOCABULARY
from PIL import Image
from workloads import ROOT

GARMENTS = ROOT / "data/garments"
PHOTO_SIZE, PHOTO_NOISE = (640, 480), 12
SHARD_IMAGES = 32


def write_fasta(path: Path, count: int, length: int) -> Path:
    letters, random = np.frombuffer(RESIDUES[:20].encode(), np.uint8), np.random.default_rng(0)
    proteins = letters[random.integers(len(letters), size=(count, length), dtype=np.uint8)]
    with path.open("wb") as file:
        file.writelines(b">%d\n%b\n" % (i, row.tobytes()) for i, row in enumerate(proteins))
    return path


def write_codes(folder: Path, count: int) -> Path:
    """Writes ten crops of 256 codes per image, as LlamaGen extracts them."""
    random = np.random.default_rng(0)
    for kind, limit, shape in [("codes", VOCABULARY, (1, 10, 256)), ("labels", CLASSES, (1,))]:
        (part := folder / f"imagenet256_{kind}").mkdir(parents=True)
        for number in range(count):
            np.save(part / f"{number}.npy", random.integers(limit, size=shape))
    return folder


def as_photo(image: bytes, random: np.random.Generator) -> bytes:
    """Without noise, an enlarged image would decode much faster than a photograph."""
    pixels = np.asarray(Image.open(io.BytesIO(image)).convert("RGB").resize(PHOTO_SIZE))
    noisy = (pixels + random.normal(0, PHOTO_NOISE, pixels.shape)).clip(0, 255).astype(np.uint8)
    jpeg = io.BytesIO()
    Image.fromarray(noisy).save(jpeg, "JPEG", quality=95)
    return jpeg.getvalue()


def write_shards(folder: Path, shards: int) -> Path:
    """Writes the shipped conversations about garments, with photo-sized JPEG images."""
    random = np.random.default_rng(0)
    folder.mkdir()
    with tarfile.open(GARMENTS / "train.tar") as source:
        members = iter(source)
        for index in range(shards):
            with tarfile.open(folder / f"{index}.tar", "w") as shard:
                for member in islice(members, 2 * SHARD_IMAGES):  # an image, then its record
                    file = source.extractfile(member)
                    assert file is not None
                    name, content = member.name, file.read()
                    if name.endswith(".png"):
                        name, content = name.replace(".png", ".jpg"), as_photo(content, random)
                    entry = tarfile.TarInfo(name)
                    entry.size = len(content)
                    shard.addfile(entry, io.BytesIO(content))
    return folder

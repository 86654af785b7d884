"""Texts, images and published models that several tests take."""

import random
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from PIL import Image


def varied_texts(count):
    pieces = [
        *[
            "the",
            "a",
            "Circle",
            "RED",
            "don't",
            "I'LL",
            "we've",
            "naïve",
            "Straße",
            "İstanbul",
            "ΟΔΟΣ",
            "ﬁne",
            "①",
            "Ⅻ",
            "½",
            "x²",
            "é",
            "é",
        ],
        *[
            "日本語",
            "猫",
            "한국어",
            "Привет",
            "العربية",
            "😀",
            "👩\u200d💻",
            "🇫🇷",
            "3.14",
            "2024",
            "1,000",
            "$5",
            "…",
            "!?",
            "--",
            "(a)",
            "foo_bar()",
            "a/b",
        ],
        *[" ", "  ", "\t", "\n", "\r\n", "\u00a0", "\u3000", "ＡＢ", "'", '"', "'s"],
    ]
    generator = random.Random(0)
    return [
        generator.choice(["", " "]).join(generator.choices(pieces, k=generator.randint(1, 12)))
        for _ in range(count)
    ]


def random_image(seed, width=24, height=16):
    values = np.random.RandomState(seed).randint(256, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(values)


def centre_square(image, side):
    while min(image.size) >= 2 * side:
        image = image.resize([s // 2 for s in image.size], Image.Resampling.BOX)
    scale = side / min(image.size)
    image = image.resize([round(s * scale) for s in image.size], Image.Resampling.BICUBIC)
    left, top = ((s - side) // 2 for s in image.size)
    return image.crop((left, top, left + side, top + side))


def downloaded(name, weights=True):
    patterns = ["*.json", "*.txt", "*.model"] + ["model.safetensors"] * weights
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")

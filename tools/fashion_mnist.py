"""Makes the shipped sample of Fashion-MNIST, and scores what a model draws after training on it.

DATA is a folder with the four original .gz files, as Debian's dataset-fashion-mnist installs them.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn

SIDE, LEVELS, CLASSES, SHIPPED_PER_CLASS = 16, 8, 10, 240


def read_images(data: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns images [count, 28, 28] and their labels."""

    def read(name: str, header_size: int) -> np.ndarray:
        contents = gzip.decompress((data / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_size)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def read_split(data: Path, split: str) -> tuple[Tensor, Tensor]:
    """Returns codes [images, SIDE * SIDE] and labels [images]."""
    images, labels = read_images(data, split)
    small = [
        np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        for image in images
    ]
    codes = (torch.tensor(np.stack(small)).flatten(1) / 255 * (LEVELS - 1)).round()
    return codes.byte(), torch.tensor(labels).long()


def shipped(labels: Tensor) -> Tensor:
    """Marks the first images of each class."""
    places = nn.functional.one_hot(labels).cumsum(0).gather(1, labels[:, None])
    return places[:, 0] <= SHIPPED_PER_CLASS


def write_sample(data: Path, out: Path) -> None:
    codes, labels = read_split(data, "train")
    tensors = {}
    for number, index in enumerate(shipped(labels).nonzero()[:, 0]):
        tensors[f"{number:04}.codes"] = codes[index].clone()
        tensors[f"{number:04}.label"] = labels[index].byte().reshape(1)
    save_file(tensors, out)


def train_classifier(codes: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    classifier = nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        *[nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(4 * SIDE * SIDE, 128), nn.ReLU(), nn.Linear(128, CLASSES)],
    )
    optimizer = torch.optim.Adam(classifier.parameters(), 1e-3)
    for _ in range(3):
        for batch in torch.randperm(len(labels)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(codes[batch].float()), labels[batch]).backward()
            optimizer.step()
    return classifier.requires_grad_(False)


def judge(data: Path, folder: Path) -> None:
    """The classifier sees none of the images that the model was trained on."""
    codes, labels = read_split(data, "train")
    is_shipped = shipped(labels)
    classifier = train_classifier(codes[~is_shipped], labels[~is_shipped])
    paths = sorted(folder.glob("*-class?.npy"))
    drawn = torch.tensor(np.stack([np.load(path) for path in paths]))
    asked = torch.tensor([int(path.stem[-1]) for path in paths])
    for name, (images, wanted) in {
        "test set": read_split(data, "t10k"),
        "drawn": (drawn, asked),
    }.items():
        share = (classifier(images.float()).argmax(1) == wanted).float().mean()
        nearest = torch.cdist(images.float(), codes[is_shipped].float(), p=0).amin(1)
        print(
            f"{name}: {share:.1%} of {len(wanted)} in their class; pixels that differ from the "
            f"nearest training image: median {nearest.median():.0f}, least {nearest.min():.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"write": write_sample, "judge": judge}
    parser.add_argument("command", choices=commands)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("path", type=Path, help="the file to write, or the folder of samples")
    arguments = parser.parse_args()
    commands[arguments.command](arguments.data, arguments.path)


if __name__ == "__main__":
    main()

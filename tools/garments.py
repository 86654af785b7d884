"""Fashion-MNIST as conversations in which a model names the garment, and the score of its answers.

DATA is a folder with the four original .gz files, as Debian's dataset-fashion-mnist installs them.
"""

import argparse
import io
import json
import tarfile
from pathlib import Path

from fashion_mnist import read_images
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

QUESTION = "What garment is this?"
NAMES = [
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
HELD_OUT = 200


def write_shard(data: Path, path: Path, count: int) -> None:
    images, labels = read_images(data, "train")
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for key in range(count):
            Image.fromarray(images[key]).save(stream := io.BytesIO(), "png", optimize=True)
            turns = [("human", f"<image>\n{QUESTION}"), ("gpt", NAMES[labels[key]])]
            record = json.dumps([{"from": role, "value": text} for role, text in turns])
            for ending, contents in [("png", stream.getvalue()), ("json", record.encode())]:
                member = tarfile.TarInfo(f"{key:05}.{ending}")
                member.size = len(contents)
                tar.addfile(member, io.BytesIO(contents))


def write_tokenizer(path: Path) -> None:
    """Builds a tokenizer of bytes and these conversations' words, for training from scratch."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([QUESTION, *NAMES, "user", "assistant"], trainer)
    tokenizer.save(str(path), pretty=False)


def write(data: Path, folder: Path, count: int, held_out: int) -> None:
    (folder / "held-out").mkdir(parents=True, exist_ok=True)
    write_shard(data, folder / "train.tar", count)
    write_tokenizer(folder / "tokenizer.json")
    images, labels = read_images(data, "t10k")
    for number in range(held_out):
        name = NAMES[labels[number]].replace(" ", "_")
        Image.fromarray(images[number]).save(folder / f"held-out/{number:03}-{name}.png")


def score(path: Path) -> None:
    answers = [json.loads(line) for line in path.read_text().splitlines()]
    right = sum(
        line["answer"] == Path(line["images"][0]).stem.split("-", 1)[1].replace("_", " ")
        for line in answers
    )
    print(f"{right} of {len(answers)} answers are exactly the garment's name")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    writer = actions.add_parser("write")
    writer.add_argument("data", type=Path)
    writer.add_argument("folder", type=Path)
    writer.add_argument("--count", type=int, default=10000)
    writer.add_argument("--held-out", type=int, default=HELD_OUT)
    actions.add_parser("score").add_argument("answers", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "score":
        score(arguments.answers)
    else:
        write(arguments.data, arguments.folder, arguments.count, arguments.held_out)


if __name__ == "__main__":
    main()

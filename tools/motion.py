"""Short MP4 clips of a moving shape, as conversations about its direction, and the score of answers.

`write` makes train.tar, and held-out.jsonl with further clips, each also played backwards.
"""

import argparse
import io
import json
import tarfile
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

QUESTION = "<video>\nWhich way does it move?"
STEPS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
OPPOSITE = {"left": "right", "right": "left", "up": "down", "down": "up"}
SIDE, FRAMES, RATE = 48, 8, 8

Frames = NDArray[np.uint8]


def draw_clip(random: np.random.Generator, direction: str) -> Frames:
    """The path is centred on a random point, so no single frame tells the direction."""
    centre, radius = random.uniform(14, SIDE - 14, 2), random.uniform(4, 7)
    step = random.uniform(1.5, 3) * np.array(STEPS[direction])
    order = float(random.choice([1, 2, np.inf]))  # a diamond, a circle or a square
    colour, background = random.integers(120, 256, 3), random.integers(0, 60, 3)
    pixels = np.dstack(np.meshgrid(range(SIDE), range(SIDE)))
    places = centre + np.outer(np.arange(FRAMES) - (FRAMES - 1) / 2, step)
    is_inside = np.linalg.norm(pixels - places[:, None, None], order, axis=-1) <= radius
    return np.where(is_inside[..., None], colour, background).astype(np.uint8)


def encode(frames: Frames) -> bytes:
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", RATE, options={"crf": "30", "threads": "1"})
        stream.codec_context.width = stream.codec_context.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def turns(direction: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": direction}]


def write(folder: Path, count: int, held_out: int) -> None:
    (folder / "held-out").mkdir(parents=True, exist_ok=True)
    random, directions = np.random.default_rng(0), list(STEPS)
    with tarfile.open(folder / "train.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for key in range(count):
            direction = directions[key % 4]
            clip, record = encode(draw_clip(random, direction)), json.dumps(turns(direction))
            for name, contents in {
                f"{key:05}.mp4": clip,
                f"{key:05}.json": record.encode(),
            }.items():
                member = tarfile.TarInfo(name)
                member.size = len(contents)
                tar.addfile(member, io.BytesIO(contents))

    random, lines = np.random.default_rng(1), []
    for key in range(held_out):
        direction = directions[key % 4]
        frames = draw_clip(random, direction)
        for name, shown, answer in [
            (f"held-out/{key:03}.mp4", frames, direction),
            (f"held-out/{key:03}-reversed.mp4", frames[::-1], OPPOSITE[direction]),
        ]:
            (folder / name).write_bytes(encode(shown))
            lines.append(json.dumps({"video": name, "messages": turns(answer)}) + "\n")
    (folder / "held-out.jsonl").write_text("".join(lines))


def score(path: Path) -> None:
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    pairs = list(zip(lines[::2], lines[1::2], strict=True))
    right = sum(line["answer"] == line["prompt"]["messages"][-1]["content"] for line, _ in pairs)
    flipped = sum(OPPOSITE.get(line["answer"]) == back["answer"] for line, back in pairs)
    print(json.dumps({"clips": len(pairs), "right": right, "opposite_when_reversed": flipped}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    writing = commands.add_parser("write")
    writing.add_argument("folder", type=Path)
    writing.add_argument("--count", type=int, default=400)
    writing.add_argument("--held-out", type=int, default=200)
    commands.add_parser("score").add_argument("answers", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "write":
        write(arguments.folder, arguments.count, arguments.held_out)
    else:
        score(arguments.answers)


if __name__ == "__main__":
    main()

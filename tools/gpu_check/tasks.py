"""Checks `runtime sample`, `prepare` and `predict` on the device, against the CPU in fp32."""

from pathlib import Path

import numpy as np
import torch
from errors import Errors, Verdict, judge, tensor_errors
from runs import run_program
from safetensors.torch import load_file
from torch import Tensor
from training import PLAIN


def outputs_in(folder: Path) -> dict[str, Tensor]:
    from PIL import Image

    outputs: dict[str, Tensor] = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.suffix == ".safetensors":
            outputs |= load_file(path)
        elif path.suffix == ".npy":
            outputs[name] = torch.tensor(np.load(path))
        elif path.match("sample-*.png"):
            outputs[name] = torch.tensor(np.array(Image.open(path)))
    return outputs


def errors_of(got: dict[str, Tensor], expected: dict[str, Tensor]) -> Errors:
    """Logits count up to the first token that differs, since the later ones follow from it."""
    logits = [name for name in expected if name.endswith(".logits.npy")]
    if not logits:
        return tensor_errors(got, expected)
    ours, theirs = {}, {}
    for name in logits:
        pairs = zip(got[name].argmax(-1), expected[name].argmax(-1), strict=False)
        same = [bool(a == b) for a, b in pairs]
        count = same.index(False) + 1 if False in same else len(same)
        ours[name], theirs[name] = got[name][:count], expected[name][:count]
    return tensor_errors(ours, theirs)


def compare(verb: str, model: str, device: str, ranks: int, *settings: str) -> Verdict:
    precision, *shared = settings

    def outputs(place: str, count: int, *more: str) -> dict[str, Tensor]:
        return outputs_in(run_program(verb, model, place, count, [*shared, *more]) / "out")

    expected, narrow = outputs("cpu", 1), f"precision.compute={precision}"
    errors = errors_of(outputs(device, ranks, narrow), expected)
    if precision == "fp32":
        return judge(errors)
    return judge(errors, errors_of(outputs("cpu", 1, narrow, PLAIN), expected))


def samples(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    """Samples from the weights of a short run on the CPU."""
    trained = run_program("run", model, "cpu", 1, [])
    return compare("sample", model, device, ranks, precision, f"run.dir={trained}", *settings)


def predicts(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    trained = run_program("run", model, "cpu", 1, [])
    return compare("predict", model, device, ranks, precision, f"run.dir={trained}", *settings)


def prepares(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    return compare("prepare", model, device, ranks, precision, *settings)

"""Checks that train briefly on the device. Each takes a model, ranks, a precision and settings."""

import tempfile
import threading
from collections import defaultdict
from functools import cache

from errors import Errors, Verdict, judge, training_errors
from runs import Run, train

PLAIN = "run.fused_kernels=false"
_locks: dict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)


@cache
def _on_cpu(model: str, *settings: str) -> Run:
    return train(model, "cpu", 1, list(settings))


def on_cpu(model: str, *settings: str) -> Run:
    """Cases run concurrently, and share these runs."""
    with _locks[model, *settings]:
        return _on_cpu(model, *settings)


def in_precision(precision: str) -> list[str]:
    return [f"precision.compute={precision}"] + ["precision.loss_scale=1024"] * (
        precision == "fp16"
    )


def errors_of(model: str, run: Run) -> Errors:
    return training_errors(run, on_cpu(model), on_cpu(model, "train.steps=0"))


def matches_cpu(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    errors = errors_of(model, train(model, device, ranks, [*in_precision(precision), *settings]))
    if precision == "fp32":
        return judge(errors)
    on_any_cpu = "fp16" if precision == "tf32" else precision  # which keeps as many bits
    return judge(errors, errors_of(model, on_cpu(model, PLAIN, *in_precision(on_any_cpu))))


def matches_emulation(
    model: str, device: str, ranks: int, precision: str, *settings: str
) -> Verdict:
    """The device's FP8 is as close to fp32 as its emulation in plain ATen operators is."""
    narrow = [*in_precision(precision), *settings]
    emulated = on_cpu(model, PLAIN, *narrow, "precision.emulate=true")
    return judge(errors_of(model, train(model, device, ranks, narrow)), errors_of(model, emulated))


def resumes(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    """Resumes from a checkpoint that was written asynchronously during training."""
    exact = [*in_precision(precision), "run.deterministic=true", *settings]
    exact += ["optimizer.name=adamw", "optimizer.lr=1e-3", "checkpoint.every_steps=2"]
    with tempfile.TemporaryDirectory() as saved:
        whole = train(model, device, ranks, [*exact, f"checkpoint.dir={saved}"])
        resumed = train(model, device, ranks, [*exact, f"checkpoint.resume={saved}/step-2"])
    equal = all(t.equal(resumed.weights[name]) for name, t in whole.weights.items())
    steps = [line["step"] for line in resumed.lines if "loss" in line]
    return equal and steps == [3, 4], f"steps {steps} give the same bits: {equal}"


def skips(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    """The loss scale is so high that every step overflows."""
    overflow = [f"precision.compute={precision}", "precision.loss_scale=1e15", *settings]
    run, start = train(model, device, ranks, overflow), on_cpu(model, "train.steps=0")
    still = all(t.equal(run.weights[name]) for name, t in start.weights.items())
    halved = run.lines[3]["loss_scale"] == 1e15 / 8
    return still and halved, f"the weights stay: {still}; the scale halves: {halved}"


def changes_nothing(model: str, device: str, ranks: int, precision: str, *settings: str) -> Verdict:
    """Checks that the last setting does not change the result."""
    exact = [*in_precision(precision), "run.deterministic=true", *settings]
    runs = [train(model, device, ranks, chosen) for chosen in (exact, exact[:-1])]
    equal = all(t.equal(runs[1].weights[name]) for name, t in runs[0].weights.items())
    return equal, f"the same bits without the last setting: {equal}"

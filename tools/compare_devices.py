"""Trains ESM-2 8M for a few steps on the CPU and on a device, and compares the runs."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, cuda

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = str(ROOT / "build/bin/runtime")
COMMON = ["optimizer.name=sgd", "optimizer.lr=0.05", "optimizer.clip_norm=0"]
COMMON += ["optimizer.weight_decay=0", "schedule.warmup_steps=0", "validation.max_samples=16"]

Run = tuple[list[dict[str, float]], dict[str, Tensor]]


def train(*settings: str) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        run = [PROGRAM, "run", str(ROOT / "configs/demo.toml"), f"run.dir={scratch}"]
        for command in (
            [*run, f"data.cache_dir={scratch}", "train.steps=4", *COMMON, *settings],
            [PROGRAM, "export", scratch, scratch],
        ):
            result = subprocess.run(
                command, capture_output=True, text=True, timeout=600, check=False
            )
            if result.returncode != 0:
                sys.exit(f"{' '.join(command)}\n{result.stderr}")
        lines = Path(scratch, "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines], load_file(Path(scratch, "model.safetensors"))


def errors(run: Run, reference: Run, start: Run) -> tuple[float, float]:
    """The worst relative error of a loss or gradient norm, and of a tensor's whole update."""
    scalars = [
        abs(got[key] / expected[key] - 1) if got[key] is not None else float("inf")
        for got, expected in zip(run[0], reference[0], strict=True)
        for key in ("loss", "grad_norm", "val_loss")
        if key in expected
    ]
    sizes = {name: float((reference[1][name] - t).norm()) for name, t in start[1].items()}
    floor = max(sizes.values()) / 1000
    tensors = [
        float((run[1][name] - reference[1][name]).norm().nan_to_num(float("inf")))
        / max(size, floor)
        for name, size in sizes.items()
    ]
    return max(scalars), max(tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu checks a build without a GPU")
    device = parser.parse_args().device
    cpu = ["run.device=cpu", "--strategy=none"]
    start, reference = train(*cpu, "train.steps=0"), train(*cpu)

    # bf16 keeps 8 bits, so it can only follow the fp32 run roughly.
    cases = [("fp32", ["--strategy=none"], 1e-4, 1e-3), ("fp32", ["--strategy=fsdp"], 1e-4, 1e-3)]
    if device == "cuda":
        cases.append(("bf16", ["--strategy=fsdp"], 5e-2, 2e-1))
    if device == "cpu" or cuda.device_count() > 1:
        cases.append(("fp32", ["--strategy=fsdp", "--nproc=2"], 1e-4, 1e-3))
    failures = 0
    for precision, layout, scalar_limit, tensor_limit in cases:
        run = train(f"run.device={device}", f"precision.compute={precision}", *layout)
        scalar, tensor = errors(run, reference, start)
        passed = scalar <= scalar_limit and tensor <= tensor_limit
        failures += not passed
        print(
            f"{'ok  ' if passed else 'FAIL'} {device} {precision} {' '.join(layout)}: "
            f"losses and norms differ by {scalar:.1e}, updates by {tensor:.1e}; "
            f"{run[0][-2]['tokens_per_second']:.0f} tokens/s"
        )
    print(f"{len(cases) - failures} passed, {failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

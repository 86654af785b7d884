"""A brief run of one model on a device, and whether it agrees with another."""

import json
import os
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, cuda

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(ROOT / "build/bin/runtime"))
DEADLINE_SECONDS = 90
COMMON = ["optimizer.name=sgd", "optimizer.lr=0.05", "optimizer.clip_norm=0", "train.steps=4"]
COMMON += ["optimizer.weight_decay=0", "schedule.warmup_steps=0", "schedule.end_step=4"]
COMMON += ["validation.max_samples=16", "checkpoint.export=true", "run.timeout_seconds=40"]
COMMON += ["run.threads=2", "log.every_steps=1", "precision.compute=fp32"]
# Each model's file in configs/, and its settings. Flux's projections start at zero, and need a high
# rate for the blocks before them to learn. {scratch} is the run's folder.
MODELS = {
    "esm2": [
        "demo.toml",
        "model.num_hidden_layers=3",
        "model.hidden_dropout_prob=0.1",
        "data.cache_dir={scratch}",
    ],
    "gpt_c2i": ["fashion.toml"],
    "flux_controlnet": ["flux/tiny.toml", "optimizer.lr=2", "train.max_skipped_steps=10"],
    "vlm": [
        "vlm/tiny.toml",
        "data.plugin=tensors",
        "model.image_token_index=0",
        "data.path={scratch}/conversations.safetensors",
    ],
}
# Of a loss or gradient norm, and of a tensor's update. With 8 or 11 bits, a run can only follow the
# fp32 one roughly.
LIMITS = {"fp32": (1e-4, 1e-3), "tf32": (5e-2, 2e-1), "bf16": (5e-2, 2e-1), "fp16": (5e-2, 2e-1)}


@dataclass
class Run:
    lines: list[dict[str, float]]
    weights: dict[str, Tensor]


def launches(ranks: int, device: str) -> list[tuple[list[str], dict[str, str]]]:
    """Each process's flags and variables."""
    if ranks == 1 or device == "cpu" or cuda.device_count() >= ranks:
        return [([f"--nproc={ranks}"], {})]
    # NCCL lets ranks share a GPU only if it takes them for different hosts.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = [f"--nnodes={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [([*job, f"--node-rank={i}"], {"NCCL_HOSTID": f"host-{i}"}) for i in range(ranks)]


def write_conversations(path: Path) -> None:
    """Every other one has a picture of 4 x 4 patches. A bundle cannot read the shipped tar."""
    generator = torch.Generator().manual_seed(0)  # its own, since several runs start at once
    tensors = {}
    for i in range(32):
        patches, text = (
            torch.zeros(16 * (i % 2), dtype=torch.int64),
            torch.randint(1, 384, (3 + i,), generator=generator),
        )
        tensors[f"{i:02}.input_ids"] = torch.cat([patches, text])
        tensors[f"{i:02}.labels"] = torch.cat([patches - 100, text])
        if i % 2:
            tensors[f"{i:02}.pixel_values"] = torch.randn(1, 3, 28, 28, generator=generator)
    save_file(tensors, path)


def train(model: str, device: str, ranks: int, settings: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        config, *own = MODELS[model]
        command = [PROGRAM, "run", str(ROOT / "configs" / config), f"run.dir={scratch}"]
        command += [f"run.device={device}", *COMMON, *(s.format(scratch=scratch) for s in own)]
        if model == "vlm":
            write_conversations(Path(scratch, "conversations.safetensors"))
        log = Path(scratch, "output.txt")
        with log.open("w") as output:
            processes = [
                subprocess.Popen(
                    [*command, *settings, *flags], env=os.environ | variables, stderr=output
                )
                for flags, variables in launches(ranks, device)
            ]
        try:
            failed = any(process.wait(DEADLINE_SECONDS) != 0 for process in processes)
        except subprocess.TimeoutExpired:
            failed = True
        for process in processes:
            process.kill()
        if failed:
            raise RuntimeError(log.read_text()[-1500:])
        lines = Path(scratch, "metrics.jsonl").read_text().splitlines()
        weights = load_file(next(Path(scratch, "export").glob("*.safetensors")))
        return Run([json.loads(line) for line in lines], weights)


def judge(run: Run, reference: Run, start: Run, precision: str) -> tuple[bool, str]:
    """By the worst relative error of a loss or gradient norm, and of a tensor's whole update."""
    scalars = [
        abs(got[key] / expected[key] - 1) if got[key] is not None else float("inf")
        for got, expected in zip(run.lines, reference.lines, strict=True)
        for key in ("loss", "grad_norm", "val_loss")
        if key in expected
    ]
    sizes = {name: float((reference.weights[name] - t).norm()) for name, t in start.weights.items()}
    floor = max(sizes.values()) / 1000
    tensors = [
        float((run.weights[name] - reference.weights[name]).norm().nan_to_num(float("inf")))
        / max(size, floor)
        for name, size in sizes.items()
    ]
    scalar_limit, tensor_limit = LIMITS[precision]
    passed = max(scalars) <= scalar_limit and max(tensors) <= tensor_limit
    return passed, f"losses and norms differ by {max(scalars):.1e}, updates by {max(tensors):.1e}"

"""Trains a short ESM-2 on the CPU, and on a device under each strategy, and compares the runs."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, cuda

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = str(ROOT / "build/bin/runtime")
DEADLINE_SECONDS = 90
COMMON = ["optimizer.name=sgd", "optimizer.lr=0.05", "optimizer.clip_norm=0", "train.steps=4"]
COMMON += ["optimizer.weight_decay=0", "schedule.warmup_steps=0", "schedule.end_step=4"]
COMMON += ["model.num_hidden_layers=3", "model.hidden_dropout_prob=0.1", "run.threads=2"]
COMMON += ["validation.max_samples=16", "checkpoint.export=true", "run.timeout_seconds=40"]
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


def train(device: str, ranks: int, settings: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        command = [PROGRAM, "run", str(ROOT / "configs/demo.toml"), f"run.dir={scratch}"]
        command += [f"data.cache_dir={scratch}", f"run.device={device}", *COMMON]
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
        weights = load_file(Path(scratch, "export/model.safetensors"))
        return Run([json.loads(line) for line in lines], weights)


def errors(run: Run, reference: Run, start: Run) -> tuple[float, float]:
    """The worst relative error of a loss or gradient norm, and of a tensor's whole update."""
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
    return max(scalars), max(tensors)


@dataclass
class Checks:
    device: str
    start: Run
    reference: Run

    def matches_cpu(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        scale = ["precision.loss_scale=1024"] * (precision == "fp16")
        run = train(self.device, ranks, [f"precision.compute={precision}", *scale, *settings])
        scalar, tensor = errors(run, self.reference, self.start)
        scalar_limit, tensor_limit = LIMITS[precision]
        passed = scalar <= scalar_limit and tensor <= tensor_limit
        return passed, f"losses and norms differ by {scalar:.1e}, updates by {tensor:.1e}"

    def resumes(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        """From a checkpoint that was written while training went on."""
        exact = [f"precision.compute={precision}", "run.deterministic=true", *settings]
        exact += ["optimizer.name=adamw", "optimizer.lr=1e-3", "checkpoint.every_steps=2"]
        with tempfile.TemporaryDirectory() as saved:
            whole = train(self.device, ranks, [*exact, f"checkpoint.dir={saved}"])
            resumed = train(self.device, ranks, [*exact, f"checkpoint.resume={saved}/step-2"])
        equal = all(t.equal(resumed.weights[name]) for name, t in whole.weights.items())
        steps = [line["step"] for line in resumed.lines if "loss" in line]
        return equal and steps == [3, 4], f"steps {steps} give the same bits: {equal}"

    def skips(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        """The loss scale is so high that every step overflows."""
        overflow = [f"precision.compute={precision}", "precision.loss_scale=1e15", *settings]
        run = train(self.device, ranks, overflow)
        still = all(t.equal(run.weights[name]) for name, t in self.start.weights.items())
        halved = run.lines[3]["loss_scale"] == 1e15 / 8
        return still and halved, f"the weights stay: {still}; the scale halves: {halved}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu checks a build without a GPU")
    device = parser.parse_args().device
    pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 3))
    references = [pool.submit(train, "cpu", 1, settings) for settings in (["train.steps=0"], [])]
    checks = Checks(device, *(reference.result() for reference in references))

    halves = "train.micro_batch_samples=3"
    layouts = ["fsdp", "ddp", "hsdp=2", "megatron_fsdp", "tp=2", "cp=2", "pp=2"]
    cases: list[tuple[Callable[..., tuple[bool, str]], int, str, list[str]]] = [
        (checks.matches_cpu, 1, "fp32", ["--strategy=none"]),
        (checks.matches_cpu, 1, "fp32", ["run.fused_kernels=false"]),
        *((checks.matches_cpu, 2, "fp32", [f"--strategy={name}", halves]) for name in layouts),
        (checks.resumes, 2, "fp32", ["checkpoint.staging_mib=8"]),
    ]
    if device == "cuda":
        cases += [(checks.matches_cpu, 1, precision, []) for precision in ("tf32", "bf16", "fp16")]
        cases += [
            (checks.matches_cpu, 1, "bf16", ["train.recompute=selective", halves]),
            (checks.matches_cpu, 1, "bf16", ["optimizer.in_backward=true"]),
            (checks.matches_cpu, 2, "bf16", ["precision.reduce=bf16"]),
            (checks.matches_cpu, 4, "bf16", ["--strategy=tp=2,cp=2"]),
            (checks.resumes, 1, "bf16", []),
            (checks.skips, 1, "fp16", []),
        ]
    results = [pool.submit(check, ranks, kind, *more) for check, ranks, kind, more in cases]
    failures = 0
    for (check, ranks, precision, settings), result in zip(cases, results, strict=True):
        passed, detail = (False, str(result.exception())) if result.exception() else result.result()
        failures += not passed
        name = " ".join([check.__name__, precision, f"on {ranks}", *settings])
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {detail}", flush=True)
    print(f"{len(cases) - failures} passed, {failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

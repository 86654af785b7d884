"""Trains each model briefly on the CPU, and on a device in several ways, and compares the runs."""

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

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, cuda

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = str(ROOT / "build/bin/runtime")
CONVERSATIONS = ROOT / "build/conversations.safetensors"
DEADLINE_SECONDS = 90
COMMON = ["optimizer.name=sgd", "optimizer.lr=0.05", "optimizer.clip_norm=0", "train.steps=4"]
COMMON += ["optimizer.weight_decay=0", "schedule.warmup_steps=0", "schedule.end_step=4"]
COMMON += ["validation.max_samples=16", "checkpoint.export=true", "run.timeout_seconds=40"]
COMMON += ["run.threads=2", "log.every_steps=1", "precision.compute=fp32"]
# Each model's file in configs/, and its settings. Flux's projections start at zero, and need a high
# rate for the blocks before them to learn.
MODELS = {
    "esm2": ["demo.toml", "model.num_hidden_layers=3", "model.hidden_dropout_prob=0.1"],
    "gpt_c2i": ["fashion.toml"],
    "flux_controlnet": ["flux/tiny.toml", "optimizer.lr=2", "train.max_skipped_steps=10"],
    "vlm": ["vlm/tiny.toml", "data.plugin=tensors", "model.image_token_index=0"],
}
HALVES = "train.micro_batch_samples=3"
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
    torch.manual_seed(0)
    tensors = {}
    for i in range(32):
        patches, text = (
            torch.zeros(16 * (i % 2), dtype=torch.int64),
            torch.randint(1, 384, (3 + i,)),
        )
        tensors[f"{i:02}.input_ids"] = torch.cat([patches, text])
        tensors[f"{i:02}.labels"] = torch.cat([patches - 100, text])
        if i % 2:
            tensors[f"{i:02}.pixel_values"] = torch.randn(1, 3, 28, 28)
    save_file(tensors, path)


def train(model: str, device: str, ranks: int, settings: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        config, *own = MODELS[model]
        command = [PROGRAM, "run", str(ROOT / "configs" / config), f"run.dir={scratch}"]
        command += [f"run.device={device}", *COMMON, *own]
        if model == "esm2":
            command += [f"data.cache_dir={scratch}"]
        if model == "vlm":
            command += [f"data.path={CONVERSATIONS}"]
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


@dataclass
class Checks:
    model: str
    device: str
    start: Run
    reference: Run

    def matches_cpu(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        scale = ["precision.loss_scale=1024"] * (precision == "fp16")
        run = train(
            self.model, self.device, ranks, [f"precision.compute={precision}", *scale, *settings]
        )
        reference = self.reference
        if self.model == "flux_controlnet" and precision == "bf16":  # it rounds its timesteps
            reference = train(self.model, "cpu", 1, ["precision.compute=bf16"])
        return judge(run, reference, self.start, precision)

    def resumes(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        """From a checkpoint that was written while training went on."""
        exact = [f"precision.compute={precision}", "run.deterministic=true", *settings]
        exact += ["optimizer.name=adamw", "optimizer.lr=1e-3", "checkpoint.every_steps=2"]
        with tempfile.TemporaryDirectory() as saved:
            whole = train(self.model, self.device, ranks, [*exact, f"checkpoint.dir={saved}"])
            resumed = train(
                self.model, self.device, ranks, [*exact, f"checkpoint.resume={saved}/step-2"]
            )
        equal = all(t.equal(resumed.weights[name]) for name, t in whole.weights.items())
        steps = [line["step"] for line in resumed.lines if "loss" in line]
        return equal and steps == [3, 4], f"steps {steps} give the same bits: {equal}"

    def skips(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        """The loss scale is so high that every step overflows."""
        overflow = [f"precision.compute={precision}", "precision.loss_scale=1e15", *settings]
        run = train(self.model, self.device, ranks, overflow)
        still = all(t.equal(run.weights[name]) for name, t in self.start.weights.items())
        halved = run.lines[3]["loss_scale"] == 1e15 / 8
        return still and halved, f"the weights stay: {still}; the scale halves: {halved}"

    def changes_nothing(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        """The last setting, that is."""
        exact = [f"precision.compute={precision}", "run.deterministic=true", *settings]
        runs = [train(self.model, self.device, ranks, chosen) for chosen in (exact, exact[:-1])]
        equal = all(t.equal(runs[1].weights[name]) for name, t in runs[0].weights.items())
        return equal, f"the same bits without the last setting: {equal}"

    def matches_emulation(self, ranks: int, precision: str, *settings: str) -> tuple[bool, str]:
        narrow = [f"precision.compute={precision}", *settings]
        run, emulated = (
            train(self.model, self.device, ranks, [*narrow, f"precision.emulate={emulates}"])
            for emulates in ("false", "true")
        )
        return judge(run, emulated, self.start, precision)


Case = tuple[Callable[..., tuple[bool, str]], int, str, list[str]]


def model_cases(checks: Checks) -> list[Case]:
    cases: list[Case] = [
        (checks.matches_cpu, 1, "fp32", ["--strategy=none"]),
        (checks.matches_cpu, 2, "fp32", ["--strategy=fsdp", "strategy.fsdp.offload=true", HALVES]),
    ]
    if checks.device == "cuda":
        cases += [
            (checks.matches_cpu, 1, "bf16", []),
            (checks.matches_cpu, 4, "bf16", ["--strategy=tp=2,cp=2"]),
        ]
    if checks.device == "cuda" and cuda.get_device_capability() >= (8, 9):
        cases += [(checks.matches_emulation, 1, "bf16", ["precision.fp8=delayed"])]
    return cases


def layout_cases(checks: Checks) -> list[Case]:
    layouts = ["fsdp", "ddp", "hsdp=2", "megatron_fsdp", "tp=2", "cp=2", "pp=2"]
    emulated = ["precision.fp8=delayed", "precision.emulate=true"]
    cases: list[Case] = [
        (checks.matches_cpu, 1, "fp32", ["run.fused_kernels=false"]),
        *((checks.matches_cpu, 2, "fp32", [f"--strategy={name}", HALVES]) for name in layouts),
        (checks.resumes, 2, "fp32", ["checkpoint.staging_mib=8", *emulated]),
        (checks.changes_nothing, 2, "fp32", [HALVES, "run.check_buffers=true"]),
        (checks.changes_nothing, 1, "fp32", ["profile.first_step=2"]),
    ]
    if checks.device == "cuda":
        cases += [(checks.matches_cpu, 1, precision, []) for precision in ("tf32", "fp16")]
        cases += [
            (checks.matches_cpu, 1, "bf16", ["train.recompute=selective", HALVES]),
            (checks.matches_cpu, 1, "bf16", ["optimizer.in_backward=true"]),
            (checks.matches_cpu, 1, "bf16", ["strategy.fsdp.offload=true"]),
            (checks.matches_cpu, 1, "bf16", ["profile.first_step=2", "profile.output=nvtx"]),
            (checks.matches_cpu, 2, "bf16", ["precision.reduce=bf16"]),
            (checks.resumes, 1, "bf16", []),
            (checks.skips, 1, "fp16", []),
        ]
    if checks.device == "cpu" or cuda.device_count() >= 4:  # multicast needs an NVLink switch
        registered = ["--strategy=megatron_fsdp", "strategy.megatron_fsdp.nccl_ub=true"]
        cases += [(checks.matches_cpu, 4, "fp32", registered)]
    return cases


def count_failures(model: str, device: str, choose: Callable[[Checks], list[Case]]) -> int:
    pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 3))
    references = [pool.submit(train, model, "cpu", 1, more) for more in (["train.steps=0"], [])]
    cases = choose(Checks(model, device, *(reference.result() for reference in references)))
    results = [pool.submit(check, ranks, kind, *more) for check, ranks, kind, more in cases]
    failures = 0
    for (check, ranks, precision, settings), result in zip(cases, results, strict=True):
        passed, detail = (False, str(result.exception())) if result.exception() else result.result()
        failures += not passed
        name = " ".join([model, check.__name__, precision, f"on {ranks}", *settings])
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {detail}", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=["models", "layouts"], help="layouts takes ESM-2 alone")
    parser.add_argument("--device", default="cuda", help="cpu checks a build without a GPU")
    arguments = parser.parse_args()
    if arguments.subject == "models":
        write_conversations(CONVERSATIONS)
        failures = sum(count_failures(model, arguments.device, model_cases) for model in MODELS)
    else:
        failures = count_failures("esm2", arguments.device, layout_cases)
    print(f"{failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

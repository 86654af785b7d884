"""Trains each model briefly on the CPU, and on a device in several ways, and compares the runs."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from device_runs import MODELS, Run, judge, train
from torch import cuda

HALVES = "train.micro_batch_samples=3"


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
        failures = sum(count_failures(model, arguments.device, model_cases) for model in MODELS)
    else:
        failures = count_failures("esm2", arguments.device, layout_cases)
    print(f"{failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

"""Runs one stage's comparisons of a device with the CPU, several at a time."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import chdir

from errors import Verdict
from inputs import write_inputs
from runs import IS_SIMULATED, ROOT, gpu_count
from tasks import predicts, prepares, samples
from torch import cuda
from training import changes_nothing, matches_cpu, matches_emulation, resumes, skips

HALVES = "train.micro_batch_samples=3"
# A case lists the check, the model, the number of ranks, the precision and further settings.
Case = tuple[Callable[..., Verdict], str, int, str, list[str]]


def capability() -> tuple[int, int]:
    return (9, 0) if IS_SIMULATED else cuda.get_device_capability()


def model_cases(on_gpu: bool) -> list[Case]:
    cases: list[Case] = []
    offloaded = ["--strategy=fsdp", "strategy.fsdp.offload=true", HALVES]
    for model in ("esm2", "gpt_c2i", "flux_controlnet", "vlm", "qwen2.5-vl", "qwen3-vl"):
        cases += [(matches_cpu, model, 1, "fp32", ["--strategy=none"])]
        cases += [(matches_cpu, model, 2, "fp32", offloaded)]
        if on_gpu:
            cases += [(matches_cpu, model, 1, "bf16", [])]
            cases += [(matches_cpu, model, 4, "bf16", ["--strategy=tp=2,cp=2"])]
        if on_gpu and capability() >= (8, 9):
            cases += [(matches_emulation, model, 1, "bf16", ["precision.fp8=delayed"])]
    return cases


def layout_cases(on_gpu: bool) -> list[Case]:
    layouts = dict.fromkeys(["fsdp", "ddp", "hsdp=2", "megatron_fsdp", "tp=2", "cp=2", "pp=2"], 2)
    layouts |= {"pp=3": 3, "pp=2,fsdp": 4}
    cases: list[Case] = [
        (matches_cpu, "esm2", ranks, "fp32", [f"--strategy={name}", HALVES])
        for name, ranks in layouts.items()
    ]
    others = [
        ["--strategy=pp=2", "strategy.pp.schedule=interleaved"],
        ["--strategy=pp=2", "strategy.pp.schedule=1f1b"],
        ["--strategy=tp=2", "strategy.tp.overlap=false"],
        ["--strategy=cp=2", "strategy.cp.method=all_gather"],
    ]
    cases += [(matches_cpu, "esm2", 2, "fp32", [*settings, HALVES]) for settings in others]
    if not on_gpu or gpu_count() >= 4:  # multicast needs an NVLink switch
        registered = ["--strategy=megatron_fsdp", "strategy.megatron_fsdp.nccl_ub=true"]
        cases += [(matches_cpu, "esm2", 4, "fp32", registered)]
    if on_gpu:
        cases += [(matches_cpu, "esm2", 2, "bf16", ["precision.reduce=bf16"])]
    return cases


def feature_cases(on_gpu: bool) -> list[Case]:
    emulated = ["precision.fp8=delayed", "precision.emulate=true"]
    cases: list[Case] = [
        (matches_cpu, "esm2", 1, "fp32", ["run.fused_kernels=false"]),
        (matches_cpu, "esm2-lora", 2, "fp32", []),
        (resumes, "esm2", 2, "fp32", ["checkpoint.staging_mib=8", *emulated]),
        (changes_nothing, "esm2", 2, "fp32", [HALVES, "run.check_buffers=true"]),
        (changes_nothing, "gpt_c2i", 2, "fp32", ["sample.every_steps=2"]),
        (changes_nothing, "esm2", 1, "fp32", ["profile.first_step=2"]),
    ]
    if not on_gpu:
        return cases
    cases += [(matches_cpu, "esm2", 1, precision, []) for precision in ("tf32", "fp16")]
    cases += [
        (matches_cpu, "esm2-cudnn", 1, "bf16", ["train.recompute=selective"]),
        (matches_cpu, "esm2-equal", 1, "bf16", []),
        (matches_cpu, "esm2-lora", 1, "bf16", []),
        (matches_cpu, "esm2", 1, "bf16", ["train.recompute=selective", HALVES]),
        (matches_cpu, "esm2", 1, "bf16", ["optimizer.in_backward=true"]),
        (matches_cpu, "esm2", 1, "bf16", ["strategy.fsdp.offload=true"]),
        (matches_cpu, "esm2", 1, "bf16", ["profile.first_step=2", "profile.output=nvtx"]),
        (resumes, "esm2", 1, "bf16", []),
        (skips, "esm2", 1, "fp16", []),
    ]
    if capability()[0] == 9:
        cases += [(matches_emulation, "esm2", 1, "bf16", ["precision.fp8=block"])]
    return cases


def task_cases(on_gpu: bool) -> list[Case]:
    greedy = ["sample.temperature=0", "sample.save_logits=true"]
    two_images = [*greedy, "sample.classes=[1,2]", "sample.per_class=1"]
    embedded = [f"predict.path={ROOT}/data/ubiquitin.fasta"]
    embedded += ["predict.outputs=[predictions,embeddings,residue_embeddings]"]
    one_image = ["sample.control=pairs/000.png", "sample.prompt=a circle", "sample.steps=3"]
    cases: list[Case] = [
        (matches_cpu, "flux-encoders", 1, "fp32", []),
        (prepares, "gpt_c2i", 1, "fp32", ["prepare.path=classes"]),
        (prepares, "vlm", 1, "fp32", []),
    ]
    for precision in ["fp32"] + ["bf16"] * on_gpu:
        cases += [
            (matches_cpu, "esm2-published", 1, precision, []),
            (matches_cpu, "gemma2", 2, precision, ["--strategy=tp=2"]),
            (matches_cpu, "gpt2", 2, precision, ["--strategy=cp=2"]),
            (matches_cpu, "lfm2", 1, precision, []),
            (matches_cpu, "esm2-classes", 2, precision, ["--strategy=cp=2"]),
            (predicts, "esm2-classes", 1, precision, embedded),
            (samples, "gpt_c2i", 1, precision, two_images),
            (samples, "vlm", 1, precision, greedy),
            (samples, "qwen3-vl", 1, precision, greedy),
            (samples, "flux-encoders", 1, precision, one_image),
            (prepares, "flux-encoders", 1, precision, []),
        ]
    return cases


def expert_cases(on_gpu: bool) -> list[Case]:
    greedy = ["sample.temperature=0", "sample.save_logits=true"]
    cases: list[Case] = [
        (matches_cpu, "moe", 1, "fp32", []),
        (matches_cpu, "moe", 2, "fp32", ["--strategy=fsdp,ep", "train.recompute=full", HALVES]),
        (matches_cpu, "moe", 4, "fp32", ["--strategy=fsdp,tp=2,ep=2"]),
        (samples, "moe", 1, "fp32", greedy),
    ]
    if on_gpu:
        cases += [
            (matches_cpu, "moe-all", 1, "bf16", [HALVES]),
            (matches_cpu, "moe-all", 2, "bf16", ["--strategy=cp,ep"]),
            (matches_cpu, "moe-all", 1, "fp16", []),
            (resumes, "moe", 2, "bf16", ["--strategy=fsdp,ep"]),
        ]
    return cases


STAGES = {
    "models": model_cases,
    "layouts": layout_cases,
    "experts": expert_cases,
    "features": feature_cases,
    "tasks": task_cases,
}


def count_failures(cases: list[Case], device: str) -> int:
    pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 3))
    names = {
        pool.submit(check, model, device, ranks, precision, *settings): " ".join(
            [model, check.__name__, precision, f"on {ranks}", *settings]
        )
        for check, model, ranks, precision, settings in cases
    }
    failures = 0
    for result in as_completed(names):
        passed, detail = (False, str(result.exception())) if result.exception() else result.result()
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {names[result]}: {detail}", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    cases = STAGES[arguments.stage](arguments.device == "cuda")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_inputs(with_published=arguments.stage == "tasks")
        failures = count_failures(cases, arguments.device)
    print(f"{len(cases) - failures} passed, {failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

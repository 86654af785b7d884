"""Defines the workloads. The runtime and the baselines get the same samples in the same order."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from models import Model, Sample
from models.esm2 import Esm2
from models.flux_controlnet import FluxControlNet
from models.gpt_c2i import GptC2i
from models.language_model import Llama
from models.llama import Stack
from models.mixture import Qwen3Moe
from models.qwen_vl import QwenVl
from models.vlm import Vlm
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
EXPERIMENT = ROOT / "bench/experiment.toml"
REAL_PROTEINS = "esm2-real"  # the workload that reads a file of them
RANKS = {"cpu": 2, "cuda": 1}
TRACE = "logs/trace-0.json"  # in a run's folder
PIPELINE_MICRO_BATCH = 1

SMALL_FLUX = FluxControlNet(
    heads=6,
    head_axes=(8, 28, 28),
    base=(4, 8),
    controlnet=(2, 2),
    text_width=512,
    pooled_width=256,
    side=32,
    text=64,
)
FULL_FLUX = FluxControlNet(
    heads=24,
    head_axes=(16, 56, 56),
    base=(19, 38),
    controlnet=(4, 0),
    text_width=4096,
    pooled_width=768,
    side=64,
    text=512,
)
SMALL_VLM = Vlm(
    encoder=Stack(layers=4, width=256, heads=4, key_heads=4, mlp_width=1024),
    decoder=Stack(layers=6, width=512, heads=8, key_heads=2, mlp_width=1536),
    vocabulary=8192,
    side=256,
    text=128,
)
# Pixtral-12B's encoder and Llama 3.2 1B's blocks. With that Llama's 128,256 tokens, the peers'
# logits would not fit beside the activations in 80 GB.
FULL_VLM = Vlm(
    encoder=Stack(layers=24, width=1024, heads=16, key_heads=16, mlp_width=4096),
    decoder=Stack(layers=16, width=2048, heads=32, key_heads=8, mlp_width=8192),
    vocabulary=32768,
    side=512,
    text=3072,
)
SMALL_QWEN = QwenVl(
    encoder=Stack(layers=8, width=256, heads=4, key_heads=4, mlp_width=688),
    decoder=SMALL_VLM.decoder,
    vocabulary=8192,
    sides=(4, 16),
    text=128,
)
# Qwen2.5-VL 3B's tower and half of its decoder's blocks, with a vocabulary as above.
FULL_QWEN = QwenVl(
    encoder=Stack(layers=32, width=1280, heads=16, key_heads=16, mlp_width=3420),
    decoder=Stack(layers=18, width=2048, heads=16, key_heads=2, mlp_width=11008),
    vocabulary=32768,
    sides=(8, 32),
    text=1024,
)
SMALL_MOE = Qwen3Moe(
    decoder=Stack(layers=4, width=512, heads=8, key_heads=2, mlp_width=192),
    experts=32,
    choices=8,
    vocabulary=8192,
    length=384,
)
# Four blocks of Qwen3-30B-A3B, with heads of 64 and a vocabulary as above.
FULL_MOE = Qwen3Moe(
    decoder=Stack(layers=4, width=2048, heads=32, key_heads=4, mlp_width=768),
    experts=128,
    choices=8,
    vocabulary=32768,
    length=2048,
)


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    model: Model
    batch_samples: int
    warmup_steps: int
    timed_steps: int
    strategy: str = "fsdp"  # "none" takes one rank
    micro_batch_samples: int = 0  # 0 for all of a rank's samples
    dataset: str = "tensors"  # the peers read no other
    settings: tuple[str, ...] = ()  # further keys for the runtime
    tuned: bool = True  # false leaves the tuned peer out, unless it is the only side
    traced: bool = False  # the last step, into TRACE

    @property
    def ranks(self) -> int:
        return 1 if self.strategy == "none" else RANKS[self.device]

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    @property
    def proteins(self) -> Path | None:
        return self.model.proteins if isinstance(self.model, Esm2) else None

    @property
    def native(self) -> "Workload | None":
        """Returns the same work for the plugin that is written in C++, if this one is traced."""
        if not isinstance(self.model, Llama):
            return None
        return replace(self, model=replace(self.model, is_traced=False))

    def batches(self, samples: list[Sample]) -> list[list[Sample]]:
        size = self.batch_samples
        return [samples[start : start + size] for start in range(0, len(samples), size)]


def workloads(device: str, proteins: Path | None = None) -> dict[str, Workload]:
    on_cpu = [
        Workload("esm2", "cpu", Esm2("8M", 256), 8, 2, 8),
        Workload(REAL_PROTEINS, "cpu", Esm2("8M", 1024, proteins), 16, 1, 3),
        Workload("gpt_c2i", "cpu", GptC2i("GPT-B", 256), 4, 2, 4),
        Workload("flux_controlnet", "cpu", SMALL_FLUX, 4, 2, 6),
        Workload("vlm", "cpu", SMALL_VLM, 4, 2, 6),
        Workload("qwen_vl", "cpu", SMALL_QWEN, 4, 2, 6, tuned=False),
        Workload("traced_llama", "cpu", Llama(SMALL_VLM.decoder, 8192, 384), 4, 2, 6),
        Workload("qwen3_moe", "cpu", SMALL_MOE, 4, 2, 6),
    ]
    on_gpu = [
        Workload("esm2", "cuda", Esm2("650M", 1024), 32, 3, 8),
        Workload(REAL_PROTEINS, "cuda", Esm2("650M", 1024, proteins), 32, 3, 8),
        Workload("gpt_c2i", "cuda", GptC2i("GPT-XL", 576), 32, 3, 8),
        Workload("flux_controlnet", "cuda", FULL_FLUX, 2, 3, 8),
        Workload("vlm", "cuda", FULL_VLM, 4, 3, 8),
        Workload("qwen_vl", "cuda", FULL_QWEN, 4, 3, 8, tuned=False),
        Workload("traced_llama", "cuda", Llama(FULL_VLM.decoder, 32768, 4096), 4, 3, 8),
        Workload("qwen3_moe", "cuda", FULL_MOE, 4, 3, 8),
    ]
    return {workload.name: workload for workload in (on_cpu if device == "cpu" else on_gpu)}


def write_samples(workload: Workload, path: Path) -> list[Sample]:
    """Generates the samples of all steps, and writes them for the `tensors` dataset."""
    torch.manual_seed(0)
    samples = workload.model.samples(workload.steps * workload.batch_samples)
    save_file({f"{i:06}.{f}": t for i, s in enumerate(samples) for f, t in s.items()}, path)
    return samples


def read_samples(path: Path) -> list[Sample]:
    samples: dict[str, Sample] = {}
    for name, tensor in load_file(path).items():
        sample, field = name.split(".")
        samples.setdefault(sample, {})[field] = tensor
    return [samples[name] for name in sorted(samples)]

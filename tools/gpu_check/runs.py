"""Starts the program on a tiny model, and reads what it wrote."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, cuda

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("RUNTIME_PROGRAM", str(ROOT / "build/bin/runtime"))
IS_SIMULATED = PROGRAM.endswith("-sim")
# Ranks that share a GPU are time-sliced, so a case may be slow without being stuck.
DEADLINE_SECONDS = 300
COMMON = ["optimizer.name=sgd", "optimizer.lr=0.05", "optimizer.clip_norm=0", "train.steps=4"]
COMMON += ["optimizer.weight_decay=0", "schedule.warmup_steps=0", "schedule.end_step=4"]
COMMON += ["validation.max_samples=16", "checkpoint.export=true", "log.every_steps=1"]
COMMON += ["data.validation_fraction=0.25", "run.threads=2", "precision.compute=fp32"]

# These are each model's file in configs/ and its settings. They run in the folder of inputs.py.
ESM2 = ["demo.toml", "model.num_hidden_layers=3", "model.hidden_dropout_prob=0.1"]
ESM2 += ["model.hidden_size=64", "model.num_attention_heads=4", "model.intermediate_size=192"]
# Flux's projections start at zero, so the blocks before them need a high learning rate. In bf16
# Flux rounds 1000 times the guidance, and this value is exact.
FLUX = ["flux/tiny.toml", "optimizer.lr=2", "train.max_skipped_steps=10", "model.guidance_scale=4"]
MOE = ["vlm/tiny.toml", "model.model_type=qwen3_moe", "model.moe_intermediate_size=32"]
MOE += ["model.aux_loss_coeff=0.01"]
LABELLED = [f"data.path={ROOT}/data/localisation/test.csv", "data.label_column=location"]
MODELS = {
    "esm2": ESM2,
    # cuDNN's attention needs heads of 64, and over 2,048 rows.
    "esm2-cudnn": [
        *ESM2,
        "model.num_attention_heads=1",
        "train.batch_samples=16",
        "run.cudnn_attention=true",
    ],
    "esm2-equal": [
        *ESM2,
        *["model.num_attention_heads=1", "train.batch_samples=16", "data.plugin=synthetic"],
        "data.shape.length=130",
    ],
    "esm2-lora": [
        *ESM2,
        "lora.targets=['*.query','*.value','*.output.dense']",
        "optimizer.lr=1",
        "train.allow_random_frozen=true",
    ],
    "esm2-classes": [*ESM2, *LABELLED, "model.task=sequence_classification"],
    "esm2-published": ["../tools/gpu_check/published.toml", "model.from=esm2"],
    "gpt_c2i": ["fashion.toml"],
    "flux_controlnet": [*FLUX, "data.plugin=tensors", "data.path=latents.safetensors"],
    "flux-encoders": [
        *FLUX,
        *["model.vae_from=ae.safetensors", "model.t5_from=t5", "model.clip_from=clip"],
        *["model.max_sequence_length=20", "data.plugin=image_pairs", "data.path=pairs"],
        "data.resolution=16",
    ],
    "vlm": ["vlm/tiny.toml"],
    **{
        kind: ["../tools/gpu_check/traced.toml", f"model.from={kind}"]
        for kind in ("gemma2", "gpt2", "lfm2")
    },
    "moe": [
        *MOE,
        "model.num_experts=16",
        "model.num_experts_per_tok=2",
        "model.scoring_func=sigmoid",
    ],
    # If every token chooses all experts, rounding cannot change a choice.
    "moe-all": [*MOE, "model.num_experts=4", "model.num_experts_per_tok=4"],
    "qwen2.5-vl": [
        *["../tools/gpu_check/qwen.toml", "model.model_type=qwen2_5_vl"],
        *["model.vision_window_size=16", "model.vision_fullatt_block_indexes=[1]"],
    ],
    "qwen3-vl": [
        *["../tools/gpu_check/qwen.toml", "model.model_type=qwen3_vl"],
        *["model.vision_num_position_embeddings=16", "model.vision_deepstack_visual_indexes=[0]"],
    ],
}


@dataclass(frozen=True)
class Run:
    lines: list[dict[str, float]]
    weights: dict[str, Tensor]


def gpu_count() -> int:
    return 8 if IS_SIMULATED else cuda.device_count()


def launches(ranks: int, device: str) -> list[tuple[list[str], dict[str, str]]]:
    """Returns each process's flags and environment variables."""
    if ranks == 1 or device == "cpu" or gpu_count() >= ranks:
        return [([f"--nproc={ranks}"], {})]
    # NCCL lets ranks share a GPU only if they appear to be on different nodes.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = [f"--nnodes={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [([*job, f"--node-rank={i}"], {"NCCL_HOSTID": f"host-{i}"}) for i in range(ranks)]


def run_program(verb: str, model: str, device: str, ranks: int, settings: list[str]) -> Path:
    """Runs the command in a new subfolder of the current folder, and returns that subfolder."""
    folder = Path(tempfile.mkdtemp(prefix=f"{model}-", dir=".")).resolve()
    config, *own = MODELS[model]
    command = [PROGRAM, verb, str(ROOT / "configs" / config), f"run.dir={folder}"]
    command += [f"run.device={device}", *COMMON, *own, *settings]
    command += [] if verb == "run" else [f"--out={folder}/out"]
    environment = os.environ | {"XDG_CACHE_HOME": str(Path.cwd() / "cache")}
    log = folder / "output.txt"
    with log.open("w") as output:
        processes = [
            subprocess.Popen(
                [*command, *flags], env={**environment, **variables}, stdout=output, stderr=output
            )
            for flags, variables in launches(ranks, device)
        ]
    deadline = time.monotonic() + DEADLINE_SECONDS
    try:
        failed = any(process.wait(deadline - time.monotonic()) != 0 for process in processes)
    except subprocess.TimeoutExpired:
        failed = True
    for process in processes:
        process.kill()
    if failed:
        statuses = [process.wait() for process in processes]
        raise RuntimeError(f"statuses {statuses}: {log.read_text()[-1500:]}")
    return folder


def train(model: str, device: str, ranks: int, settings: list[str]) -> Run:
    folder = run_program("run", model, device, ranks, settings)
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    stored = load_file(next((folder / "export").glob("*.safetensors")))
    weights = {name: tensor.clone() for name, tensor in stored.items()}
    shutil.rmtree(folder)
    return Run([json.loads(line) for line in lines], weights)

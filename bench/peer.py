"""One rank of the peer: transformers' ESM-2 under FSDP2. It logs as the product does."""

import argparse
import json
import os
import re
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.utils.rnn import pad_sequence
from transformers import EsmConfig, EsmForMaskedLM
from workloads import MASK, PAD, PRESETS, Sample, read_samples


def build_model(preset: str, device: str, compiled: bool, dynamic: bool) -> torch.nn.Module:
    torch.manual_seed(0)
    layers, width = PRESETS[preset]
    sizes = {
        "vocab_size": 33,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 20,
        "intermediate_size": 4 * width,
        "position_embedding_type": "rotary",
        "token_dropout": True,
        "mask_token_id": MASK,
        "pad_token_id": PAD,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
    }
    with torch.device(device):
        model = EsmForMaskedLM(EsmConfig.from_dict(sizes))
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(torch.bfloat16 if device == "cuda" else None, torch.float32)
    for block in model.esm.encoder.layer:
        if compiled:
            block.compile(dynamic=dynamic)
        fully_shard(block, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy)
    trainable: torch.nn.Module = model.train()
    return trainable


def collate(samples: list[Sample]) -> Sample:
    """Pads to the longest of this rank's samples, and gives a mask only if there is padding."""
    ids = pad_sequence([s["input_ids"] for s in samples], batch_first=True, padding_value=PAD)
    labels = pad_sequence([s["labels"] for s in samples], batch_first=True, padding_value=-100)
    mask = {"attention_mask": ids != PAD} if (ids == PAD).any() else {}
    return {"input_ids": ids, "labels": labels, **mask}


def peak_bytes(device: str) -> int:
    """Allocated on the one GPU, or resident on the largest rank."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    memory = torch.tensor(kibibytes << 10)
    dist.all_reduce(memory, dist.ReduceOp.MAX)
    return int(memory)


class Moment:
    """When the device gets here. Marking it does not make the host wait."""

    def __init__(self, device: str) -> None:
        self.seconds = time.perf_counter()
        self.event = torch.Event("cuda", enable_timing=True) if device == "cuda" else None
        if self.event is not None:
            self.event.record()

    def since(self, earlier: "Moment") -> float:
        if self.event is None or earlier.event is None:
            return self.seconds - earlier.seconds
        self.event.synchronize()
        return earlier.event.elapsed_time(self.event) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("folder", type=Path)
    for name in ("--rank", "--ranks", "--batch"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--preset", choices=PRESETS, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    rank, ranks, batch, device = arguments.rank, arguments.ranks, arguments.batch, arguments.device
    if device == "cpu":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    torch.set_num_threads(1)
    store, backend = f"file://{arguments.folder}/store", "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=ranks)

    samples = read_samples(arguments.samples)
    ragged = len({len(s["labels"]) for s in samples}) > 1
    model = build_model(arguments.preset, device, arguments.compile, ragged)
    optimizer = torch.optim.AdamW(model.parameters(), 4e-4, (0.9, 0.98), fused=True)
    ends = [Moment(device)]
    lines: list[dict[str, float]] = []

    def report(spared: int) -> None:
        while len(lines) > spared:
            line = lines.pop(0) | {"step_seconds": ends[1].since(ends[0])}
            del ends[0]
            if rank == 0:
                with (arguments.folder / "metrics.jsonl").open("a") as metrics:
                    print(json.dumps(line), file=metrics)

    for start in range(0, len(samples), batch):
        step_samples = samples[start : start + batch]
        inputs = collate(step_samples[rank::ranks])
        if device == "cuda":
            inputs = {k: t.pin_memory().cuda(non_blocking=True) for k, t in inputs.items()}
        model(**inputs).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tokens = sum(len(s["labels"]) for s in step_samples)
        lines.append({"tokens": tokens, "peak_memory_bytes": peak_bytes(device)})
        ends.append(Moment(device))
        report(spared=1 if device == "cuda" else 0)
    report(spared=0)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

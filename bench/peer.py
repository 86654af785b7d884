"""One rank of the peer: transformers' ESM-2 8M under FSDP2. It logs as the product does."""

import argparse
import json
import os
import re
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.utils.rnn import pad_sequence
from transformers import EsmConfig, EsmForMaskedLM
from workloads import MASK, PAD, RANKS, Sample, read_samples


def build_model(compiled: bool, dynamic: bool) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 33,
        "hidden_size": 320,
        "num_hidden_layers": 6,
        "num_attention_heads": 20,
        "intermediate_size": 1280,
        "position_embedding_type": "rotary",
        "token_dropout": True,
        "mask_token_id": MASK,
        "pad_token_id": PAD,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
    }
    model = EsmForMaskedLM(EsmConfig.from_dict(sizes))
    mesh = init_device_mesh("cpu", (RANKS,))
    for block in model.esm.encoder.layer:
        if compiled:
            block.compile(dynamic=dynamic)
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    trainable: torch.nn.Module = model.train()
    return trainable


def collate(samples: list[Sample]) -> Sample:
    """Pads to the longest of this rank's samples, and gives a mask only if there is padding."""
    ids = pad_sequence([s["input_ids"] for s in samples], batch_first=True, padding_value=PAD)
    labels = pad_sequence([s["labels"] for s in samples], batch_first=True, padding_value=-100)
    mask = {"attention_mask": ids != PAD} if (ids == PAD).any() else {}
    return {"input_ids": ids, "labels": labels, **mask}


def peak_resident_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    rank, batch = arguments.rank, arguments.batch
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    torch.set_num_threads(1)
    store = f"file://{arguments.folder}/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)

    samples = read_samples(arguments.samples)
    model = build_model(arguments.compile, len({len(s["labels"]) for s in samples}) > 1)
    optimizer = torch.optim.AdamW(model.parameters(), 4e-4, (0.9, 0.98), fused=True)
    ended = time.perf_counter()
    for start in range(0, len(samples), batch):
        step_samples = samples[start : start + batch]
        model(**collate(step_samples[rank::RANKS])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        memory = torch.tensor(peak_resident_bytes())
        dist.all_reduce(memory, dist.ReduceOp.MAX)
        began, ended = ended, time.perf_counter()
        line = {
            "step_seconds": ended - began,
            "tokens": sum(len(s["labels"]) for s in step_samples),
            "peak_memory_bytes": int(memory),
        }
        if rank == 0:
            with (arguments.folder / "metrics.jsonl").open("a") as metrics:
                print(json.dumps(line), file=metrics)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Runs one rank of the PyTorch baseline, and logs the same metrics as the runtime."""

import argparse
import json
import os
import pickle
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import tomllib
import torch
import torch.distributed as dist
from layouts import LAYOUTS
from models import Model, Peer
from workloads import EXPERIMENT, TRACE, Workload, read_samples


def build_peer(model: Model, device: str) -> Peer:
    torch.manual_seed(0)
    with torch.device(device):
        return model.peer(torch.bfloat16 if device == "cuda" else torch.float32)


@contextmanager
def tracing(path: Path) -> Iterator[None]:
    with torch.profiler.profile() as profile:
        yield
    path.parent.mkdir(exist_ok=True)
    profile.export_chrome_trace(str(path))


def peak_bytes(device: str) -> int:
    """Returns the peak memory allocated on the GPU, or resident in the largest rank."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    memory = torch.tensor(kibibytes << 10)
    if dist.get_world_size() > 1:
        dist.all_reduce(memory, dist.ReduceOp.MAX)
    return int(memory)


class Moment:
    """Marks the time at which the device reaches this point, without making the CPU wait."""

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
    parser.add_argument("workload", type=Path, help="a pickled Workload")
    parser.add_argument("samples", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    workload: Workload = pickle.loads(arguments.workload.read_bytes())
    model, rank, ranks, device = workload.model, arguments.rank, workload.ranks, workload.device
    if device == "cpu":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    torch.set_num_threads(1)
    store, backend = f"file://{arguments.folder}/store", "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=ranks)

    samples = read_samples(arguments.samples)
    ragged = len(set(map(model.tokens, samples))) > 1
    peer = build_peer(model, device)
    print(f"{sum(p.numel() for p in peer.trainable()):,} trainable parameters", flush=True)
    if arguments.compile:
        for block in peer.blocks:
            block.compile(dynamic=ragged)
    layout = LAYOUTS[workload.strategy](peer, device)
    groups = [{"params": group} for group in layout.groups]
    adamw = tomllib.loads(EXPERIMENT.read_text())["optimizer"]
    clip_norm = adamw.pop("clip_norm")
    optimizer = torch.optim.AdamW(groups, **adamw, fused=True)
    ends = [Moment(device)]
    lines: list[dict[str, float]] = []

    def report(spared: int) -> None:
        while len(lines) > spared:
            line = lines.pop(0) | {"step_seconds": ends[1].since(ends[0])}
            del ends[0]
            if rank == 0:
                with (arguments.folder / "metrics.jsonl").open("a") as metrics:
                    print(json.dumps(line), file=metrics)

    for step, batch in enumerate(workload.batches(samples), 1):
        inputs = model.collate(batch[rank::ranks] if layout.splits_samples else batch)
        if device == "cuda":
            inputs = {k: t.pin_memory().cuda(non_blocking=True) for k, t in inputs.items()}
        traced = workload.traced and step == workload.steps and rank == 0
        with tracing(arguments.folder / TRACE) if traced else nullcontext():
            layout.backward(inputs, workload.micro_batch_samples)
            layout.clip(clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        tokens = sum(map(model.tokens, batch))
        lines.append({"tokens": tokens, "peak_memory_bytes": peak_bytes(device)})
        ends.append(Moment(device))
        report(spared=1 if device == "cuda" else 0)
    report(spared=0)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

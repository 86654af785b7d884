"""Measures how long an async save of ESM-2 150M pauses training, against PyTorch's async_save."""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
from layouts import Fsdp
from models.esm2 import Esm2
from peer import build_peer
from report import print_table
from sides import runtime_command
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import async_save
from workloads import ROOT

PRESET, SAVES = "150M", 3


def now(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def runtime_stalls(device: str, folder: Path, every_steps: int) -> list[float]:
    """The steps between saves must outlast the writing, or a save waits for the one before."""
    command = runtime_command(Esm2(PRESET), device, folder)
    command += ["data.plugin=synthetic", f"train.batch_samples={1 if device == 'cpu' else 32}"]
    command += [f"data.shape={{length={64 if device == 'cpu' else 1024}}}", "run.threads=1"]
    command += ["checkpoint.enabled=true", "checkpoint.keep=1"]
    command += [f"checkpoint.every_steps={every_steps}", f"train.steps={SAVES * every_steps + 1}"]
    subprocess.run(command, check=True, capture_output=True)
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    shutil.rmtree(folder)
    return [line["save_seconds"] for line in lines if "save_seconds" in line]


def copy_seconds(device: str, count: int) -> list[float]:
    """Times copies of `count` floats into CPU memory whose pages are already mapped."""
    source = torch.rand(count, device=device)
    target = torch.ones(count, pin_memory=device == "cuda")
    times = []
    for _ in range(SAVES):
        started = now(device)
        target.copy_(source)
        times.append(now(device) - started)
    return times


def peer_stalls(state: dict[str, object], device: str, folder: Path, cached: bool) -> list[float]:
    writer = FileSystemWriter(folder, cache_staged_state_dict=cached)
    times = []
    for _ in range(SAVES + 1):
        started = now(device)
        pending = async_save(state, storage_writer=writer, checkpoint_id=folder)
        times.append(time.perf_counter() - started)
        assert isinstance(pending, Future)
        pending.result()
        shutil.rmtree(folder)
    return times[1:]  # the first also allocates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--every-steps", type=int, help="raise it for a slow disk")
    arguments = parser.parse_args()
    device = arguments.device
    every_steps = arguments.every_steps or (12 if device == "cpu" else 40)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        stalls = {"runtime": runtime_stalls(device, Path(scratch, "run"), every_steps)}
        backend = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
        dist.init_process_group(backend, f"file://{scratch}/store", rank=0, world_size=1)
        (model,) = Fsdp(build_peer(Esm2(PRESET), device), device).peer.roots
        count = 3 * sum(parameter.numel() for parameter in model.parameters())
        stalls["one memory copy"] = copy_seconds(device, count)
        weights, moments = get_state_dict(model, torch.optim.AdamW(model.parameters()))
        state: dict[str, object] = {"model": weights, "optimizer": moments}
        stalls["async_save"] = peer_stalls(state, device, Path(scratch, "peer"), cached=False)
        if device == "cuda":  # its cache is pinned memory
            stalls["async_save, cached"] = peer_stalls(state, device, Path(scratch, "peer"), True)
        dist.destroy_process_group()
    typical = {side: median(times) for side, times in stalls.items()}
    columns = {
        "stall, s": {side: f"{s:.3f}" for side, s in typical.items()},
        "copies": {side: f"{s / typical['one memory copy']:.2f}" for side, s in typical.items()},
        "each save, s": {side: ", ".join(f"{s:.3f}" for s in stalls[side]) for side in stalls},
    }
    title = f"ESM-2 {PRESET} with AdamW on one rank: {4 * count / 2**30:.2f} GiB of state"
    print_table(title, columns, {side: side for side in stalls})


if __name__ == "__main__":
    main()

"""PyTorch's counterparts of the runtime's strategies. All but Plain and Fsdp are for ESM-2 alone.

Context parallelism is absent: PyTorch's splits the work only of CUDA's attention kernels.
"""

from typing import Any

import torch
import torch.distributed as dist
from models import Peer, Sample
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm


def esm_model(peer: Peer) -> Any:
    model: Any = peer.roots[0]
    model.esm.contact_head.requires_grad_(False)  # DDP would wait for its gradient
    return model


def gradient_norm(parameters: list[torch.nn.Parameter]) -> torch.Tensor:
    norm = get_total_norm([p.grad for p in parameters if p.grad is not None])
    return norm.full_tensor() if isinstance(norm, DTensor) else norm


class Plain:
    splits_samples = True

    def __init__(self, peer: Peer, device: str) -> None:
        self.peer = peer
        self.groups = [peer.trainable()]  # this rank's parameters, for the optimizer

    def backward(self, batch: Sample, micro_batch_samples: int) -> None:
        if not micro_batch_samples:
            self.peer.loss(batch).backward()
            return
        for parts in zip(*(t.split(micro_batch_samples) for t in batch.values()), strict=True):
            self.peer.loss(dict(zip(batch, parts, strict=True))).backward()

    def clip(self, limit: float) -> None:
        clip_grad_norm_(self.groups[0], limit)


class Fsdp(Plain):
    def __init__(self, peer: Peer, device: str) -> None:
        mesh = init_device_mesh(device, (dist.get_world_size(),))
        policy = MixedPrecisionPolicy(torch.bfloat16 if device == "cuda" else None, torch.float32)
        for module in peer.blocks + peer.roots:
            fully_shard(module, mesh=mesh, mp_policy=policy)
        super().__init__(peer, device)


class Ddp(Plain):
    def __init__(self, peer: Peer, device: str) -> None:
        model = torch.nn.parallel.DistributedDataParallel(
            esm_model(peer), gradient_as_bucket_view=True
        )
        super().__init__(Peer([model], peer.blocks, lambda batch: model(**batch).loss), device)


class Tp(Plain):
    splits_samples = False

    def __init__(self, peer: Peer, device: str) -> None:
        mesh = init_device_mesh(device, (dist.get_world_size(),))
        columns = [f"attention.self.{name}" for name in ("query", "key", "value")]
        plan = {
            **dict.fromkeys([*columns, "intermediate.dense"], ColwiseParallel()),
            **dict.fromkeys(["attention.output.dense", "output.dense"], RowwiseParallel()),
        }
        for block in peer.blocks:
            parallelize_module(block, mesh, plan)
        super().__init__(peer, device)
        # The foreach operators reject a mixture of DTensors and plain tensors.
        self.groups = [
            [p for p in peer.trainable() if isinstance(p, DTensor) == split]
            for split in (True, False)
        ]

    def clip(self, limit: float) -> None:
        norm = torch.hypot(*map(gradient_norm, self.groups))
        for group in self.groups:
            clip_grads_with_norm_(group, limit, norm)


class EsmHalf(torch.nn.Module):
    """The model is split by hand, as in torchtitan."""

    def __init__(self, model: Any, first: bool) -> None:
        super().__init__()
        esm, middle = model.esm, len(model.esm.encoder.layer) // 2
        last = torch.nn.Sequential(esm.encoder.emb_layer_norm_after, model.lm_head)
        self.before = esm.embeddings if first else torch.nn.Identity()
        self.rotary = esm.rotary_embeddings
        self.blocks = esm.encoder.layer[:middle] if first else esm.encoder.layer[middle:]
        self.after = torch.nn.Identity() if first else last

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = self.before(inputs)
        angles = self.rotary(rows, torch.arange(rows.shape[1])[None])
        for block in self.blocks:
            rows = block(rows, position_embeddings=angles)
        rows = self.after(rows)
        return rows


class Pp(Plain):
    """Runs two pipeline stages with the 1F1B schedule."""

    splits_samples = False

    def __init__(self, peer: Peer, device: str) -> None:
        super().__init__(peer, device)
        model, self.first = esm_model(peer), dist.get_rank() == 0
        self.half = EsmHalf(model, self.first)
        self.tied = model.get_input_embeddings().weight
        self.groups = [list(self.half.parameters())]
        self.schedule: Any = None

    def backward(self, batch: Sample, micro_batch_samples: int) -> None:
        if self.schedule is None:  # the import would add to the other layouts' time to start
            from torch.distributed.pipelining import PipelineStage, Schedule1F1B

            self.schedule = Schedule1F1B(
                PipelineStage(self.half, dist.get_rank(), 2, self.tied.device),
                len(batch["labels"]) // micro_batch_samples,
                lambda logits, labels: cross_entropy(logits.flatten(0, 1), labels.flatten()),
            )
        if self.first:
            self.schedule.step(batch["input_ids"])
        else:
            self.schedule.step(target=batch["labels"], return_outputs=False)
        dist.all_reduce(self.tied.grad)

    def clip(self, limit: float) -> None:
        square = gradient_norm([p for p in self.groups[0] if self.first or p is not self.tied]) ** 2
        dist.all_reduce(square)
        clip_grads_with_norm_(self.groups[0], limit, square.sqrt())


LAYOUTS: dict[str, type[Plain]] = {"none": Plain, "ddp": Ddp, "fsdp": Fsdp, "tp": Tp, "pp": Pp}

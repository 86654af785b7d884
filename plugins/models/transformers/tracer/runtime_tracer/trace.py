"""Traces a model in the best way that passes the check."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from . import attention, convert, kernels, layers, rotary, simplify
from .check import Check
from .export import Export, export, first_line, freeze_rotary
from .graph import COMPUTE, Graph, N, Refusal
from .packing import MIXES, pack
from .splits import Splits, find_splits
from .weightless import Init, build


@dataclass
class Trace:
    model: Any
    inits: dict[str, Init]
    graph: Graph
    transposed: set[str]
    splits: Splits
    mixes_rows: str = ""  # why samples cannot be packed


def lower(exported: Export, model: Any) -> tuple[Graph, set[str]]:
    graph = convert.convert(exported.program, model)
    if graph.result.shape[:-1] != (1, N):
        raise Refusal("", f"gives logits of the shape {list(graph.result.shape)} for n tokens")
    for length, reason in exported.limits:
        graph.limit_length(length, reason)
    transposed = layers.map_layers(graph)
    simplify.share_tables(graph)
    convert.check_operators(graph)
    layers.limit_to_tables(graph)
    kernels.map_kernels(graph)
    rotary.map_attention(graph)
    layers.map_head(graph)
    simplify.remove_views(graph)
    simplify.share_tables(graph)
    kernels.fuse_neighbours(graph)
    return graph, transposed


class Tracer:
    def __init__(self, config: Any, trusts_code: bool) -> None:
        try:
            self.model, self.inits = build(copy.deepcopy(config), torch.float32, trusts_code)
            self.traced, _ = build(copy.deepcopy(config), COMPUTE, trusts_code)
        except Exception as error:
            raise Refusal("", f"cannot be built ({first_line(error)})") from error
        self.limits = freeze_rotary(self.traced)

    def export(self, is_opaque: bool) -> Export:
        limits = list(self.limits)
        masks = attention.probe_masks(self.model) if is_opaque else []
        for mask in masks:
            if mask.max_length is not None:
                limits.append(
                    (mask.max_length, "the model's attention works in chunks of that size")
                )
        with attention.opaque_attention(self.traced, masks) if is_opaque else nullcontext():
            return export(self.traced, limits)

    def finish(self, exported: Export, mixes_rows: str) -> Trace:
        graph, transposed = lower(exported, self.model)
        check = Check(self.model, graph, transposed, exported.odd_lengths)
        check.check_is_causal()
        check.check_loss()
        splits = Splits()
        if not mixes_rows:
            splits = find_splits(graph, getattr(self.model, "_tp_plan", None) or {})
            pack(graph)
        kernels.join_linears(graph)
        check.compare(graph, "differs from its trace" if mixes_rows else MIXES)
        return Trace(self.model, self.inits, graph, transposed, splits, mixes_rows)


def trace(config: Any, trusts_code: bool = False) -> Trace:
    """Tries packed rows, then one sample at a time, and then the model's own attention."""
    tracer = Tracer(config, trusts_code)
    reasons: list[Exception] = []
    for is_opaque in (True, False):
        exported = None
        for is_packed in (True, False) if is_opaque else (False,):
            try:
                exported = exported or tracer.export(is_opaque)
                return tracer.finish(exported, "" if is_packed else str(reasons[0]))
            except Refusal as refusal:
                reasons.append(refusal)
            except Exception as error:  # noqa: BLE001, since a model may raise anything
                reasons.append(Refusal("", f"cannot be checked ({first_line(error)})"))
                reasons[-1].__cause__ = error
            if exported is None:
                break
    raise reasons[-1]

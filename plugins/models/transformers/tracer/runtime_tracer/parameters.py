"""Declares the model's parameters, with the names under which files hold them."""

from collections import defaultdict
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion

from .graph import Value
from .trace import Trace


def encoded(tensor: Tensor) -> str:
    return tensor.contiguous().numpy().tobytes().hex()


def saved_names(model: Any, conversions: Any) -> dict[str, str]:
    """Maps each loaded name to the one that save_pretrained gives it, if that only renames it."""
    marks = {name: tensor.to("meta") for name, tensor in model.state_dict().items()}
    names = {id(mark): name for name, mark in marks.items()}
    with mock.patch.object(model, "_weight_conversions", conversions, create=True):
        saved = revert_weight_conversion(model, dict(marks))
    return {names[id(mark)]: name for name, mark in saved.items() if id(mark) in names}


def renamings(model: Any) -> list[dict[str, str]]:
    """Returns the names of today's files, and then those of older releases' files."""
    older = [get_model_conversion_mapping(model, add_legacy=legacy) for legacy in (False, True)]
    return [saved_names(model, conversions) for conversions in (None, *older)]


def spellings(model: Any, name: str) -> list[str]:
    """The files of a base model lack its prefix."""
    return [name, name.removeprefix(model.base_model_prefix + ".")]


def declare_parameters(trace: Trace) -> list[dict[str, Any]]:
    model, graph = trace.model, trace.graph
    used: dict[str, Value] = {x.name: x for step in graph.steps for x in step.outputs if x.name}
    lookups = {s.args[1].name: s.args[2] for s in graph.steps if s.op == "runtime.embedding"}
    saved = renamings(model)
    aliases = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point():
            aliases[tensor].append(name)
    declared = []
    for tensor, (name, *tied) in aliases.items():
        value, init, is_transposed = used.get(name), trace.inits[name], name in trace.transposed
        renamed = [names.get(one, one) for one in (name, *tied) for names in (*saved, {})]
        stored = [spelling for one in renamed for spelling in spellings(model, one)]
        entry = {
            "name": name,
            "shape": list(value.shape if value else tensor.shape),
            "stored_names": list(dict.fromkeys(stored)),
            "tied_names": tied,
            "is_frozen": value is None or not tensor.requires_grad,
            "is_float32": value is not None and value.dtype == torch.float32,
            "is_transposed": is_transposed,
            "init": init.kind,
            "scale": init.scale,
            "zero_row": lookups.get(name, -1),
            "segments": trace.splits.segments.get(name, []),
            "style": trace.splits.styles.get(name, ""),
        }
        if init.values is not None:
            entry["values"] = encoded(init.values.T if is_transposed else init.values)
        declared.append(entry)
    return declared


def ignored_names(model: Any) -> list[str]:
    """Returns regular expressions for the stored tensors that from_pretrained skips in silence."""
    patterns = list(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or [])
    stored = model.state_dict()
    buffers = [
        n for n, _ in model.named_buffers() if n not in stored or not stored[n].is_floating_point()
    ]
    ends = {r"\.".join(name.split(".")[-2:]).lstrip("0123456789") for name in buffers}
    return sorted(
        {*patterns, *(end + "$" for end in ends), "inv_freq$", "position_ids$", "masked_bias$"}
    )

"""Makes attention one opaque operator, and reads its settings from the model's own masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from .graph import Refusal
from .probe import Probe

NAME = "runtime"
PROBED_LENGTH, FARTHEST = 5, 1 << 20


@torch.library.custom_op("runtime::traced_attention", mutates_args=())
def traced_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int,
    softcap: float,
    drop: float,
) -> Tensor:
    """Takes [1, heads, rows, head size], and returns [1, rows, heads, head size]."""
    raise NotImplementedError("this operator is only traced")


@traced_attention.register_fake
def empty_output(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_zeros(query.shape[0], query.shape[2], query.shape[1], value.shape[3])


@dataclass
class Mask:
    window: int = 0
    max_length: int | None = None  # Longer samples get a mask that is no sliding window.


@contextmanager
def replaced_attention(
    model: Any, attend: Callable[..., Any], make_mask: Callable[..., Any]
) -> Iterator[None]:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
    configs = [module.config for module in model.modules() if hasattr(module, "config")]
    for config in configs:
        config._attn_implementation = NAME
    try:
        yield
    finally:
        for config in configs:
            config._attn_implementation = "eager"


def classify(sees: Callable[..., Tensor]) -> Mask | None:
    """Evaluates a mask function far beyond any length that the final check could run."""
    zero, places = torch.zeros((), dtype=torch.long), torch.arange(FARTHEST)

    def all_are(expected: bool, queries: Tensor, keys: Tensor) -> bool:
        return bool((sees(zero, zero, queries, keys) == expected).all())

    if not all_are(False, places[:-1], places[1:]) or not all_are(True, places, places):
        return None
    sees_first = sees(zero, zero, places, torch.zeros_like(places))
    if sees_first.all():
        return Mask()
    window = int(sees_first.logical_not().nonzero()[0])
    late = places[window:]
    slides = all_are(True, late, late - window + 1) and all_are(False, late, late - window)
    return Mask(window) if slides else Mask(max_length=window)


def probe_masks(model: Any) -> list[Mask]:
    """Returns the mask of each call of attention, in order."""
    names = {module: name for name, module in model.named_modules()}
    made: list[tuple[Tensor, Mask | None]] = []
    masks = []

    def make_mask(**arguments: Any) -> Tensor:
        mask: Tensor = eager_mask(**arguments)
        made.append((mask, classify(arguments["mask_function"])))
        return mask

    def attend(module: Any, *tensors: Any, **settings: Any) -> tuple[Tensor, None]:
        query, key, value = tensors[:3]
        given = tensors[3] if tensors[3:] else settings.get("attention_mask")
        mask = next((kind for tensor, kind in made if tensor is given), None)
        if mask is None:
            raise Refusal(names[module], "has a mask that is neither causal nor a sliding window")
        if (len(query), key.shape[2]) != (1, PROBED_LENGTH) or value.shape[3] > key.shape[3]:
            raise Refusal(names[module], "has keys or values of a shape that the host lacks")
        masks.append(mask)
        return empty_output(query, key, value), None

    matrices = [(name, p) for name, p in model.named_parameters() if p.dim() == 2]
    probe = Probe(matrices, torch.ones(PROBED_LENGTH))
    with replaced_attention(model, attend, make_mask), probe, torch.no_grad():
        model(input_ids=torch.arange(PROBED_LENGTH)[None], use_cache=False)
    if not masks:
        raise Refusal("", "does not use transformers' attention interface")
    return masks


@contextmanager
def opaque_attention(model: Any, masks: list[Mask]) -> Iterator[None]:
    remaining = iter(masks)

    def attend(module: Any, *tensors: Any, **settings: Any) -> tuple[Tensor, None]:
        query, key, value = tensors[:3]
        scale = settings.get("scaling")
        scale = query.shape[-1] ** -0.5 if scale is None else scale
        softcap, dropout = (float(settings.get(name) or 0) for name in ("softcap", "dropout"))
        window = next(remaining).window
        return traced_attention(query, key, value, float(scale), window, softcap, dropout), None

    with replaced_attention(model, attend, lambda **_: None):
        yield

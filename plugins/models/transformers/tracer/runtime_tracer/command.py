"""Answers one request of the plugin."""

import json
import warnings
from functools import reduce
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .export import first_line
from .graph import Refusal
from .serialize import serialize
from .tokenizer import describe_tokenizer
from .trace import trace


def load_config(folder: Path, new_keys: list[str], trusts_code: bool) -> Any:
    values = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    kind, remote = (
        str(values.get("model_type", "")),
        "AutoModelForCausalLM" in values.get("auto_map", {}),
    )
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not (remote and trusts_code):
        if remote:
            remedy = "its repository has code of its own, which model.trust_remote_code=true runs"
        elif kind in transformers.CONFIG_MAPPING:
            remedy = "name a model that AutoModelForCausalLM loads"
        else:
            remedy = "check config.json, or install a release that has it"
        version = transformers.__version__
        raise Refusal(
            f"the model_type {json.dumps(kind)}",
            f"is no causal language model of transformers {version}; {remedy}",
        )
    if values.get("quantization_config"):
        raise Refusal("", "is quantized; start from its weights in bf16 or fp32")
    if values.get("is_encoder_decoder"):
        raise Refusal("", "has an encoder and a decoder; name a model that has only a decoder")
    # transformers would let these older keys replace all of rope_parameters, or ignore them.
    for key in new_keys:
        *parents, last = key.split(".")
        if last in ("rope_scaling", "rope_theta") and "rope_parameters" in reduce(
            dict.__getitem__, parents, values
        ):
            raise Refusal("model.config_overrides", f"has {key}; set it inside rope_parameters")
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trusts_code)
    except Exception as error:  # A config's own checks may raise anything.
        raise Refusal("config.json", f"cannot be loaded ({first_line(error)})") from error
    defaults = type(config)() if new_keys else None
    for key in new_keys:
        *parents, last = key.split(".")
        owner = reduce(lambda inner, name: getattr(inner, name, None), parents, defaults)
        if isinstance(owner, transformers.PreTrainedConfig) and not hasattr(owner, last):
            reason = f"has the key {key}, which {type(owner).__name__} lacks"
            raise Refusal("model.config_overrides", reason)
    return config


def answer(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    trusts_code = request["trusts_code"]
    config = load_config(folder, request["new_keys"], trusts_code)
    graph = serialize(trace(config, trusts_code))
    graph["config"] = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    graph["tokenizer"] = None
    if request["has_tokenizer"]:
        graph["tokenizer"] = describe_tokenizer(folder / "tokenizer", trusts_code)
    return graph | {key: request[key] for key in ("made_with", "tokenizer_hash")}


def run(folder: Path) -> int:
    """Reads request.json and config.json, and writes graph.json or else refusal.txt."""
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)  # The tensors are small, and the other ranks share the cores.
    text = (folder / "request.json").read_text(encoding="utf-8")
    try:
        graph = answer(folder, json.loads(text))
    except Refusal as refusal:
        (folder / "refusal.txt").write_text(str(refusal), encoding="utf-8")
        return 2
    (folder / "graph.json").write_text(json.dumps(graph, allow_nan=False), encoding="utf-8")
    return 0

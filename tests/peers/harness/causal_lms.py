"""Any causal language model of transformers at a tiny size, and its training the plain way."""

import copy
import dataclasses
import json
import re
import shutil
from pathlib import Path

import torch
import vlm_reference
from comparing import assert_metrics_match, assert_updates_match, save_samples
from runtime_tracer import command
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

TRACED = ["model.plugin=transformers", "model.from=model", "model.graph=trace/graph.json"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant' if add_generation_prompt }}"
)
VOCABULARY, LAYERS, WINDOW = 101, 4, 6
# The families name their sizes differently. The first pattern that fits a key gives its value.
SIZES = [
    (r"vocab_size(_per_layer_input)?|(decoder|text|unpadded)_vocab_size", VOCABULARY),
    (r"(num_|n_)?(hidden_|decoder_|encoder_)?layers?|depth", LAYERS),
    (r"num_kv_shared_layers", 2),
    (r"(num|n)_(global_)?(key_value|kv)_heads", 2),
    (r"(num_|n_)?(decoder_|encoder_)?(attention_)?heads?", 4),
    (r"hidden_size|n_embd|d_model|emb_dim|embed_dim|embedding_(size|dim)|word_embed_proj_dim", 32),
    (r"(input|output)_embedding_size|attention_hidden_size|lru_width", 32),
    (r"global_head_dim", 16),
    (r"head_dim|d_head|dim_head|kv_channels|(qk_nope|v)_head_dim|hidden_size_per_layer_input", 8),
    (r"rotary_dim|qk_rope_head_dim", 4),
    (r"(q|kv)_lora_rank|laurel_rank", 12),
    (
        r"(\w+_)?intermediate_size(_mlp)?|n_inner|(\w+_)?ffn_(dim|hidden_size)|d_inner|dff|dim_ff",
        48,
    ),
    (r"(num|n)_(local_|routed_)?experts|moe_num_experts", 4),
    (r"num_experts_per_tok|moe_k|moe_topk", 2),
    (r"n_group|topk_group", 1),
    (r"sliding_window(_size)?|window_size|local_attention|attention_window_size", WINDOW),
    (r"sliding_window_pattern|no_rope_layer_interval|global_attn_every_n_layers", 2),
    (r"max_position_embeddings|n_positions|max_seq_len|max_target_positions", 128),
    (r"original_max_position_embeddings", 128),
    (r"(linear|mamba)_(num|n)_(key_|value_)?heads", 4),
    (r"linear_(key|value)_head_dim|mamba_d_state|state_size|mamba_chunk_size|chunk_size", 8),
    (r"mamba_d_head|mamba_head_dim", 16),
    (r"mamba_d_ssm", 64),
]


# These models' sizes depend on each other in ways of their own.
SPECIAL = {
    "gpt_neo": {"attention_types": [[["global", "local"], LAYERS // 2]]},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False},
    "reformer": {"axial_pos_embds_dim": [16, 16], "axial_pos_shape": [8, 16]},
    "bamba": {"attn_layer_indices": [1]},
    "dory": {"initializer_range": 0.5},  # It divides its gains by this.
    "xmod": {"default_language": "en_XX"},
    "zamba": {"attn_layer_period": 2, "attn_layer_offset": 0, "num_hidden_layers": 6},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2, "mamba_headdim": 16},
    "mamba2": {"head_dim": 16, "n_groups": 2},
}


def tiny_values(defaults):
    """Returns the keys that make a config tiny, and turn its dropout off."""
    values = {}
    stored = defaults.to_dict()
    declared = {field.name: field.default for field in dataclasses.fields(defaults)}
    for key, default in stored.items():
        inner = vars(defaults).get(key)
        size = next((size for pattern, size in SIZES if re.fullmatch(pattern, key)), None)
        if isinstance(inner, PreTrainedConfig):
            values[key] = tiny_values(inner) | {"model_type": inner.model_type}
        elif size is not None and type(default) in (int, type(None)) and default != 0:
            if default is not None or "window" not in key:
                values[key] = size
        elif re.search("drop", key) and isinstance(default, float):
            values[key] = 0.0
        elif re.search("token_(id|index)$|_index$", key) and isinstance(default, int | list):
            if not isinstance(default, int) or default >= VOCABULARY:
                values[key] = 0 if "pad" in key else 2
        elif key in ("is_decoder", "causal"):
            values[key] = True
        elif isinstance(default, list) and len(default) == stored.get("num_hidden_layers"):
            kinds = [kind for i, kind in enumerate(default) if kind not in default[:i]]
            if key == "layer_types" or declared.get(key) is not None:
                values[key] = (kinds * LAYERS)[:LAYERS]
    if "per_layer_config" in stored and defaults.model_type.startswith("gemma4"):
        values["global_head_dim"] = 16
    if "qk_rope_head_dim" in values:  # Latent attention has a key for each head.
        values["num_key_value_heads"] = 4
        values.pop("head_dim", None)
    return values


def tiny_config(kind, **overrides):
    values = tiny_values(AutoConfig.for_model(kind)) | SPECIAL.get(kind, {})
    if "layer_types" in values:
        values["layer_types"] = values["layer_types"][: overrides.get("num_hidden_layers")]
    return AutoConfig.for_model(kind, **values | overrides)


def random_model(config):
    """Biases, gains and zero projections are random too, so that a fault in any shows."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        copy.deepcopy(config), attn_implementation="eager", dtype=torch.float32
    )
    with torch.no_grad():
        for parameter in model.float().parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def write_samples(folder, vocabulary=VOCABULARY):
    """Some samples are longer than a sliding window, and one has no answer."""
    torch.manual_seed(1)
    samples = []
    for length, answers in [(9, 3), (30, 12), (12, 12), (5, 1), (1, 0), (21, 20), (7, 2)]:
        ids = torch.randint(3, vocabulary, (length,))
        labels = ids.masked_fill(torch.arange(length) < length - answers, -100)
        samples.append({"input_ids": ids, "labels": labels})
    save_samples(folder, samples)
    return samples


def trace_here(folder, new_keys=()):
    """Does what the plugin would ask of the tracer, without the time of starting another Python."""
    trace = Path(folder) / "trace"
    shutil.rmtree(trace, ignore_errors=True)
    trace.mkdir()
    config = json.loads((folder / "model/config.json").read_text())
    for key in ("dtype", "transformers_version"):
        config.pop(key, None)
    (trace / "config.json").write_text(json.dumps(config))
    request = {"trusts_code": False, "new_keys": new_keys, "has_tokenizer": False}
    (trace / "request.json").write_text(
        json.dumps(request | {"made_with": "", "tokenizer_hash": ""})
    )
    if command.run(trace) != 0:
        raise Refused((trace / "refusal.txt").read_text())
    return json.loads((trace / "graph.json").read_text())


class Refused(Exception):
    pass


def loaded(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager", dtype=torch.float32
    )
    assert not any(report.values()), report
    return model.float()


class Reference:
    """Saves a model with samples and its graph, and trains it in transformers."""

    def __init__(self, runtime, model):
        self.runtime = runtime
        model.save_pretrained(runtime.folder / "model")
        self.graph = trace_here(runtime.folder)
        self.samples = write_samples(runtime.folder)
        self.model = model
        self.before = copy.deepcopy(model.state_dict())
        # After long steps, transformers' own results in fp32 and in fp64 no longer match.
        vlm_reference.loss_of(model, self.samples[:3]).backward()
        self.lr = min(0.1, 0.3 / torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        groups = [{"params": model.parameters(), "lr": self.lr}]
        self.metrics = list(vlm_reference.train(model, groups, self.samples))

    def updates_of(self, model):
        return {name: p.detach() - self.before[name] for name, p in model.named_parameters()}

    def assert_trains_alike(self, *settings):
        run, metrics = self.runtime.train(
            *TRACED, *vlm_reference.SGD, f"optimizer.lr={self.lr}", *settings
        )
        assert_metrics_match(metrics, self.metrics)
        exported = loaded(self.runtime.export(run))
        assert type(exported) is type(self.model)
        assert_updates_match(self.updates_of(exported), self.updates_of(self.model))
        return run

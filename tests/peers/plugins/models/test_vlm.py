"""The vision-language model's training and its files of weights, against transformers."""

import copy
import json
import re

import pytest
import torch
import vlm_reference as reference
from comparing import assert_metrics_match, assert_updates_match, perturbed
from safetensors.torch import load_file, save_file
from transformers import (
    CLIPConfig,
    CLIPModel,
    LlavaForConditionalGeneration,
    PixtralVisionModel,
    SiglipConfig,
    SiglipModel,
    ViTForImageClassification,
)
from vlm_reference import SGD, VLM, loaded, updates_of


def assert_trains_alike(runtime, model, *settings, groups=None, **objective):
    model.save_pretrained(runtime.folder / "model")
    samples = reference.write_samples(runtime.folder, model.config)
    before = copy.deepcopy(model.state_dict())
    run, metrics = runtime.train(*VLM, *SGD, *settings)
    assert_metrics_match(
        metrics, reference.train(model, groups or model.parameters(), samples, **objective)
    )
    exported = loaded(type(model), runtime.export(run))
    assert_updates_match(updates_of(exported, before), updates_of(model, before))
    with torch.no_grad():  # so the exported config is right too
        torch.testing.assert_close(
            reference.logits_of(exported, samples[2]),
            reference.logits_of(model, samples[2]),
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.parametrize(
    "make",
    [
        reference.pixtral,
        reference.clip_qwen,
        lambda: reference.clip_qwen(
            vision_feature_layer=[0, -1, 1],
            vision_feature_select_strategy="full",
            multimodal_projector_bias=False,
        ),
        lambda: reference.random_llava(
            reference.encoder_config("vit"),
            reference.decoder_config("llama", attention_bias=True, mlp_bias=True),
        ),
        lambda: reference.random_llava(
            reference.encoder_config("siglip_vision_model"),
            reference.decoder_config("qwen3", head_dim=8),
            vision_feature_select_strategy="full",
        ),
        lambda: reference.random_llava(
            reference.encoder_config("siglip_vision_model", vision_use_head=False),
            reference.decoder_config("llama"),
        ),
    ],
    ids=[
        "pixtral-mistral",
        "clip-qwen2-tied",
        "several-layers",
        "vit-llama",
        "siglip-qwen3",
        "siglip-without-its-first-row",
    ],
)
def test_training(runtime, make):
    assert_trains_alike(runtime, make())


def rope(kind, **values):
    return {
        "head_dim": 16,
        "rope_parameters": {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0, **values},
    }


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", rope("linear")),
        (
            "llama",
            rope(
                "llama3",
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=40,
            ),
        ),
        ("llama", rope("yarn", original_max_position_embeddings=60)),
        (
            "mistral",
            rope(
                "yarn",
                original_max_position_embeddings=60,
                beta_fast=4.0,
                truncate=False,
                mscale=2.0,
                mscale_all_dim=0.5,
            ),
        ),
        ("mistral", {"sliding_window": 5}),
        ("qwen2", {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
        (
            "qwen3",
            {
                "head_dim": 4,
                "attention_bias": True,
                "sliding_window": 4,
                "use_sliding_window": True,
                "max_window_layers": 1,
            },
        ),
    ],
)
def test_plain_language_models(runtime, kind, settings):
    assert_trains_alike(runtime, reference.random_decoder(kind, **settings))


def test_cosmos_options(runtime):
    model = reference.clip_qwen()
    parts = model.model
    parts.language_model.layers[0].requires_grad_(False)
    groups = [
        {"params": parts.vision_tower.parameters(), "lr": 0.03},
        {"params": parts.multi_modal_projector.parameters(), "lr": 0.2},
        {"params": parts.language_model.parameters()},
    ]
    settings = [
        *[
            "model.loss_per_token=false",
            "model.z_loss_coeff=0.05",
            "model.freeze=[*.model.layers.0.*]",
        ],
        *["optimizer.lr_scale.vision_tower.*=0.3", "optimizer.lr_scale.multi_modal_projector.*=2"],
        *[
            "train.recompute=full",
            "train.recompute_units=[vision_tower.*]",
            "--nproc=2",
            "--strategy=tp",
        ],
    ]
    assert_trains_alike(runtime, model, *settings, groups=groups, per_token=False, z_coeff=0.05)


def expected_loss(runtime, model):
    with torch.no_grad():
        loss = reference.loss_of(model, reference.write_samples(runtime.folder, model.config))
    return pytest.approx(loss.item(), rel=1e-5)


def test_older_and_newer_spellings(runtime):
    model = reference.clip_qwen()
    model.save_pretrained(folder := runtime.folder / "model")
    expected = expected_loss(runtime, model)
    saved = load_file(folder / "model.safetensors")
    for weights in (
        {
            name.replace("vision_tower.", "vision_tower.vision_model."): t
            for name, t in saved.items()
        },
        {name: t.clone() for name, t in model.state_dict().items()},
    ):
        save_file({name: t.clone() for name, t in weights.items()}, folder / "other.safetensors")
        assert runtime.evaluate(*VLM, "model.from=model/other.safetensors") == expected


def in_adjacent_pairs(name, weight, head_size):
    if not re.search(r"\.[qk]_proj\.", name):
        return weight
    return weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2).contiguous()


def test_mistrals_own_format_and_adjacent_pairs(runtime):
    model = reference.pixtral()
    model.save_pretrained(folder := runtime.folder / "model")
    expected = expected_loss(runtime, model)
    weights = {
        n: in_adjacent_pairs(n, t, 8) for n, t in load_file(folder / "model.safetensors").items()
    }
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "consolidated.safetensors")
    assert runtime.evaluate(*VLM) != expected
    assert runtime.evaluate(*VLM, "model.stored_rotary_pairing=adjacent") == expected

    def renamed(name):
        for old, new in [
            (r"language_model.(model.)?", ""),
            ("embed_tokens", "tok_embeddings"),
            ("lm_head", "output"),
            ("vision_tower", "vision_encoder"),
            ("multi_modal_projector", "vision_language_adapter"),
            ("linear_1", "w_in"),
            ("linear_2", "w_out"),
            ("self_attn", "attention"),
            ("mlp", "feed_forward"),
            ("input_layernorm", "attention_norm"),
            ("post_attention_layernorm", "ffn_norm"),
            ("gate_proj", "w1"),
            ("down_proj", "w2"),
            ("up_proj", "w3"),
            (r"(\w)_proj", r"w\1"),
        ]:
            name = re.sub(old, new, name)
        return name

    save_file({renamed(n): t.clone() for n, t in weights.items()}, folder / "new.safetensors")
    (folder / "new.safetensors").rename(folder / "consolidated.safetensors")
    (folder / "config.json").unlink()
    encoder = {
        "hidden_size": 16,
        "intermediate_size": 22,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
    }
    encoder |= {
        "image_size": 24,
        "patch_size": 4,
        "rope_theta": 1e4,
        "image_token_id": reference.IMAGE,
    }
    params = {
        "dim": 24,
        "n_layers": 2,
        "head_dim": 8,
        "hidden_dim": 34,
        "n_heads": 4,
        "n_kv_heads": 2,
    }
    params |= {"rope_theta": 1e4, "norm_eps": 1e-6, "vocab_size": 50, "vision_encoder": encoder}
    (folder / "params.json").write_text(json.dumps(params))
    assert runtime.evaluate(*VLM) == expected


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("clip", []),
        ("clip", ["model.mm_projector=linear"]),
        ("pixtral", []),
        ("vit", ["model.vision_image_size=12"]),
        ("siglip", ["model.vision_image_size=12"]),
    ],
)
def test_an_encoder_and_a_decoder_are_joined(runtime, kind, settings):
    decoder = reference.random_decoder("llama")
    decoder.save_pretrained(runtime.folder / "model")
    text = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 9}
    if kind == "siglip":
        vision = reference.encoder_config("siglip_vision_model", image_size=22).to_dict()
        whole = SiglipModel(SiglipConfig(text_config=text, vision_config=vision))
        encoder, arguments = whole.vision_model, {"interpolate_pos_encoding": True}
    elif kind == "clip":
        whole = CLIPModel(
            CLIPConfig(
                text_config=text,
                vision_config=reference.encoder_config("clip_vision_model").to_dict(),
            )
        )
        encoder, arguments = whole.vision_model, {}
    elif kind == "vit":
        whole = ViTForImageClassification(reference.encoder_config("vit", image_size=20))
        encoder, arguments = whole.vit, {"interpolate_pos_encoding": True}
    else:
        whole = encoder = PixtralVisionModel(reference.encoder_config("pixtral"))
        arguments = {}
    perturbed(whole).save_pretrained(runtime.folder / "encoder")
    joined = [
        *VLM,
        "model.encoder_from=encoder",
        f"model.image_token_index={reference.IMAGE}",
        *settings,
    ]
    run, _ = runtime.train(*joined, "data.plugin=synthetic", "train.steps=0")

    model = loaded(LlavaForConditionalGeneration, runtime.export(run))
    torch.testing.assert_close(model.model.language_model.state_dict(), decoder.model.state_dict())
    pixels = torch.randn(1, 3, 12, 12)
    torch.testing.assert_close(model.model.vision_tower(pixels)[0], encoder(pixels, **arguments)[0])
    expected = expected_loss(runtime, model)
    assert runtime.evaluate(*joined, f"run.dir={run}") == expected
    assert runtime.evaluate(*VLM, f"model.from={run}/exported") == expected

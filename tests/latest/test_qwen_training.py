"""Training and the files of weights of the Qwen-VL families, against transformers."""

import copy
import json
import re

import pytest
import qwen_reference as reference
import torch
from comparing import assert_metrics_match, assert_updates_match, train_steps
from peft import PeftModel
from qwen_reference import FAMILIES, logits_of, random_model
from safetensors.torch import load_file, save_file
from vlm_reference import SGD, VLM, loaded, updates_of


def loss_of(model, samples):
    logits = torch.cat([logits_of(model, sample)[:-1] for sample in samples])
    return torch.nn.functional.cross_entropy(logits, torch.cat([s["labels"][1:] for s in samples]))


def saved(runtime, model):
    model.save_pretrained(runtime.folder / "model")
    return reference.write_samples(runtime.folder, model.config)


def assert_trains_alike(runtime, model, *settings, groups=None):
    samples = saved(runtime, model)
    before = copy.deepcopy(model.state_dict())
    run, metrics = runtime.train(*VLM, *SGD, *settings)
    optimizer = torch.optim.SGD(groups or model.parameters(), lr=0.1)
    expected = train_steps(model, optimizer, lambda batch: loss_of(model, batch), samples, 3, 3)
    assert_metrics_match(metrics, expected)
    folder = runtime.export(run)
    exported = loaded(type(model), folder)
    assert_updates_match(updates_of(exported, before), updates_of(model, before))
    with torch.no_grad():  # so the exported config is right too
        got, wanted = logits_of(exported, samples[1]), logits_of(model, samples[1])
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
        loss = pytest.approx(loss_of(model, samples).item(), rel=1e-5)
    assert runtime.evaluate(*VLM, f"model.from={folder}") == loss
    return set(load_file(folder / "model.safetensors"))


@pytest.mark.parametrize("family", FAMILIES)
def test_training(runtime, family):
    names = assert_trains_alike(runtime, random_model(family, tied=family == "qwen2_5_vl"))
    published = "model.visual." if family == "qwen3_vl" else "visual."
    assert published + "blocks.0.attn.qkv.weight" in names


def test_deepstack_features_that_no_layer_takes(runtime):
    tower = {"deepstack_visual_indexes": [1, 7, 0, 2]}
    assert_trains_alike(runtime, random_model("qwen3_vl", tower=tower, attention_bias=True))


def test_parts_are_frozen_and_scaled_under_split_rows(runtime):
    model = random_model("qwen2_5_vl")
    visual = model.model.visual
    visual.patch_embed.requires_grad_(False)
    groups = [
        {"params": visual.blocks.parameters(), "lr": 0.03},
        {"params": visual.merger.parameters(), "lr": 0.2},
        {"params": [*model.model.language_model.parameters(), model.lm_head.weight]},
    ]
    settings = [
        "model.freeze=[*.patch_embed.*]",
        *["optimizer.lr_scale.vision_tower.*=0.3", "optimizer.lr_scale.multi_modal_projector.*=2"],
        *["train.recompute=full", "--nproc=4", "--strategy=cp=2,tp=2"],
    ]
    assert_trains_alike(runtime, model, *settings, groups=groups)


@torch.no_grad()
@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl"])
def test_older_and_newer_layouts(runtime, family):
    model = random_model(family)
    expected = pytest.approx(loss_of(model, saved(runtime, model)).item(), rel=1e-5)
    folder = runtime.folder / "model"
    config = json.loads((folder / "config.json").read_text())
    text, tower = config.pop("text_config"), config.pop("vision_config")
    rotary = text.pop("rope_parameters")
    text |= {
        "rope_theta": rotary["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rotary["mrope_section"]},
    }
    tower = {key: tower[key] for key in tower if key not in ("in_channels", "rope_parameters")}
    tower |= {"in_chans": 3, "spatial_patch_size": reference.PATCH, "model_type": family}
    published = text | config | {"vision_config": tower, "vision_token_id": 8}
    both_levels = published | {"text_config": text | {"image_token_id": None}, "hidden_size": 9}
    in_memory = {name: weight.clone() for name, weight in model.state_dict().items()}
    on_disk = {
        re.sub(r"model\.(?=visual)|language_model\.", "", n): t for n, t in in_memory.items()
    }
    for values, weights in ((published, on_disk), (both_levels, in_memory)):
        (folder / "config.json").write_text(json.dumps(values))
        save_file(weights, folder / "model.safetensors")
        assert runtime.evaluate(*VLM) == expected

    for changed, word in [
        ({"vision_config": tower | {"use_gate": True}}, "use_gate"),
        ({"rope_scaling": {"type": "mrope", "mrope_section": [1, 1, 1]}}, "half the head size, 6"),
        ({"rope_scaling": rotary | {"mrope_interleaved": True}}, "mrope_interleaved"),
    ]:
        (folder / "config.json").write_text(json.dumps(published | changed))
        assert word in runtime.refusal("eval", "exp.toml", *VLM)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_adapters_load_in_peft(runtime, family):
    model = random_model(family)
    samples = saved(runtime, model)
    with torch.no_grad():
        before = loss_of(model, samples).item()
    lora = ["lora.rank=2", "lora.targets=[*.q_proj,*.attn.qkv,*.merger.mlp.0]"]
    if family == "qwen3_vl":
        lora[1] = lora[1].replace("mlp.0", "linear_fc1")
    run, _ = runtime.train(*VLM, *SGD, *lora, "optimizer.lr=0.5", "--nproc=2", "--strategy=tp")
    adapted = PeftModel.from_pretrained(model, runtime.export(run))
    assert all(p.any() for name, p in adapted.named_parameters() if "lora_B" in name)
    with torch.no_grad():
        after = loss_of(adapted, samples).item()
    assert after != pytest.approx(before, rel=1e-3)
    trained = [f"run.dir={run}", "validation.path=samples.safetensors"]
    assert runtime.evaluate(*VLM, *lora, *trained) == pytest.approx(after, rel=1e-5)

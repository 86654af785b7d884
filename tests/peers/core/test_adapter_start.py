"""Continuing from PEFT's adapters, and choosing layers as PEFT does."""

import copy
import json

import esm2_reference
import flux_reference
import pytest
import torch
import vlm_reference as reference
from comparing import assert_metrics_match, assert_updates_match
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from vlm_reference import SGD, VLM

CONTINUED = [*VLM, *SGD, "model.adapter_from=adapter"]


def saved_adapter(runtime, model, **config):
    """Saves the base, its samples, and an adapter with random values."""
    model.save_pretrained(runtime.folder / "model")
    samples = reference.write_samples(runtime.folder, model.config)
    peft = get_peft_model(copy.deepcopy(model), LoraConfig(r=3, lora_alpha=5, **config))
    for parameter in peft.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    peft.save_pretrained(runtime.folder / "adapter")
    return peft, samples


@pytest.mark.parametrize(
    ("make", "config", "layout"),
    [
        (
            reference.pixtral,
            {
                "target_modules": r".*language.*\.[qv]_proj",
                "modules_to_save": ["multi_modal_projector"],
            },
            ["--nproc=4", "--strategy=fsdp,tp=2"],
        ),
        (
            lambda: reference.random_decoder("llama"),
            {"target_modules": "all-linear", "use_rslora": True},
            [],
        ),
        (
            lambda: reference.random_decoder("llama"),
            {
                "target_modules": ["up_proj"],
                "layers_to_transform": [1],
                "modules_to_save": ["lm_head"],
            },
            ["--nproc=2", "--strategy=pp"],
        ),
    ],
)
def test_pefts_adapter_continues_as_in_peft(runtime, make, config, layout):
    model = make()
    peft, samples = saved_adapter(runtime, model, **config)
    before = {name: weight.clone() for name, weight in get_peft_model_state_dict(peft).items()}
    run, metrics = runtime.train(*CONTINUED, *layout)
    assert_metrics_match(metrics, reference.train(peft, peft.parameters(), samples))
    ours, theirs = (
        load_file(runtime.export(run) / "adapter_model.safetensors"),
        get_peft_model_state_dict(peft),
    )
    assert_updates_match(
        *({name: side[name] - before[name] for name in before} for side in (ours, theirs))
    )
    again = PeftModel.from_pretrained(model, runtime.export(run))
    torch.testing.assert_close(
        *(reference.logits_of(m, samples[2]) for m in (again, peft)), atol=1e-4, rtol=1e-4
    )


def test_layers_that_never_ran_are_left_out(runtime):
    peft, samples = saved_adapter(runtime, reference.clip_qwen(), target_modules=["q_proj"])
    assert "layers.2." in runtime.refusal("run", "exp.toml", *CONTINUED)
    peft.model.model.vision_tower.encoder.layers[2].self_attn.q_proj.lora_B.default.weight.data *= 0
    peft.save_pretrained(runtime.folder / "adapter")
    _, metrics = runtime.train(*CONTINUED)
    assert_metrics_match(metrics, reference.train(peft, peft.parameters(), samples))


def test_an_adapter_that_would_change_its_meaning_is_refused(runtime):
    saved_adapter(runtime, reference.random_decoder("llama"), target_modules=["q_proj", "v_proj"])
    run = ["run", "exp.toml", *CONTINUED]
    assert "has 3" in runtime.refusal(*run, "lora.rank=4")
    assert "has 5" in runtime.refusal(*run, "lora.alpha=3")
    assert "v_proj" in runtime.refusal(*run, "lora.targets=[q_proj]")
    assert "v_proj" in runtime.refusal(*run, "model.freeze=[*.v_proj.*]")
    assert "adapter_from" in runtime.refusal(*run, "model.from=adapter")

    path = runtime.folder / "adapter/adapter_config.json"
    config = json.loads(path.read_text())
    for key, value in [
        ("use_dora", True),
        ("init_lora_weights", "pissa"),
        ("alpha_pattern", {"q_proj": 9}),
        ("peft_type", "IA3"),
        ("a_later_key", 1),
    ]:
        path.write_text(json.dumps(config | {key: value}))
        assert key in runtime.refusal(*run)
    kohya = {f"lora_unet_blocks_0.lora_{side}.weight": torch.ones(2, 2) for side in ("down", "up")}
    save_file(kohya, runtime.folder / "kohya.safetensors")
    assert "lora_unet_blocks_0" in runtime.refusal(*run, "model.adapter_from=kohya.safetensors")


MODELS = {
    "pixtral": (reference.pixtral, VLM),
    "clip_qwen": (reference.clip_qwen, VLM),
    "esm2": (esm2_reference.random_model, ["model.from=model"]),
    "flux": (
        lambda: flux_reference.random_base(1, 1),
        ["model.plugin=flux_controlnet", "model.from=model", "model.train_base=true"],
    ),
}


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        *((name, "all-linear") for name in MODELS),
        ("flux", ["proj_out", "to_out.0"]),
        ("pixtral", ["q_proj"]),
    ],
)
def test_targets_name_the_layers_that_peft_adapts(runtime, name, targets):
    make, settings = MODELS[name]
    model = make()
    model.save_pretrained(runtime.folder / "model")
    if settings is VLM:
        reference.write_samples(runtime.folder, model.config)
    else:
        (flux_reference if name == "flux" else esm2_reference).write_samples(runtime.folder)

    def adapted(targets):
        run, _ = runtime.train(
            *settings, *SGD, "train.steps=1", f"lora.targets={json.dumps(targets)}"
        )
        return load_file(runtime.export(run) / "adapter_model.safetensors").keys()

    ours = adapted(targets)
    theirs = get_peft_model_state_dict(get_peft_model(model, LoraConfig(target_modules=targets)))
    # These layers never run: the last of CLIP's, and ESM-2's contact head.
    unused = "vision_tower.encoder.layers.2." if name == "clip_qwen" else "contact_head"
    assert ours == {key for key in theirs if unused not in key}
    assert adapted(sorted(ours)) == ours

"""Adapters on the vision-language model and their exports, against PEFT."""

import copy

import pytest
import torch
import vlm_reference as reference
from comparing import assert_metrics_match, assert_updates_match
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from vlm_reference import SGD, VLM, loaded, updates_of


@pytest.mark.parametrize(
    ("make", "layout"),
    [
        (reference.pixtral, ["--nproc=4", "--strategy=fsdp,tp=2"]),
        (reference.clip_qwen, []),
        (lambda: reference.random_decoder("llama"), ["--nproc=2", "--strategy=pp"]),
        (
            lambda: reference.random_llava(
                reference.encoder_config("vit"), reference.decoder_config("llama")
            ),
            [],
        ),
    ],
)
def test_lora_trains_as_in_peft_and_exports_both_ways(runtime, make, layout):
    model = make()
    model.save_pretrained(runtime.folder / "model")
    samples = reference.write_samples(runtime.folder, model.config)
    lora = [
        *VLM,
        *SGD,
        "lora.targets=[*layer*.*_proj,*layer*.*.dense,*.query]",
        "lora.rank=3",
        "lora.alpha=5",
    ]
    if "vit" not in model.config.to_json_string():
        lora.append("lora.targets=[*.layers.*_proj]")
    if hasattr(model.config, "vision_config"):
        lora.append("lora.also_train=[multi_modal_projector.*]")
    start, _ = runtime.train(*lora, "train.steps=0")
    run, metrics = runtime.train(*lora, *layout)

    peft = PeftModel.from_pretrained(copy.deepcopy(model), runtime.export(start), is_trainable=True)
    before = copy.deepcopy(peft.state_dict())
    assert_metrics_match(metrics, reference.train(peft, peft.parameters(), samples))
    trained = PeftModel.from_pretrained(copy.deepcopy(model), runtime.export(run))
    assert_updates_match(updates_of(trained, before), updates_of(peft, before))

    stored = [name for file in run.glob("checkpoints/*/*.safetensors") for name in load_file(file)]
    assert all("lora_" in name or "projector" in name for name in stored)
    runtime("export", run, "merged", "--merge")
    merged = loaded(type(model), runtime.folder / "merged")
    with torch.no_grad():
        expected = reference.logits_of(peft, samples[2])
        assert (expected - reference.logits_of(model, samples[2])).abs().max() > 0.01
        for other in (trained, merged):
            torch.testing.assert_close(
                reference.logits_of(other, samples[2]), expected, rtol=1e-4, atol=1e-4
            )


def test_adapters_start_as_pefts_do(runtime):
    model = reference.random_decoder("llama", hidden_size=64)
    model.save_pretrained(runtime.folder / "model")
    reference.write_samples(runtime.folder, model.config)
    run, _ = runtime.train(*VLM, "lora.targets=[*.q_proj]", "lora.rank=64", "train.steps=0")
    ours = load_file(runtime.export(run) / "adapter_model.safetensors")
    get_peft_model(model, LoraConfig(r=64, target_modules=["q_proj"])).save_pretrained(
        runtime.folder / "peft"
    )
    theirs = load_file(runtime.folder / "peft/adapter_model.safetensors")
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        assert ours[name].std() == pytest.approx(values.std(), rel=0.05)
        assert ours[name].abs().max() == pytest.approx(values.abs().max(), rel=0.01)


@torch.no_grad()
def test_peft_loads_an_encoder_and_a_tied_embedding_that_trained_in_full(runtime):
    model = reference.clip_qwen()
    model.save_pretrained(runtime.folder / "model")
    samples = reference.write_samples(runtime.folder, model.config)
    lora = [*VLM, *SGD, "lora.targets=[*.q_proj]"]
    run, _ = runtime.train(*lora, "lora.also_train=[vision_tower.*,*.embed_tokens]")
    peft = PeftModel.from_pretrained(model, runtime.export(run))
    expected = reference.loss_of(peft, samples).item()
    assert runtime.evaluate(
        *lora,
        "lora.also_train=[vision_tower.*,*.embed_tokens]",
        f"run.dir={run}",
        "validation.path=samples.safetensors",
    ) == pytest.approx(expected, rel=1e-5)

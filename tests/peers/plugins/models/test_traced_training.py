"""Traced models against transformers: training, adapters and generation."""

import copy
import json

import causal_lms
import numpy as np
import pytest
import torch
import vlm_reference
from causal_lms import TRACED, Reference, random_model, tiny_config, trace_here, write_samples
from comparing import assert_metrics_match, assert_updates_match
from conftest import BUILD, IS_EXHAUSTIVE
from conversation_files import trained_tokenizer, turns, wrapped
from peft import PeftModel
from transformers import AutoConfig
from vlm_reference import SGD

WHOLE_SAMPLES = [
    ["--nproc=3", "--strategy=fsdp", "train.recompute=full", "train.micro_batch_samples=1"],
    ["--nproc=2", "--strategy=pp", "train.micro_batch_samples=2"],
    ["--nproc=4", "--strategy=hsdp=2"],
    ["--nproc=2", "--strategy=megatron_fsdp"],
    ["--nproc=2", "--strategy=ddp"],
    [],
]
SPLIT_SAMPLES = [
    ["--nproc=2", "--strategy=tp"],
    ["--nproc=3", "--strategy=cp"],
    ["--nproc=8", "--strategy=tp=2,cp=2,pp=2", "train.recompute=selective"],
    ["--nproc=4", "--strategy=fsdp,tp=2"],
]
# Caps are small enough to matter.
FAMILIES = {
    "llama": {},
    "gemma2": {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {},
    "gemma4_text": {"final_logit_softcapping": 2.0},
    "phi3": {},
    "olmo2": {},
    "granite": {"logits_scaling": 3.0, "residual_multiplier": 0.5, "embedding_multiplier": 2.0},
    "smollm3": {},
    "cohere2": {},
    "gpt_neox": {"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 100.0}},
    "gpt2": {},
}


def segment_names(graph):
    return {segment[1] for parameter in graph["parameters"] for segment in parameter["segments"]}


def chosen(layouts, index):
    return layouts if IS_EXHAUSTIVE else [layouts[index % len(layouts)]]


@pytest.mark.parametrize(("index", "kind"), list(enumerate(FAMILIES)))
def test_training_under_every_strategy(runtime, index, kind):
    reference = Reference(runtime, random_model(tiny_config(kind, **FAMILIES[kind])))
    # OLMo 2 normalizes all heads together, so its own plan gathers them.
    assert segment_names(reference.graph) == {"vocab", "mlp"} | (
        {"heads"} if kind != "olmo2" else set()
    )
    assert reference.graph["head"] is not None
    for layout in chosen(WHOLE_SAMPLES, index) + chosen(SPLIT_SAMPLES, index + 1):
        reference.assert_trains_alike(*layout)


def test_the_users_plan_overrides_the_models(runtime):
    reference = Reference(runtime, random_model(tiny_config("phi3", num_hidden_layers=2)))
    four = ["--nproc=4", "--strategy=tp"]
    assert "heads" in runtime.refusal("run", "exp.toml", *TRACED, *SGD, *four)
    reference.assert_trains_alike(*four, 'strategy.tp.plan={"*.self_attn.*" = "replicate"}')


@pytest.mark.parametrize(
    ("kind", "module"), [("lfm2", "model.layers.0.conv"), ("bloom", "attention interface")]
)
def test_a_model_that_mixes_rows_runs_sample_by_sample(runtime, kind, module):
    reference = Reference(runtime, random_model(tiny_config(kind)))
    for strategy in ("tp", "cp"):
        layout = ["--nproc=2", f"--strategy={strategy}", "run.check_rows=false"]
        assert module in runtime.refusal("run", "exp.toml", *TRACED, *SGD, *layout)
    # With four ranks for three samples, one has an empty micro-batch.
    for layout in [["--nproc=8", "--strategy=fsdp,pp=2"], *chosen(WHOLE_SAMPLES, -1)]:
        reference.assert_trains_alike(*layout)


@pytest.mark.parametrize(
    ("kind", "key", "layout"),
    [
        ("gpt2", "attn_pdrop", "tp=2,cp=2"),
        ("gpt2", "resid_pdrop", "tp=2,fsdp"),
        ("bloom", "attention_dropout", "pp=2,fsdp"),
    ],
)
def test_dropout_does_not_depend_on_the_layout(runtime, kind, key, layout):
    model = random_model(tiny_config(kind, num_hidden_layers=2, **{key: 0.3}))
    reference = Reference(runtime, model)  # in evaluation mode, so without dropout
    _, metrics = runtime.train(*TRACED, *SGD)
    assert 1e-4 < abs(metrics[0]["loss"] - reference.metrics[0][0]) < 0.5
    runtime("verify", "exp.toml", *TRACED, *SGD, "--nproc=4", f"--strategy={layout}")
    with torch.no_grad():
        expected = vlm_reference.loss_of(
            causal_lms.loaded(runtime.folder / "model"), reference.samples
        )
    loss = runtime.evaluate(*TRACED, *SGD, "validation.path=samples.safetensors")
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_a_multimodal_model_trains_its_text_part_and_exports_whole(runtime):
    """Its vision tower has parameters without a dimension."""
    tower = causal_lms.tiny_values(AutoConfig.for_model("gemma4_vision"))
    tower |= {"use_clipped_linears": True, "position_embedding_size": 16, "num_hidden_layers": 1}
    reference = Reference(runtime, random_model(tiny_config("gemma4", vision_config=tower)))
    assert any(p["is_frozen"] and "vision" in p["name"] for p in reference.graph["parameters"])
    blocks = [unit["name"] for unit in reference.graph["units"][1:-1]]
    assert blocks == [f"model.language_model.layers.{i}" for i in range(causal_lms.LAYERS)]
    reference.assert_trains_alike("--nproc=2", "--strategy=pp")


@pytest.mark.parametrize(("kind", "targets"), [("gpt2", "all-linear"), ("phi3", "*_proj")])
def test_lora_trains_as_in_peft(runtime, kind, targets):
    model = random_model(tiny_config(kind, num_hidden_layers=2))
    model.save_pretrained(runtime.folder / "model")
    trace_here(runtime.folder)
    samples = write_samples(runtime.folder)
    lora = [*TRACED, *SGD, f"lora.targets=[{targets}]", "lora.rank=3", "lora.alpha=5"]
    start, _ = runtime.train(*lora, "train.steps=0")
    run, metrics = runtime.train(*lora, "--nproc=2", "--strategy=tp")

    peft = PeftModel.from_pretrained(copy.deepcopy(model), runtime.export(start), is_trainable=True)
    before = copy.deepcopy(peft.state_dict())
    assert_metrics_match(metrics, vlm_reference.train(peft, peft.parameters(), samples))
    trained = PeftModel.from_pretrained(copy.deepcopy(model), runtime.export(run))
    assert_updates_match(*(vlm_reference.updates_of(one, before) for one in (trained, peft)))
    runtime("export", run, "merged", "--merge")
    with torch.no_grad():
        got, expected = (
            vlm_reference.logits_of(one, samples[1])
            for one in (causal_lms.loaded(runtime.folder / "merged"), peft)
        )
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["gemma2", "gpt2", "lfm2"])
@torch.no_grad()
def test_sampling(runtime, kind):
    tokenizer = wrapped(trained_tokenizer("bytes"), causal_lms.TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = None  # An empty prompt then has no token.
    sizes = {"vocab_size": len(tokenizer), **FAMILIES.get(kind, {})}
    model = random_model(tiny_config(kind, **sizes))
    model.save_pretrained(runtime.folder / "model")
    tokenizer.save_pretrained(runtime.folder / "model")
    with torch.enable_grad():
        trace_here(runtime.folder)
    prompts = ["the red circle", "a"]
    settings = [f"sample.prompt={json.dumps(prompts)}", "sample.max_new_tokens=9"]
    runtime("sample", "exp.toml", "--out=said", *TRACED, *settings, "sample.save_logits=true")
    empty = ["sample.prompt=['']", "model.chat_format=raw"]
    assert "no tokens" in runtime.refusal("sample", "exp.toml", "--out=none", *TRACED, *empty)
    lines = (runtime.folder / "said/answers.jsonl").read_text().splitlines()
    for number, (prompt, line) in enumerate(zip(prompts, lines, strict=True)):
        ids = json.loads(line)["ids"]
        asked = tokenizer.apply_chat_template(turns(prompt), add_generation_prompt=True)[
            "input_ids"
        ]
        expected = model(torch.tensor([asked + ids[:-1]]), use_cache=False).logits[0, -len(ids) :]
        got = torch.tensor(np.load(runtime.folder / f"said/answer-{number:06}.logits.npy"))
        assert (got - expected).norm() < 1e-4 * expected.norm()


def test_simulated_gpus_and_narrow_types(runtime, monkeypatch):
    model = random_model(tiny_config("gemma2", hidden_size=64, intermediate_size=64, head_dim=16))
    reference = Reference(runtime, model)
    runtime("plan", "exp.toml", *TRACED, *SGD, "--nproc=4", "--strategy=fsdp,tp=2")
    runtime.fork_server = None
    monkeypatch.setattr("conftest.PROGRAM", str(BUILD / "bin/runtime-sim"))
    on_gpu = ["run.device=cuda", "--nproc=2", "--strategy=tp"]
    reference.assert_trains_alike(*on_gpu, "precision.compute=fp32")
    losses = [reference.metrics[0][0]]
    for precision in (["precision.compute=bf16"], ["precision.fp8=delayed"]):
        _, metrics = runtime.train(*TRACED, *SGD, *on_gpu, *precision)
        assert metrics[0]["loss"] not in losses
        assert metrics[0]["loss"] == pytest.approx(losses[0], rel=0.03)
        losses.append(metrics[0]["loss"])

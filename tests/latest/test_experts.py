"""The mixtures of experts, against transformers and PEFT."""

import copy
import json

import pytest
import qwen_reference
import torch
import vlm_reference
from comparing import assert_metrics_match, assert_updates_match, train_steps
from conversation_files import trained_tokenizer
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, TokenizersBackend
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func
from vlm_reference import SGD, VLM, loaded, updates_of

EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 12}
DECODERS = {
    "qwen3_moe": EXPERTS
    | {"num_experts": 8, "norm_topk_prob": True, "head_dim": 8, "use_sliding_window": True}
    | {"sliding_window": 6, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen2_moe": EXPERTS
    | {"num_experts": 6, "shared_expert_intermediate_size": 14, "decoder_sparse_step": 2},
    "mixtral": {"num_local_experts": 4, "intermediate_size": 20, "tie_word_embeddings": True},
    "dots1": EXPERTS
    | {"n_routed_experts": 12, "n_shared_experts": 2, "n_group": 4, "topk_group": 2}
    | {"routed_scaling_factor": 2.5, "norm_topk_prob": True, "first_k_dense_replace": 1},
}
FAMILIES = [*DECODERS, "qwen3_vl_moe"]
LAYOUTS = {
    "qwen3_moe": ["--nproc=4", "--strategy=fsdp,ep=2"],
    "qwen2_moe": ["--nproc=2", "--strategy=tp,ep"],
    "mixtral": [],
    "dots1": ["--nproc=3", "--strategy=cp,ep", "model.router_bias_update_rate=0"],
    "qwen3_vl_moe": ["--nproc=2", "--strategy=ddp,ep", "train.recompute=full"],
}


def random_model(family, **overrides):
    if family == "qwen3_vl_moe":
        return qwen_reference.random_model(
            family, **EXPERTS | {"num_experts": 4, "moe_intermediate_size": 20} | overrides
        )
    model = vlm_reference.random_decoder(family, **DECODERS[family] | overrides)
    for name, buffer in model.named_buffers():
        if "correction_bias" in name:
            buffer.normal_(std=0.1)
    return model


def reference_of(model):
    return qwen_reference if model.config.model_type == "qwen3_vl_moe" else vlm_reference


def saved(runtime, model, **options):
    model.save_pretrained(runtime.folder / "model", **options)
    return reference_of(model).write_samples(runtime.folder, model.config)


def loss_of(model, samples):
    logits = torch.cat([reference_of(model).logits_of(model, sample)[:-1] for sample in samples])
    return torch.nn.functional.cross_entropy(logits, torch.cat([s["labels"][1:] for s in samples]))


def train(model, samples, loss=loss_of):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return train_steps(model, optimizer, lambda batch: loss(model, batch), samples, 3, 3)


def assert_evaluates_alike(runtime, model, samples, *settings):
    with torch.no_grad():
        expected = pytest.approx(loss_of(model, samples).item(), rel=1e-5)
    assert runtime.evaluate(*VLM, *settings) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_training(runtime, family):
    model = random_model(family)
    samples = saved(runtime, model)
    before = copy.deepcopy(model.state_dict())
    run, metrics = runtime.train(*VLM, *SGD, *LAYOUTS[family])
    assert_metrics_match(metrics, train(model, samples))
    folder = runtime.export(run)
    exported = loaded(type(model), folder)
    assert_updates_match(updates_of(exported, before), updates_of(model, before))
    for same in (model, exported):
        assert_evaluates_alike(runtime, same, samples, f"model.from={folder}")

    ours, theirs = (load_file(f / "model.safetensors") for f in (folder, runtime.folder / "model"))
    assert ours.keys() == theirs.keys()
    if family == "qwen3_vl_moe":  # as in the published files
        assert ours["model.language_model.layers.0.mlp.experts.gate_up_proj"].shape == (4, 48, 40)


@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral"])
def test_stacked_files(runtime, family):
    model = random_model(family)
    samples = saved(runtime, model, save_original_format=False)
    assert "model.layers.0.mlp.experts.down_proj" in load_file(
        runtime.folder / "model/model.safetensors"
    )
    assert_evaluates_alike(runtime, model, samples)


@pytest.mark.parametrize("inner", [24, 48])
def test_transposed_files_with_a_square_stack(runtime, inner):
    model = random_model("qwen3_vl_moe", moe_intermediate_size=inner)
    samples = saved(runtime, model)
    assert_evaluates_alike(runtime, model, samples)
    weights = {
        n: (t.mT if ".experts." in n else t).clone(memory_format=torch.contiguous_format)
        for n, t in model.state_dict().items()
    }
    save_file(weights, runtime.folder / "model/model.safetensors")
    assert_evaluates_alike(runtime, model, samples)
    run, _ = runtime.train(*VLM, "train.steps=0")
    assert_evaluates_alike(runtime, loaded(type(model), runtime.export(run)), samples)


def test_a_missing_or_misshapen_expert_is_named(runtime):
    saved(runtime, random_model("mixtral"))
    path, name = (
        runtime.folder / "model/model.safetensors",
        "model.layers.1.block_sparse_moe.experts.2.w3.weight",
    )
    weights = load_file(path)
    for changed in (
        weights | {name: torch.zeros(3, 3)},
        {n: t for n, t in weights.items() if n != name},
    ):
        save_file({n: t.clone() for n, t in changed.items()}, path.with_name("next"))
        path.with_name("next").replace(path)
        assert name in runtime.refusal("eval", "exp.toml", *VLM)


def test_config_keys(runtime):
    model = random_model("dots1")
    samples = saved(runtime, model)
    path = runtime.folder / "model/config.json"
    config = json.loads(path.read_text())
    for router in ("sigmoid", "noaux_tc"):
        path.write_text(json.dumps(config | {"scoring_func": router, "moe_layer_freq": 1}))
        assert_evaluates_alike(runtime, model, samples)
    for key, value in [
        ("num_experts_per_tok", None),
        ("n_routed_experts", None),
        ("num_local_experts", 3),
        ("moe_layer_freq", 2),
    ]:
        path.write_text(json.dumps(config | {key: value}))
        assert key in runtime.refusal("eval", "exp.toml", *VLM)


def test_experts_in_llava(runtime):
    decoder = vlm_reference.decoder_config("mixtral", num_local_experts=4, intermediate_size=20)
    model = vlm_reference.random_llava(vlm_reference.encoder_config("clip_vision_model"), decoder)
    samples = saved(runtime, model)
    run, metrics = runtime.train(*VLM, *SGD)
    assert_metrics_match(metrics, train(model, samples))
    assert_evaluates_alike(
        runtime, loaded(type(model), runtime.export(run)), samples, f"model.from={run}/exported"
    )


def balancing_loss(model, samples):
    """transformers' loss of each sample and layer alone, averaged."""
    config, losses = model.config, []
    for sample in samples:
        for logits in model(
            input_ids=sample["input_ids"][None], output_router_logits=True
        ).router_logits:
            losses.append(
                load_balancing_loss_func((logits,), config.num_experts, config.num_experts_per_tok)
            )
    return torch.stack(losses).mean()


def test_the_balancing_loss_reaches_the_router_whatever_the_accumulation(runtime):
    model = random_model("qwen3_moe", output_router_logits=True, router_aux_loss_coef=0.5)
    samples = saved(runtime, model)
    before = copy.deepcopy(model.state_dict())
    run, metrics = runtime.train(
        *VLM, *SGD, "train.micro_batch_samples=1", "--nproc=2", "--strategy=cp,ep"
    )
    assert metrics[0]["loss/balance"] == pytest.approx(
        balancing_loss(model, samples[:3]).item(), rel=1e-5
    )
    assert metrics[0]["loss/next_token"] == pytest.approx(
        loss_of(model, samples[:3]).item(), rel=1e-5
    )
    expected = train(
        model, samples, lambda m, batch: loss_of(m, batch) + 0.5 * balancing_loss(m, batch)
    )
    assert_metrics_match(metrics, expected)
    assert_updates_match(
        updates_of(loaded(type(model), runtime.export(run)), before), updates_of(model, before)
    )
    _, without = runtime.train(*VLM, *SGD, "model.aux_loss_coeff=0")
    assert "loss/balance" not in without[0]


def test_the_bias_moves_against_the_load_of_the_global_batch(runtime):
    model = random_model("dots1")
    samples = saved(runtime, model)
    router, chosen = model.model.layers[1].mlp.gate, []
    router.register_forward_hook(lambda module, inputs, outputs: chosen.append(outputs[2]))
    loss_of(model, samples[:3])
    load = torch.cat(chosen).flatten().bincount(minlength=12).float()
    layout = [
        "train.micro_batch_samples=1",
        "train.recompute=full",
        "--nproc=4",
        "--strategy=fsdp,tp=2,ep",
    ]
    run, metrics = runtime.train(*VLM, *SGD, "train.steps=1", *layout)
    assert metrics[0]["model/max_expert_load"] == pytest.approx((load.max() / load.mean()).item())
    assert metrics[0]["model/idle_experts"] == (load == 0).sum()
    bias = loaded(type(model), runtime.export(run)).model.layers[1].mlp.gate.e_score_correction_bias
    torch.testing.assert_close(
        bias, router.e_score_correction_bias + 0.001 * (load.mean() - load).sign()
    )


def test_transformers_cannot_mistake_a_foreign_router(runtime):
    saved(runtime, random_model("qwen3_moe"))
    sigmoid = ["model.scoring_func=sigmoid", "model.n_group=2", "model.strict=false"]
    run, _ = runtime.train(*VLM, *SGD, *sigmoid)
    folder = runtime.export(run)
    with pytest.raises(KeyError, match="sigmoid router"):
        AutoModelForCausalLM.from_pretrained(folder)
    trained = json.loads(
        runtime("eval", run / "config.toml", "validation.path=samples.safetensors")
    )["val_loss"]
    assert runtime.evaluate(*VLM, f"model.from={folder}") == pytest.approx(trained, rel=1e-6)


@pytest.mark.parametrize(
    ("family", "targets", "also"),
    [
        ("qwen3_moe", "*.q_proj,*.experts,*.mlp.gate", []),
        ("mixtral", "*.down_proj", []),
        ("qwen3_moe", "*.gate_proj,*.up_proj", []),
        ("qwen3_vl_moe", "*.experts,*.v_proj", []),
        ("qwen2_moe", "*.q_proj", ["lora.also_train=[*.experts]"]),
        ("dots1", "*.shared_experts.*", []),
    ],
)
def test_adapters_train_as_in_peft_and_export_both_ways(runtime, family, targets, also):
    model = random_model(family)
    samples = saved(runtime, model)
    lora = [*VLM, *SGD, f"lora.targets=[{targets}]", "lora.rank=3", "lora.alpha=5", *also]
    start, _ = runtime.train(*lora, "train.steps=0")
    run, metrics = runtime.train(*lora, "--nproc=2", "--strategy=fsdp,ep")
    peft = PeftModel.from_pretrained(
        copy.deepcopy(model), runtime.export(start), is_trainable=True
    ).eval()
    before = copy.deepcopy(peft.state_dict())
    assert_metrics_match(metrics, train(peft, samples))
    peft.save_pretrained(runtime.folder / "adapter")
    assert_evaluates_alike(runtime, peft, samples, "model.adapter_from=adapter")
    if "gate_proj" in targets:
        assert any("experts.lora_A" in name for name in before)
    trained = PeftModel.from_pretrained(copy.deepcopy(model), runtime.export(run))
    assert_updates_match(updates_of(trained, before), updates_of(peft, before))
    runtime("export", run, "merged", "--merge")
    for same in (peft, loaded(type(model), runtime.folder / "merged")):
        assert_evaluates_alike(runtime, same, samples, "model.from=merged")


@pytest.mark.parametrize("family", ["qwen2_moe", "dots1"])
def test_greedy_answers(runtime, family):
    tokenizer = TokenizersBackend(
        tokenizer_object=trained_tokenizer("bytes"), eos_token="<|im_end|>"
    )
    tokenizer.chat_template = qwen_reference.TEMPLATE
    model = random_model(family, vocab_size=len(tokenizer))
    for part in (model, tokenizer):
        part.save_pretrained(runtime.folder / "model")
    runtime(
        "sample",
        "exp.toml",
        *VLM,
        "--out=said",
        "sample.prompt=Who is there?",
        "sample.max_new_tokens=8",
    )
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Who is there?"}],
        add_generation_prompt=True,
        return_tensors="pt",
    )
    ids = model.generate(**prompt, max_new_tokens=8, do_sample=False)[
        0, prompt["input_ids"].shape[1] :
    ]
    answer = json.loads((runtime.folder / "said/answers.jsonl").read_text())
    assert answer["ids"] == ids.tolist()

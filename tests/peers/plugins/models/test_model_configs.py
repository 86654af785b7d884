"""Each key of a published config is obeyed or refused, and an export keeps what its source had."""

import json
import shutil

import esm2_reference
import flux_reference
import pytest
import torch
import transformers
import vlm_reference
from conversation_files import save_llava
from diffusers import FlowMatchEulerDiscreteScheduler
from inputs import downloaded
from PIL import Image
from safetensors.torch import load_file, save_file
from vlm_reference import VLM

PLAN = ["plan", "exp.toml", "data.plugin=synthetic"]
CLIP = {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 16}
LLAMA = {"model_type": "llama", "num_attention_heads": 32, "num_hidden_layers": 1}
LLAVA = {"model_type": "llava", "text_config": LLAMA, "vision_config": CLIP}
LLAVA |= {"image_token_index": 5}
PARAMS = {"dim": 64, "n_layers": 1, "n_heads": 2, "vocab_size": 9, "rope_theta": 1e4}


def write_json(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))


def change(path, *dropped, **changed):
    values = json.loads(path.read_text()) | changed
    write_json(path, {key: value for key, value in values.items() if key not in dropped})


def loss_of(runtime, model):
    with torch.no_grad():
        samples = vlm_reference.write_samples(runtime.folder, model.config)
        return pytest.approx(vlm_reference.loss_of(model, samples).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("file", "values", "cause"),
    [
        ("config", LLAMA | {"is_causal": False}, "is_causal"),
        ("config", LLAMA | {"layer_types": ["sliding_attention"]}, "layer_types"),
        ("config", LLAMA | {"rope_scaling": {"type": "linear"}}, "lacks factor"),
        ("config", LLAMA | {"rope_parameters": {"mrope_section": [1]}}, "mrope_section"),
        ("config", {"model_type": "llama"}, "lacks num_attention_heads"),
        ("config", {"num_attention_heads": 32}, "has no model_type"),
        ("config", LLAVA | {"image_grid_pinpoints": [1]}, "image_grid_pinpoints"),
        ("config", LLAVA | {"vision_config": CLIP | {"layer_scale": 2}}, "layer_scale"),
        ("params", PARAMS | {"yarn": {"factor": 2}}, "yarn"),
        ("params", PARAMS | {"vocab_size": -1}, "model.vocab_size"),
        ("params", PARAMS | {"dim": 2048, "use_scaled_rope": True}, "model.rope_factor"),
        ("preprocessor_config", {"crop_pct": 0.9}, "crop_pct"),
        ("preprocessor_config", {"do_center_crop": False}, "do_center_crop"),
        ("preprocessor_config", {"size": 48, "crop_size": 48}, "image_size is 32"),
        ("preprocessor_config", {"image_processor_type": "BitImageProcessor"}, "supported ones"),
        ("processor_config", {"spatial_merge_size": 2}, "spatial_merge_size"),
    ],
)
def test_vlm_refuses_what_it_does_not_implement(runtime, file, values, cause):
    if "processor" in file:
        write_json(runtime.folder / "model/config.json", LLAVA)
    write_json(runtime.folder / f"model/{file}.json", values)
    assert cause in runtime.refusal(*PLAN, *VLM)


@pytest.mark.parametrize("key", ["model_type", "architectures"])
def test_no_setting_makes_a_family_supported(runtime, key):
    kind = {"model_type": "olmo", "architectures": ["OlmoForCausalLM"]}[key]
    write_json(runtime.folder / "model/config.json", {"num_attention_heads": 32, key: kind})
    message = runtime.refusal(*PLAN, *VLM, "model.model_type=llama", f"model.harmless_keys={key}")
    assert '["llama","mistral","qwen2","qwen3","qwen2_vl",' in message


def test_a_family_that_vlm_lacks_is_referred_to_the_transformers_plugin(runtime):
    advice = 'model.plugin = "transformers" trains any text-only language model of transformers'
    write_json(runtime.folder / "model/config.json", {"model_type": "olmo"})
    assert advice in runtime.refusal(*PLAN, *VLM)
    write_json(runtime.folder / "model/config.json", {"num_attention_heads": 32})
    assert advice not in runtime.refusal(*PLAN, *VLM)


def test_a_key_that_is_declared_harmless_loads_and_is_exported(runtime):
    model = vlm_reference.random_llava(
        vlm_reference.encoder_config("vit", pooler_act="relu"),
        vlm_reference.decoder_config("llama"),
        lab_note="keep",
    )
    model.save_pretrained(runtime.folder / "model")
    expected = loss_of(runtime, model)
    message = runtime.refusal(*PLAN, *VLM)
    assert "lab_note" in message and "model.harmless_keys" in message
    run, _ = runtime.train(*VLM, "model.harmless_keys=lab_note", "train.steps=0")
    exported = runtime.export(run)
    assert runtime.evaluate(*VLM, f"model.from={exported}") == expected
    again = type(model).from_pretrained(exported)
    assert (again.config.lab_note, again.config.vision_config.pooler_act) == ("keep", "relu")
    torch.testing.assert_close(again.state_dict(), model.state_dict())  # with the pooler


def test_the_keys_of_older_releases_and_of_tools_are_harmless(runtime):
    old = {"pruned_heads": {}, "num_beams": 1, "torchscript": False, "dropout": 0.0}
    clip = {"model_type": "clip", "logit_scale_init_value": 2.66, "vision_config": CLIP | old}
    # The older spelling wins, so the encoder has 1 layer.
    clip["vision_config_dict"] = {"num_hidden_layers": 1, "image_size": 32}
    write_json(runtime.folder / "clip/config.json", clip)
    extractor = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
    write_json(runtime.folder / "clip/preprocessor_config.json", extractor)
    tools = {"unsloth_fixed": True, "_attn_implementation_autoset": True, "pretraining_tp": 1}
    write_json(runtime.folder / "model/config.json", LLAMA | tools)
    joined = [*PLAN, *VLM, "model.encoder_from=clip"]
    runtime(*joined)
    assert "-2 to 1" in runtime.refusal(*joined, "model.vision_feature_layer=2")


def test_published_configs_are_accepted(runtime):
    decoder = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    encoder = downloaded("google/vit-base-patch16-224", weights=False)
    runtime(*PLAN, *VLM, f"model.from={decoder}", f"model.encoder_from={encoder}")


def test_metas_params_give_the_mlps_width_and_the_rotary_scaling(runtime):
    rope = {"rope_type": "llama3", "factor": 8.0, "rope_theta": 1e6, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    model = vlm_reference.random_decoder(
        "llama",
        intermediate_size=88,  # 24 * 8 / 3 * 1.3 is 83
        num_key_value_heads=4,
        rms_norm_eps=1e-5,
        rope_parameters=rope,
        max_position_embeddings=131072,
    )
    model.save_pretrained(folder := runtime.folder / "model")
    (folder / "config.json").unlink()
    params = {"dim": 24, "n_layers": 2, "n_heads": 4, "vocab_size": 50, "rope_theta": 1e6}
    params |= {"multiple_of": 8, "ffn_dim_multiplier": 1.3, "use_scaled_rope": True}
    write_json(folder / "params.json", params)
    expected = loss_of(runtime, model)
    run, _ = runtime.train(*VLM, "train.steps=0")
    again = vlm_reference.loaded(type(model), runtime.export(run))
    assert again.config.rope_parameters == rope
    assert loss_of(runtime, again) == expected


def test_the_outer_original_length_outranks_the_inner_one(runtime):
    rope = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}
    rope["original_max_position_embeddings"] = 512
    model = vlm_reference.random_decoder("llama", head_dim=16, rope_parameters=rope)
    model.save_pretrained(folder := runtime.folder / "model")
    change(folder / "config.json", original_max_position_embeddings=20)
    expected = loss_of(runtime, type(model).from_pretrained(folder))
    assert loss_of(runtime, model).expected != expected
    assert runtime.evaluate(*VLM) == expected


def test_tying_never_loses_a_head(runtime):
    tied = vlm_reference.random_decoder("llama", tie_word_embeddings=True)
    tied.save_pretrained(runtime.folder / "model")
    expected = loss_of(runtime, tied)
    weights = {n: t.clone() for n, t in tied.state_dict().items() if "embed_tokens" not in n}
    save_file(weights, runtime.folder / "model/model.safetensors")
    assert runtime.evaluate(*VLM) == expected
    vlm_reference.random_decoder("llama").save_pretrained(runtime.folder / "model")
    change(runtime.folder / "model/config.json", tie_word_embeddings=True)
    assert "not the embedding" in runtime.refusal("eval", "exp.toml", *VLM, "model.strict=false")


def test_transformers_does_not_mistake_a_custom_encoder_for_its_own(runtime):
    vlm_reference.pixtral().save_pretrained(runtime.folder / "model")
    custom = [*VLM, "data.plugin=synthetic"]
    run, _ = runtime.train(*custom, "model.vision_layer_norm_eps=0.1", "train.steps=0")
    exported = runtime.export(run)
    with pytest.raises(KeyError, match="custom_pixtral"):
        transformers.AutoConfig.from_pretrained(exported)
    runtime(*PLAN, *VLM, f"model.from={exported}")


@pytest.mark.parametrize(
    "images",
    [
        transformers.CLIPImageProcessorPil(size={"height": 15, "width": 15}, crop_size=12),
        transformers.CLIPImageProcessorPil(size=12, crop_size=12, do_pad=True),
        transformers.ViTImageProcessorPil(size=12, image_mean=0.3, image_std=0.4),
    ],
    ids=["stretched-then-cut", "padded-in-a-batch", "of-another-encoder"],
)
def test_the_image_processors_class_and_sizes_are_obeyed(runtime, images):
    _, processor = save_llava(runtime, "clip")
    processor.image_processor = images
    processor.save_pretrained(runtime.folder / "model")
    record = {"images": ["0.png"], "messages": [{"role": "user", "content": "<image>"}]}
    record["messages"].append({"role": "assistant", "content": "A"})
    write_json(runtime.folder / "talks.json", [record])
    (sample,) = runtime.prepare(*VLM, "data.plugin=conversations", "data.path=talks.json")
    expected = images(Image.open(runtime.folder / "0.png"), return_tensors="pt").pixel_values
    torch.testing.assert_close(sample["pixel_values"], expected)


def test_esm2_reads_absent_keys_as_transformers_does(runtime):
    model = esm2_reference.random_model(token_dropout=False, layer_norm_eps=1e-12)
    model.save_pretrained(runtime.folder / "model")
    samples = esm2_reference.write_samples(runtime.folder)
    change(config := runtime.folder / "model/config.json", "token_dropout", "layer_norm_eps")
    expected = esm2_reference.loss_of(model, samples).item()
    assert runtime.evaluate("model.from=model") == pytest.approx(expected, rel=1e-5)

    other = esm2_reference.random_model(token_dropout=False, layer_norm_eps=1e-12, rope_theta=3.0)
    other.load_state_dict(dict(model.named_parameters()), strict=False)
    assert runtime.evaluate("model.from=model", "model.rope_theta=3") == pytest.approx(
        esm2_reference.loss_of(other, samples).item(), rel=1e-5
    )
    change(config, head_dim=4)
    assert "head_dim" in runtime.refusal(*PLAN, "model.from=model")
    change(config, "position_embedding_type")
    assert "lacks position_embedding_type" in runtime.refusal(*PLAN, "model.from=model")


def test_esm2_keeps_its_contact_head(runtime):
    esm2_reference.random_model().save_pretrained(source := runtime.folder / "model")
    esm2_reference.write_samples(runtime.folder)
    write_json(source / "added_tokens.json", {"<tag>": 33})
    weights = {n: t.clone() for n, t in load_file(source / "model.safetensors").items()}
    head = {name: tensor for name, tensor in weights.items() if "contact_head" in name}

    def assert_kept(run):
        exported = runtime.export(run)
        got = load_file(exported / "model.safetensors")
        torch.testing.assert_close({name: got[name] for name in head}, head, rtol=0, atol=0)
        assert json.loads((exported / "added_tokens.json").read_text()) == {"<tag>": 33}

    # Release 0.1 saved no contact head, and neither does a run whose source has none.
    save_file({n: t for n, t in weights.items() if n not in head}, source / "model.safetensors")
    run, _ = runtime.train("model.from=model", "train.steps=1")
    save_file(weights, source / "model.safetensors")
    resume = ["run", run / "config.toml", "checkpoint.allow_changes=[model.from]"]
    runtime(*resume, "train.steps=2", "--strategy=fsdp", "--nproc=2")
    assert_kept(run)
    shutil.rmtree(source)
    assert_kept(runtime.train(f"model.from={run}/checkpoints/step-2", "train.steps=1")[0])


def test_gpt_c2i_guesses_neither_heads_nor_resolution(runtime):
    shapes = {"cls_embedding.embedding_table.weight": (1001, 768)}
    shapes |= {f"layers.{i}.ffn_norm.weight": (768,) for i in range(12)}
    save_file({n: torch.zeros(s) for n, s in shapes.items()}, runtime.folder / "c2i.safetensors")
    gpt = ["eval", "exp.toml", "model.plugin=gpt_c2i", "model.from=c2i.safetensors"]
    assert "model.preset=GPT-B" in runtime.refusal(*gpt, "model.image_size=256")
    assert "model.image_size: missing" in runtime.refusal(*gpt, "model.preset=GPT-B")
    write_json(runtime.folder / "config.json", {"model_type": "c2i", "qk_norm": True})
    assert "qk_norm" in runtime.refusal(*gpt)


def test_flux_refuses_what_it_does_not_implement(runtime):
    flux_reference.random_pipeline().save_pretrained(runtime.folder / "pipeline")
    for file, key, value in [
        ("transformer/config.json", "mlp_ratio", 3),
        ("vae/config.json", "latents_mean", [1.0]),
        ("text_encoder/config.json", "is_causal", False),
        ("text_encoder_2/config.json", "dense_act_fn", "relu"),
        ("scheduler/scheduler_config.json", "_class_name", "FlowMatchHeunDiscreteScheduler"),
    ]:
        before = (path := runtime.folder / "pipeline" / file).read_text()
        change(path, **{key: value})
        message = runtime.refusal(*PLAN, "model.plugin=flux_controlnet", "model.from=pipeline")
        assert file in message and key in message
        path.write_text(before)


def test_a_flux_base_samples_with_its_own_scheduler_or_asks_for_one(runtime):
    flux = ["model.plugin=flux_controlnet", "model.train_base=true", "model.fixed_prompt=true"]
    base = type(flux_reference.random_base())(
        in_channels=12,
        num_layers=1,
        num_single_layers=0,
        attention_head_dim=8,
        num_attention_heads=1,
        axes_dims_rope=[2, 2, 4],
    )
    base.save_pretrained(runtime.folder / "pipeline/transformer")
    flux.append("model.from=pipeline/transformer")
    sample = ["sample", "exp.toml", "--out=drawn", "sample.height=4", "sample.width=4", *flux]

    def drawn(*settings):
        runtime(*sample, "sample.steps=3", *settings)
        return (runtime.folder / "drawn/sample-000000.png").read_bytes()

    assert "model.use_dynamic_shifting" in runtime.refusal(*sample)
    assert "no effect" in runtime.refusal(*sample, "model.shift=5")
    expected = drawn("model.use_dynamic_shifting=false", "model.shift=5")
    FlowMatchEulerDiscreteScheduler(shift=5).save_pretrained(runtime.folder / "pipeline/scheduler")
    assert drawn() == expected
    run, _ = runtime.train(*flux, "data.plugin=synthetic", "train.steps=0")
    assert drawn(f"model.from={runtime.export(run)}") == expected

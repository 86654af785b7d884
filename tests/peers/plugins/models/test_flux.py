"""Flux's training and its files of weights, against diffusers."""

import copy

import flux_reference as reference
import numpy
import pytest
import torch
from comparing import assert_metrics_match, assert_updates_match
from diffusers import FlowMatchEulerDiscreteScheduler, FluxControlNetModel, FluxTransformer2DModel
from diffusers.loaders.single_file_utils import convert_flux_transformer_checkpoint_to_diffusers
from diffusers.training_utils import compute_density_for_timestep_sampling
from safetensors.torch import load_file, save_file

FLUX = ["model.plugin=flux_controlnet", "model.from=base"]
SGD = [
    "optimizer.name=sgd",
    "optimizer.lr=0.05",
    "optimizer.clip_norm=0",
    "optimizer.weight_decay=0",
]
STEPS = ["train.steps=3", "train.batch_samples=3"]


def assert_trains_alike(runtime, base, controlnet, *settings):
    samples = reference.write_samples(runtime.folder)
    run, metrics = runtime.train(*FLUX, *SGD, *STEPS, *settings)
    trained = base if controlnet is None else controlnet
    before = copy.deepcopy(trained.state_dict())
    expected = reference.train(base, controlnet, samples, steps=3, batch=3, lr=0.05)
    assert_metrics_match(metrics, expected)

    loaded, report = type(trained).from_pretrained(runtime.export(run), output_loading_info=True)
    assert not any(report.values())
    assert_updates_match(
        {name: value - before[name] for name, value in loaded.state_dict().items()},
        {name: value - before[name] for name, value in trained.state_dict().items()},
    )


@pytest.mark.parametrize(
    ("doubles", "singles", "base_guidance", "own_guidance"),
    [(2, 2, True, True), (2, 0, False, False), (0, 1, True, False), (4, 3, False, True)],
)
def test_training_a_saved_controlnet(runtime, doubles, singles, base_guidance, own_guidance):
    base = reference.random_base(guidance=base_guidance)
    base.save_pretrained(runtime.folder / "base", max_shard_size="200KB")
    controlnet = reference.random_controlnet(doubles, singles, own_guidance)
    controlnet.save_pretrained(runtime.folder / "net")
    assert_trains_alike(runtime, base, controlnet, "model.controlnet_from=net")


def test_a_new_controlnet_is_the_copy_that_diffusers_makes(runtime):
    base = reference.random_base()
    base.save_pretrained(runtime.folder / "base")
    controlnet = FluxControlNetModel.from_transformer(base, 2, 1, 16, 2)
    blocks = ["model.controlnet_num_layers=2", "model.controlnet_num_single_layers=1"]
    assert_trains_alike(runtime, base, controlnet, *blocks)


def test_training_the_base(runtime):
    base = reference.random_base()
    base.save_pretrained(runtime.folder / "base")
    assert_trains_alike(runtime, base, None, "model.train_base=true")


def renamed(weights, outside, double, single, fuse):
    """`fuse` joins tensors into one; where a name has several, it is given them in order."""
    result = {}
    for prefix, stored, table in [
        ("", "", outside),
        *[(f"transformer_blocks.{i}.", f"double_blocks.{i}.", double) for i in range(3)],
        *[(f"single_transformer_blocks.{i}.", f"single_blocks.{i}.", single) for i in range(3)],
    ]:
        for new, olds in table.items():
            for kind in ("weight", "bias"):
                parts = [weights.get(f"{prefix}{old}.{kind}") for old in olds.split()]
                if parts[0] is not None:
                    result[f"{stored}{new}.{kind}"] = fuse(parts) if len(parts) > 1 else parts[0]
    return result


def embedders(time, guidance, vector):
    return {
        f"{new}.{side}_layer": f"time_text_embed.{old}_embedder.linear_{number}"
        for new, old in [(time, "timestep"), (guidance, "guidance"), (vector, "text")]
        for side, number in [("in", 1), ("out", 2)]
    }


QKV, ADDED_QKV = "attn.to_q attn.to_k attn.to_v", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"


def with_original_names(weights):
    outside = embedders("time_in", "guidance_in", "vector_in") | {
        "img_in": "x_embedder",
        "txt_in": "context_embedder",
        "final_layer.adaLN_modulation.1": "norm_out.linear",
        "final_layer.linear": "proj_out",
    }
    double = {}
    for side, context, added, qkv, out in [
        ("img", "", "", QKV, "to_out.0"),
        ("txt", "_context", "added_", ADDED_QKV, "to_add_out"),
    ]:
        double |= {
            f"{side}_mod.lin": f"norm1{context}.linear",
            f"{side}_attn.qkv": qkv,
            f"{side}_attn.norm.query_norm": f"attn.norm_{added}q",
            f"{side}_attn.norm.key_norm": f"attn.norm_{added}k",
            f"{side}_attn.proj": f"attn.{out}",
            f"{side}_mlp.0": f"ff{context}.net.0.proj",
            f"{side}_mlp.2": f"ff{context}.net.2",
        }
    single = {
        "modulation.lin": "norm.linear",
        "linear1": QKV + " proj_mlp",
        "linear2": "proj_out",
        "norm.query_norm": "attn.norm_q",
        "norm.key_norm": "attn.norm_k",
    }
    return {
        name.replace("_norm.weight", "_norm.scale"): (
            torch.cat(value.chunk(2)[::-1]) if name.startswith("final_layer.adaLN") else value
        )
        for name, value in renamed(weights, outside, double, single, torch.cat).items()
    }


def with_nemo_names(weights):
    outside = embedders(
        "timestep_embedding.time_embedder", "guidance_embedding", "vector_embedding"
    )
    outside |= {
        "img_embed": "x_embedder",
        "txt_embed": "context_embedder",
        "norm_out.adaLN_modulation.1": "norm_out.linear",
        "proj_out": "proj_out",
        "controlnet_x_embedder": "controlnet_x_embedder",
        **{f"controlnet_double_blocks.{i}": f"controlnet_blocks.{i}" for i in range(3)},
        **{f"controlnet_single_blocks.{i}": f"controlnet_single_blocks.{i}" for i in range(3)},
    }
    attention = {
        "self_attention.linear_qkv": QKV,
        "self_attention.q_layernorm": "attn.norm_q",
        "self_attention.k_layernorm": "attn.norm_k",
    }
    double = attention | {
        "adaln.adaLN_modulation.1": "norm1.linear",
        "adaln_context.adaLN_modulation.1": "norm1_context.linear",
        "self_attention.added_linear_qkv": ADDED_QKV,
        "self_attention.added_q_layernorm": "attn.norm_added_q",
        "self_attention.added_k_layernorm": "attn.norm_added_k",
        "self_attention.linear_proj": "attn.to_out.0",
        "self_attention.added_linear_proj": "attn.to_add_out",
        "mlp.linear_fc1": "ff.net.0.proj",
        "mlp.linear_fc2": "ff.net.2",
        "context_mlp.linear_fc1": "ff_context.net.0.proj",
        "context_mlp.linear_fc2": "ff_context.net.2",
    }
    single = attention | {
        "adaln.adaLN_modulation.1": "norm.linear",
        "mlp.linear_fc1": "proj_mlp",
        "mlp.linear_fc2": "proj_out",
        "self_attention.linear_proj": "proj_out",
    }

    def by_head(parts):
        return torch.stack([part.unflatten(0, (2, 16)) for part in parts], 1).flatten(0, 2)

    def cut(name, value):
        if name.startswith("single_blocks") and name.endswith("linear_proj.weight"):
            return value[:, :32]
        return value[:, 32:] if name.startswith("single") and name.endswith("fc2.weight") else value

    tensors = renamed(weights, outside, double, single, by_head)
    return {name: cut(name, value).contiguous().clone() for name, value in tensors.items()}


def test_the_original_names_here_are_those_that_diffusers_converts():
    """Its converter takes only the real width, so one block of each kind has that, on no device."""
    with torch.device("meta"):
        model = FluxTransformer2DModel(num_layers=1, num_single_layers=1, guidance_embeds=True)
    weights = model.state_dict()
    back = convert_flux_transformer_checkpoint_to_diffusers(with_original_names(weights))
    assert {n: t.shape for n, t in back.items()} == {n: t.shape for n, t in weights.items()}


@pytest.mark.parametrize("rename", [with_original_names, with_nemo_names])
def test_other_names_load_without_a_config(runtime, rename):
    base, controlnet = reference.random_base(), reference.random_controlnet(2, 1)
    save_file(rename(base.state_dict()), runtime.folder / "flux1-tiny.safetensors")
    save_file(with_nemo_names(controlnet.state_dict()), runtime.folder / "net.safetensors")
    expected = reference.loss_of(base, controlnet, reference.write_samples(runtime.folder))
    files = ["model.from=flux1-tiny.safetensors", "model.controlnet_from=net.safetensors"]
    got = runtime.evaluate(*FLUX, *files, "model.axes_dims_rope=[2,6,8]")
    assert got == pytest.approx(expected.item(), rel=1e-5)


def test_a_sharded_export_loads(runtime):
    reference.random_base().save_pretrained(runtime.folder / "base")
    reference.write_samples(runtime.folder)
    run, _ = runtime.train(*FLUX, *STEPS)
    whole = load_file(runtime.export(run) / "diffusion_pytorch_model.safetensors")
    sharded = FluxControlNetModel.from_pretrained(runtime.export(run, "--max-shard-size=200KB"))
    assert not (run / "exported/diffusion_pytorch_model.safetensors").exists()
    torch.testing.assert_close(sharded.state_dict(), whole, rtol=0, atol=0)


def diffusers_sigmas(scheme, shift, count):
    torch.manual_seed(0)
    u = compute_density_for_timestep_sampling(scheme, count, 0.5, 1.5, 1.29)
    return FlowMatchEulerDiscreteScheduler(shift=shift).sigmas[(u * 1000).long().clamp(max=999)]


@pytest.mark.parametrize(("scheme", "shift"), [("logit_normal", 1), ("mode", 1), ("uniform", 3)])
def test_noise_levels_are_sampled_as_in_diffusers(runtime, scheme, shift):
    """With one sample a step and no update, each loss tells that step's sigma."""
    base = reference.random_base(1, 0)
    with torch.no_grad():  # then the loss depends on sigma only through the noisy latents
        base.time_text_embed.timestep_embedder.linear_1.weight.zero_()
    base.save_pretrained(runtime.folder / "base")
    sample = reference.write_samples(runtime.folder)[0]
    tensors = {f"0.{key}": value for key, value in sample.items() if key != "sigma"}
    save_file(tensors, runtime.folder / "samples.safetensors")
    _, metrics = runtime.train(
        *[
            *FLUX,
            "model.train_base=true",
            "optimizer.lr=0",
            "train.batch_samples=1",
            "train.steps=1000",
            "run.threads=1",  # on a busy machine, two threads would wait for each other at each step
        ],
        *[f"model.weighting_scheme={scheme}", "model.logit_mean=0.5", "model.logit_std=1.5"],
        *["model.use_dynamic_shifting=false", f"model.shift={shift}"],
    )
    got = torch.tensor([line["loss"] for line in metrics])

    grid = torch.linspace(0, 1, 101)
    with torch.no_grad():
        losses = [reference.loss_of(base, None, [sample | {"sigma": s[None]}]).item() for s in grid]
    expected = torch.tensor(numpy.interp(diffusers_sigmas(scheme, shift, 20000), grid, losses))
    distance = (
        (got[:, None] < got).double().mean(0) - (expected[:, None] < got).double().mean(0)
    ).abs()
    assert distance.max() < 0.062  # Kolmogorov and Smirnov's bound at 0.1%

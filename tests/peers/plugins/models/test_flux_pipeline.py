"""Flux's encoders, tokenizers and sampler, against diffusers and transformers."""

import json
import re
import shutil

import flux_reference as reference
import numpy as np
import pytest
import torch
from comparing import perturbed
from diffusers import FlowMatchEulerDiscreteScheduler, FluxControlNetModel
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
from diffusers.pipelines.flux import pipeline_flux_controlnet
from inputs import downloaded, random_image, varied_texts
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoTokenizer, CLIPConfig, CLIPModel, T5EncoderModel

FLUX = ["model.plugin=flux_controlnet", "model.from=pipeline", "model.max_sequence_length=20"]
PAIRS = ["data.plugin=image_pairs", "data.path=pairs", "data.resolution=[16,24]"]
MEANS = "model.sample_latents=false"
CAPTIONS = ["a red circle", "", "It's the BLUE  circle on 12 pale! " * 30, "a\tcircle\n"]


@pytest.fixture(scope="module")
def saved_pipeline(tmp_path_factory):
    pipeline, folder = reference.random_pipeline(), tmp_path_factory.mktemp("pipeline")
    pipeline.save_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline, folder


@pytest.fixture
def pipeline(runtime, saved_pipeline):
    shutil.copytree(saved_pipeline[1], runtime.folder / "pipeline")
    return saved_pipeline[0]


def as_tensor(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1


def write_pairs(runtime, captions, distinct=None):
    folder = runtime.folder / "pairs"
    folder.mkdir()
    distinct = distinct or len(captions)
    for i in range(2 * distinct):
        random_image(i).save(folder / f"{i}.png")
    records = [
        {
            "image": f"{2 * (i % distinct)}.png",
            "conditioning_image": f"{2 * (i % distinct) + 1}.png",
            "text": text,
        }
        for i, text in enumerate(captions)
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def prepared(runtime, *settings):
    """Each field, with the samples along its first axis."""
    samples = runtime.prepare(*FLUX, *PAIRS, *settings)
    return {field: torch.stack([sample[field] for sample in samples]) for field in samples[0]}


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4 * expected.std().item())


@torch.no_grad()
def distribution_of(vae, seeds):
    posterior = vae.encode(torch.cat([as_tensor(random_image(seed)) for seed in seeds])).latent_dist
    scale = vae.config.scaling_factor
    return (posterior.mean - vae.config.shift_factor) * scale, posterior.std * scale


@torch.no_grad()
def test_prepared_data_is_what_the_encoders_give(runtime, pipeline):
    write_pairs(runtime, CAPTIONS)
    got = prepared(runtime, MEANS, "prepare.file_samples=3", "prepare.batch_samples=2", "--nproc=2")
    text, pooled, _ = pipeline.encode_prompt(CAPTIONS, None, max_sequence_length=20)
    assert_close(got["prompt_embeds"], text)
    assert_close(got["pooled_prompt_embeds"], pooled)
    assert_close(got["control_latents"], distribution_of(pipeline.vae, [1, 3, 5, 7])[0])
    assert_close(got["latents"], distribution_of(pipeline.vae, [0, 2, 4, 6])[0])


def test_latents_are_sampled_from_the_vaes_distribution(runtime, pipeline):
    write_pairs(runtime, ["a"] * 100, distinct=1)
    got = prepared(runtime)
    deviates = []
    for field, seed in [("latents", 0), ("control_latents", 1)]:
        mean, deviation = distribution_of(pipeline.vae, [seed])
        deviates.append(((got[field] - mean) / deviation).flatten())
        assert abs(deviates[-1].mean()) < 0.04
        assert abs(deviates[-1].std() - 1) < 0.03
    assert abs((deviates[0] * deviates[1]).mean()) < 0.04


def test_training_on_the_fly_is_training_on_prepared_data(runtime, pipeline):
    write_pairs(runtime, CAPTIONS)
    prepared(runtime, MEANS)
    common = [
        *FLUX,
        MEANS,
        "model.controlnet_from=pipeline/controlnet",
        "train.steps=3",
        "train.batch_samples=3",
    ]
    _, raw = runtime.train(*common, *PAIRS)
    for encoders in ("true", "false"):
        _, cached = runtime.train(*common, "data.path=prepared", f"model.encoders={encoders}")
        for key in ("loss", "grad_norm", "tokens"):
            assert [line[key] for line in cached] == pytest.approx(
                [line[key] for line in raw], rel=1e-4
            )


@pytest.mark.parametrize(
    "layout",
    [
        "2 ddp",
        "3 fsdp",
        "4 hsdp=2",
        "2 megatron_fsdp",
        "2 tp",
        "3 cp",
        "3 pp",
        "8 tp=2,cp=2,pp=2",
        "4 fsdp,tp=2",
    ],
)
def test_the_encoders_pass_verify(runtime, pipeline, layout):
    write_pairs(runtime, CAPTIONS)
    ranks, strategies = layout.split()
    runtime(
        *["verify", "exp.toml", *FLUX, *PAIRS, "model.controlnet_from=pipeline/controlnet"],
        *["train.batch_samples=2", f"--nproc={ranks}", f"--strategy={strategies}"],
    )


def test_the_encoders_are_not_taken_to_mix_rows(runtime, pipeline):
    write_pairs(runtime, CAPTIONS)
    runtime.train(*FLUX, *PAIRS, "train.steps=0", "--nproc=2", "--strategy=cp")


@pytest.mark.parametrize("dynamic", [True, False])
def test_the_pipeline_generates_the_same_image_from_the_export(
    runtime, pipeline, monkeypatch, dynamic
):
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=dynamic)
    scheduler.save_pretrained(runtime.folder / "pipeline/scheduler")
    write_pairs(runtime, CAPTIONS)
    prepared(runtime)
    run, _ = runtime.train(
        *[
            *FLUX,
            "model.encoders=false",
            "data.path=prepared",
            "train.steps=3",
            "optimizer.lr=0.02",
        ]
    )
    noise = torch.randn(reference.CHANNELS, 8, 6, generator=torch.Generator().manual_seed(0))
    save_file({"noise": noise}, runtime.folder / "noise.safetensors")
    random_image(9, 30, 35).save(runtime.folder / "control.png")
    runtime(
        *["sample", run / "config.toml", "--out=drawn", MEANS, "model.from=pipeline"],
        *["sample.control=control.png", "sample.prompt=a blue circle", "sample.steps=5"],
        *[
            "sample.noise=noise.safetensors",
            "sample.guidance_scale=2",
            "sample.conditioning_scale=0.7",
        ],
    )
    got = np.array(Image.open(runtime.folder / "drawn/sample-000000.png")).astype(int)

    monkeypatch.setattr(
        pipeline_flux_controlnet,
        "retrieve_latents",
        lambda output, generator: output.latent_dist.mean,
    )
    monkeypatch.setattr(pipeline, "scheduler", scheduler)
    monkeypatch.setattr(
        pipeline, "controlnet", FluxControlNetModel.from_pretrained(runtime.export(run))
    )

    def drawn(scale):
        result = pipeline(
            "a blue circle",
            control_image=random_image(9, 30, 35),
            controlnet_conditioning_scale=scale,
            height=32,
            width=24,
            num_inference_steps=5,
            guidance_scale=2,
            latents=reference.packed(noise),
            max_sequence_length=20,
        )
        return np.array(result.images[0])

    assert (got[:, :24] == random_image(9, 30, 35).resize((24, 32), Image.Resampling.LANCZOS)).all()
    difference = np.abs(got[:, 24:] - drawn(0.7))
    assert difference.max() <= 1
    assert difference.mean() < 0.01
    assert np.abs(got[:, 24:] - drawn(0.0)).mean() > 2


def with_original_names(weights, levels):
    def renamed(name):
        name = re.sub(r"up_blocks.(\d)", lambda m: f"up.{levels - 1 - int(m[1])}", name)
        for old, new in [
            ("down_blocks", "down"),
            ("mid_block.resnets.0", "mid.block_1"),
            ("mid_block.resnets.1", "mid.block_2"),
            ("mid_block.attentions.0", "mid.attn_1"),
            ("resnets", "block"),
            ("samplers.0", "sample"),
            ("conv_shortcut", "nin_shortcut"),
            ("conv_norm_out", "norm_out"),
            ("group_norm", "norm"),
            ("to_out.0", "proj_out"),
            (".to_", "."),
        ]:
            name = name.replace(old, new)
        return name

    return {renamed(n): t[..., None, None] if t.ndim == 2 else t for n, t in weights.items()}


def test_the_original_vae_file_gives_the_same_image_as_the_folder(runtime, pipeline):
    vae = reference.random_vae(
        block_out_channels=[32, 64, 64], norm_num_groups=32, layers_per_block=1
    )
    vae.save_pretrained(runtime.folder / "vae")
    original = with_original_names(vae.state_dict(), 3)
    torch.testing.assert_close(
        convert_ldm_vae_checkpoint(original, vae.config), dict(vae.state_dict())
    )
    save_file(original, runtime.folder / "ae.safetensors")
    random_image(0).save(runtime.folder / "control.png")
    drawn = []
    for source in ("vae", "ae.safetensors"):
        runtime(
            *[
                "sample",
                "exp.toml",
                "--out=drawn",
                *FLUX,
                f"model.vae_from={source}",
                "sample.steps=2",
            ],
            *[
                "model.controlnet_from=pipeline/controlnet",
                "sample.control=control.png",
                "sample.prompt=a",
            ],
        )
        drawn.append((runtime.folder / "drawn/sample-000000.png").read_bytes())
    assert drawn[0] == drawn[1]


@torch.no_grad()
@pytest.mark.parametrize("files", ["tokenizer.json", "vocab.json"])
def test_a_whole_clip_and_its_tokenizer(runtime, pipeline, files):
    """The pooled vector follows from every id up to the end token."""
    texts = varied_texts(400)
    tokenizer = reference.trained_clip_tokenizer(texts[:200], 400)
    text = reference.random_clip(
        tokenizer, eos_token_id=2 if files == "vocab.json" else len(tokenizer) - 1
    )
    vision = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "image_size": 32}
    clip = perturbed(CLIPModel(CLIPConfig(text_config=text.config.to_dict(), vision_config=vision)))
    folder = runtime.folder / "clip"
    clip.save_pretrained(folder)
    if files == "vocab.json":
        tokenizer.backend_tokenizer.model.save(str(folder))
    else:
        tokenizer.save_pretrained(folder)
    write_pairs(runtime, texts, distinct=1)
    got = prepared(
        runtime, "model.clip_from=clip", "model.clip_tokenizer=clip", "data.resolution=8"
    )
    ids = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
    assert_close(got["pooled_prompt_embeds"], clip.text_model(ids).pooler_output)


def base_for(runtime, **widths):
    """Preparing loads none of its weights."""
    path = runtime.folder / "pipeline/transformer/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | widths))


@torch.no_grad()
@pytest.mark.parametrize(
    ("file", "count", "length"),
    [("spiece.model", 200, 32), ("tokenizer.json", 200, 32), ("spiece.model", 2, 512)],
)
def test_the_published_flan_t5(runtime, pipeline, file, count, length):
    folder = downloaded("google/flan-t5-small")
    (runtime.folder / "words").mkdir()
    shutil.copy(folder / file, runtime.folder / "words")
    base_for(runtime, joint_attention_dim=512)
    texts = [text * (length // 32) for text in varied_texts(count)]
    write_pairs(runtime, texts, distinct=1)
    got = prepared(
        runtime,
        f"model.t5_from={folder}",
        "model.t5_tokenizer=words",
        f"model.max_sequence_length={length}",
        "data.resolution=8",
    )
    ids = AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    ).input_ids
    # Its large activations show fp32's rounding, so the baseline is transformers' own error.
    model = T5EncoderModel.from_pretrained(folder)
    rounded, exact = model(ids)[0], model.double()(ids)[0]
    ours, theirs = ((values - exact).norm(dim=(1, 2)) for values in (got["prompt_embeds"], rounded))
    assert ours.max() < 2 * theirs.max()


@torch.no_grad()
def test_the_published_clip(runtime, pipeline):
    folder = downloaded("openai/clip-vit-base-patch32")
    base_for(runtime, pooled_projection_dim=512)
    texts = varied_texts(100)
    write_pairs(runtime, texts, distinct=1)
    got = prepared(runtime, f"model.clip_from={folder}", f"model.clip_tokenizer={folder}")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
    assert_close(
        got["pooled_prompt_embeds"], CLIPModel.from_pretrained(folder).text_model(ids).pooler_output
    )


def test_what_would_change_a_result_unseen_is_reported(runtime, pipeline):
    write_pairs(runtime, CAPTIONS)
    run, _ = runtime.train(*FLUX, *PAIRS, "train.steps=1")
    assert "holds the frozen vae" in runtime.refusal("export", run, "pipeline/vae")

    def change(file, **values):
        path = runtime.folder / "pipeline" / file
        path.write_text(json.dumps(json.loads(path.read_text()) | values))

    change("tokenizer_2/tokenizer_config.json", model_max_length=300)
    assert "a tokenizer or another" in runtime.refusal("run", run / "config.toml")
    change("vae/config.json", scaling_factor=1e39)
    evaluate = ["eval", run / "config.toml", "validation.path=pairs"]
    assert "config.json of the frozen vae" in runtime.refusal(*evaluate)
    prepared = runtime.attempt("prepare", run / "config.toml", "--out=p")
    assert "of sample 0 are not finite" in prepared.stderr
    change("scheduler/scheduler_config.json", use_karras_sigmas=True)
    assert "use_karras_sigmas" in runtime.refusal("eval", run / "config.toml")

"""A LoRA of Flux from a folder of captioned images, against Pillow and diffusers."""

import flux_reference as reference
import numpy as np
import pytest
import tomllib
import torch
from comparing import assert_metrics_match, perturbed
from conftest import ROOT
from diffusers import FluxPipeline, FluxTransformer2DModel
from inputs import downloaded, random_image
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import save_file
from test_flux_pipeline import (  # noqa: F401
    FLUX,
    MEANS,
    as_tensor,
    assert_close,
    pipeline,
    saved_pipeline,
)
from transformers import AutoTokenizer, T5EncoderModel

CONFIG = ROOT / "configs/flux/lora.toml"
FOLDER = [
    *FLUX,
    "model.train_base=true",
    "data.plugin=image_pairs",
    "data.path=images",
    "data.resolution=24",
]
# Each image's name and size, and the nearest bucket of at most 24 x 24 pixels, in steps of 8.
IMAGES = {"a.png": (30, 30), "b.PNG": (61, 30), "c.1.png": (20, 45), "d.png": (300, 20)}
BUCKETS = [(24, 24), (32, 16), (16, 32), (32, 16)]
CAPTIONS = ["a red circle", "the blue circle", "12 pale", "it's a circle"]

pytestmark = pytest.mark.usefixtures("pipeline")


def write_folder(runtime):
    folder = runtime.folder / "images"
    folder.mkdir()
    for seed, ((name, size), caption) in enumerate(zip(IMAGES.items(), CAPTIONS, strict=True)):
        random_image(seed, *size).save(folder / name)
        (folder / name).with_suffix(".TXT" if seed == 1 else ".txt").write_text(
            f"\ufeff{caption}\r\n"
        )
    return folder


def fitted(image, width, height):
    size = (
        max(width, height * image.width // image.height),
        max(height, width * image.height // image.width),
    )
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    return image.resize(size, Image.Resampling.LANCZOS).crop(
        (left, top, left + width, top + height)
    )


@torch.no_grad()
def test_images_keep_their_shapes_and_get_their_captions(runtime, pipeline):  # noqa: F811
    folder = write_folder(runtime)
    samples = runtime.prepare(*FOLDER, MEANS, "data.aspect_buckets=true")
    texts = pipeline.encode_prompt(CAPTIONS, None, max_sequence_length=20)[0]
    vae = pipeline.vae
    for sample, name, bucket, text in zip(samples, IMAGES, BUCKETS, texts, strict=True):
        mean = vae.encode(as_tensor(fitted(Image.open(folder / name), *bucket))).latent_dist.mean[0]
        assert_close(
            sample["latents"], (mean - vae.config.shift_factor) * vae.config.scaling_factor
        )
        assert_close(sample["prompt_embeds"], text)

    started = runtime.attempt("run", "exp.toml", *FOLDER, "train.steps=0")
    assert started.returncode == 0 and "not those such as" not in started.stderr

    (folder / "a.txt").unlink()
    assert "a.png has no caption" in runtime.refusal("run", "exp.toml", *FOLDER, "train.steps=1")
    again = runtime.prepare(*FOLDER, f"data.default_caption={CAPTIONS[0]}")
    assert torch.equal(again[0]["prompt_embeds"], samples[0]["prompt_embeds"])
    (folder / "e.heic").write_bytes(b"")
    assert "e.heic may hold samples" in runtime.refusal("run", "exp.toml", *FOLDER, "train.steps=1")


def test_flips_and_caption_dropout_apply_only_to_training(runtime):
    def losses(path, *settings):
        _, metrics = runtime.train(
            *[*FOLDER, f"data.path={path}", "train.steps=24", "train.batch_samples=1"],
            *[
                "optimizer.lr=0",
                "train.allow_random_frozen=true",
                "validation.path=plain/",
                *settings,
            ],
        )
        return [line["loss"] for line in metrics[:-1]], metrics[-1]["val_loss"]

    image = random_image(0, 24, 24)
    mirrored = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    for name, pixels, caption in [
        ("plain", image, "a circle"),
        ("flipped", mirrored, "a circle"),
        ("mute", image, ""),
    ]:
        (runtime.folder / name).mkdir()
        pixels.save(runtime.folder / name / "a.png")
        (runtime.folder / name / "a.txt").write_text(caption)
    plain, validated = losses("plain")
    for other, setting in [
        ("flipped", "data.random_flip=true"),
        ("mute", "data.caption_dropout=0.5"),
    ]:
        (changed, _), (mixed, own_validated) = losses(other), losses("plain", setting)
        assert all(loss in pair for loss, *pair in zip(mixed, plain, changed, strict=True))
        assert 4 < sum(a == b for a, b in zip(mixed, plain, strict=True)) < 20
        assert own_validated == validated
        assert "prepare" in runtime.refusal(
            "prepare", "exp.toml", "--out=p", *FOLDER, "data.path=plain", setting
        )


def test_a_batch_of_mixed_shapes_passes_verify(runtime):
    write_folder(runtime)
    runtime(
        *["verify", "exp.toml", *FOLDER, "data.aspect_buckets=true", "data.random_flip=true"],
        *["data.caption_dropout=0.3", "lora.targets=all-linear", "train.batch_samples=3"],
        *["--nproc=4", "--strategy=fsdp,cp=2"],
    )


def test_diffusers_draws_the_same_image_with_the_shipped_configs_lora(runtime, pipeline):  # noqa: F811
    """T5 has published weights, and CLIP is the pipeline's own, with random ones."""
    t5 = downloaded("google/flan-t5-small")
    sizes = reference.SIZES | {"joint_attention_dim": 512}
    torch.manual_seed(0)
    base = perturbed(
        FluxTransformer2DModel(num_layers=1, num_single_layers=1, guidance_embeds=True, **sizes)
    )
    base.save_pretrained(runtime.folder / "pipeline/transformer")
    write_folder(runtime)
    noise = torch.randn(reference.CHANNELS, 4, 6)
    save_file({"noise": noise}, runtime.folder / "noise.safetensors")
    runtime(
        *[
            "run",
            CONFIG,
            "run.dir=run",
            "run.device=cpu",
            "model.from=pipeline",
            "data.path=images",
        ],
        *[f"model.t5_{key}={t5}" for key in ("from", "tokenizer")],
        *[
            "model.max_sequence_length=20",
            "data.resolution=24",
            "train.steps=3",
            "optimizer.lr=0.03",
        ],
        *["sample.prompt=a blue circle", "sample.height=16", "sample.width=24", "sample.steps=4"],
        "sample.noise=noise.safetensors",
    )
    runtime("sample", "run/config.toml", "--out=drawn")

    def ours(folder):
        return np.array(Image.open(runtime.folder / folder / "sample-000000.png")).astype(int)

    encoders = [pipeline.text_encoder, pipeline.tokenizer]
    encoders += [T5EncoderModel.from_pretrained(t5), AutoTokenizer.from_pretrained(t5)]
    flux = FluxPipeline(pipeline.scheduler, pipeline.vae, *encoders, base)
    flux.set_progress_bar_config(disable=True)

    def drawn():
        size = {"height": 16, "width": 24, "max_sequence_length": 20}
        return np.array(
            flux(
                "a blue circle", num_inference_steps=4, latents=reference.packed(noise), **size
            ).images[0]
        )

    assert np.abs(ours("run/samples/step-0") - drawn()).max() <= 1
    flux.load_lora_weights(runtime.folder / "run/export")
    difference = np.abs(ours("drawn") - drawn())
    assert difference.max() <= 1 and difference.mean() < 0.01
    assert np.abs(ours("drawn") - ours("run/samples/step-0")).mean() > 2
    assert (ours("drawn") == ours("run/samples/step-3")).all()


@pytest.mark.parametrize("has_metadata", [True, False])
def test_diffusers_adapter_continues_on_its_base(runtime, has_metadata):
    base = reference.random_base(1, 1).requires_grad_(False)
    base.save_pretrained(runtime.folder / "base")
    samples = reference.write_samples(runtime.folder)
    targets = tomllib.loads(CONFIG.read_text())["lora"]["targets"]
    base.add_adapter(
        LoraConfig(
            r=2,
            lora_alpha=6 if has_metadata else 2,
            target_modules=targets,
            init_lora_weights=False,
        )
    )
    config = base.peft_config["default"].to_dict() | {"init_lora_weights": "gaussian"}
    FluxPipeline.save_lora_weights(
        runtime.folder / "adapter",
        get_peft_model_state_dict(base),
        transformer_lora_adapter_metadata=config if has_metadata else None,
    )
    _, metrics = runtime.train(
        *["model.plugin=flux_controlnet", "model.from=base", "model.train_base=true"],
        *["model.adapter_from=adapter", "optimizer.name=sgd", "optimizer.lr=0.1"],
        *["train.steps=3", "train.batch_samples=3"],
    )
    assert_metrics_match(metrics, reference.train(base, None, samples, 3, 3, 0.1))

"""Writes tiny random models in their published formats, and data for them, into the current folder."""

import json
import shutil
import string
from pathlib import Path

import torch
from runs import ROOT
from safetensors.torch import save_file

CAPTIONS = ["a red circle", "it is the blue circle on pale green", "", "a circle"]


def write_latents() -> None:
    """In bf16 Flux rounds 1000 times a noise level, and these levels are exact."""
    tensors = {}
    for i in range(32):
        side = 4 + 2 * (i % 5)
        tensors[f"{i:02}.latents"] = torch.randn(16, side, 8)
        tensors[f"{i:02}.control_latents"] = torch.randn(16, side, 8)
        tensors[f"{i:02}.prompt_embeds"] = torch.randn(3 + i % 7, 32)
        tensors[f"{i:02}.pooled_prompt_embeds"] = torch.randn(16)
        tensors[f"{i:02}.sigma"] = torch.tensor([0.5 ** (1 + i % 3)])
    save_file(tensors, "latents.safetensors")


def write_images() -> None:
    """Writes images as pairs with captions, and as a folder of classes."""
    images = sorted((ROOT / "data/circles/controls").iterdir())
    shutil.copytree(images[0].parent, "pairs")
    with open("pairs/train.jsonl", "w") as records:
        for i, (image, control) in enumerate(zip(images, reversed(images), strict=True)):
            caption = CAPTIONS[i % len(CAPTIONS)]
            record = {"image": image.name, "conditioning_image": control.name, "text": caption}
            print(json.dumps(record), file=records)
    shutil.copytree(images[0].parent, "classes/circle")


def write_vae(width: int = 32, latent_channels: int = 16) -> None:
    """Writes a VAE of two one-block levels, with the tensor names of Flux's ae.safetensors."""
    tensors = {}

    def convolution(name: str, inputs: int = width, outputs: int = width, side: int = 3) -> None:
        tensors[f"{name}.weight"] = torch.randn(outputs, inputs, side, side) / side / inputs**0.5
        tensors[f"{name}.bias"] = torch.randn(outputs) / 10

    def norm(name: str) -> None:
        tensors[f"{name}.weight"] = 1 + torch.randn(width) / 10
        tensors[f"{name}.bias"] = torch.randn(width) / 10

    halves = [
        ("encoder", "down", 1, 3, 2 * latent_channels),
        ("decoder", "up", 2, latent_channels, 3),
    ]
    for half, way, count, inputs, outputs in halves:
        blocks = [f"{way}.{level}.block.{i}" for level in range(2) for i in range(count)]
        for block in [*blocks, "mid.block_1", "mid.block_2"]:
            for number in (1, 2):
                norm(f"{half}.{block}.norm{number}")
                convolution(f"{half}.{block}.conv{number}")
        norm(f"{half}.mid.attn_1.norm")
        for part in ("q", "k", "v", "proj_out"):
            convolution(f"{half}.mid.attn_1.{part}", side=1)
        convolution(f"{half}.conv_in", inputs=inputs)
        norm(f"{half}.norm_out")
        convolution(f"{half}.conv_out", outputs=outputs)
    convolution("encoder.down.0.downsample.conv")
    convolution("decoder.up.1.upsample.conv")
    save_file(tensors, "ae.safetensors")


def write_transformers_models() -> None:
    import transformers as hf

    hf.logging.disable_progress_bar()
    sizes = {"intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    esm2 = hf.EsmConfig(
        **sizes,
        hidden_size=48,
        vocab_size=33,
        position_embedding_type="rotary",
        mask_token_id=32,
        pad_token_id=1,
        attention_probs_dropout_prob=0.0,
    )
    hf.EsmForMaskedLM(esm2).save_pretrained("esm2")

    # These are traced. They have softcaps, attention dropout, and convolutions over tokens.
    decoder = sizes | {"hidden_size": 64, "vocab_size": 128, "eos_token_id": 1, "bos_token_id": 1}
    traced: dict[str, dict[str, object]] = {
        "gemma2": {"num_key_value_heads": 2, "head_dim": 32, "sliding_window": 16},
        "gpt2": {},
        "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
    }
    for kind, own in traced.items():
        config = hf.AutoConfig.for_model(kind, **decoder, **own)
        hf.AutoModelForCausalLM.from_config(config).save_pretrained(kind)

    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
    hf.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained("t5")
    t5 = hf.T5Config(
        vocab_size=len(pieces),
        feed_forward_proj="gated-gelu",
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
    )
    hf.T5EncoderModel(t5).save_pretrained("t5")

    tokens = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    clip = hf.CLIPTextConfig(**sizes, **ends, hidden_size=16, vocab_size=len(tokens))
    hf.CLIPTextModel(clip).save_pretrained("clip")
    Path("clip/vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    Path("clip/merges.txt").write_text("#version: 0.2\n")


def write_inputs(with_published: bool) -> None:
    torch.manual_seed(0)
    write_latents()
    write_images()
    if with_published:
        write_vae()
        write_transformers_models()

"""diffusers' Flux at a tiny size, trained the plain way, one sample at a time."""

import json
from functools import partial

import torch
from comparing import perturbed, save_samples, train_steps
from diffusers import (
    AutoencoderKL,
    FlowMatchEulerDiscreteScheduler,
    FluxControlNetModel,
    FluxControlNetPipeline,
    FluxTransformer2DModel,
)
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
    T5Config,
    T5EncoderModel,
    T5Tokenizer,
)

CHANNELS, TEXT_WIDTH, POOLED_WIDTH = 4, 20, 12
SIZES = {
    "in_channels": 4 * CHANNELS,
    "attention_head_dim": 16,
    "num_attention_heads": 2,
    "joint_attention_dim": TEXT_WIDTH,
    "pooled_projection_dim": POOLED_WIDTH,
    "axes_dims_rope": (2, 6, 8),
}
WORDS = "a red blue circle with on pale background it's the of and 12 !"


def random_base(doubles=3, singles=3, guidance=True):
    torch.manual_seed(0)
    return perturbed(
        FluxTransformer2DModel(
            num_layers=doubles, num_single_layers=singles, guidance_embeds=guidance, **SIZES
        )
    )


def random_controlnet(doubles, singles, guidance=True):
    torch.manual_seed(1)
    return perturbed(
        FluxControlNetModel(
            num_layers=doubles, num_single_layers=singles, guidance_embeds=guidance, **SIZES
        )
    )


def random_vae(**overrides):
    torch.manual_seed(2)
    settings = {
        "down_block_types": ["DownEncoderBlock2D"] * 3,
        "up_block_types": ["UpDecoderBlock2D"] * 3,
        "block_out_channels": [8, 16, 16],
        "layers_per_block": 2,
        "latent_channels": CHANNELS,
        "norm_num_groups": 4,
        "scaling_factor": 0.3611,
        "shift_factor": 0.1159,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
    }
    return perturbed(AutoencoderKL(**settings | overrides))


def trained_clip_tokenizer(texts, size):
    """Made as CLIP's was: every byte alone and at a word's end, the merges, then the two marks."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    learner = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    learner.normalizer = normalizers.Lowercase()
    learner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    learner.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=size, end_of_word_suffix="</w>", show_progress=False)
    )
    merges = [tuple(pair) for pair in json.loads(learner.to_str())["model"]["merges"]]
    tokens = alphabet + [letter + "</w>" for letter in alphabet] + ["".join(m) for m in merges]
    tokens = list(dict.fromkeys([*tokens, "<|startoftext|>", "<|endoftext|>"]))
    vocabulary = {token: i for i, token in enumerate(tokens)}
    return CLIPTokenizer(vocab=vocabulary, merges=merges, model_max_length=77)


def random_clip(tokenizer, **overrides):
    torch.manual_seed(3)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": POOLED_WIDTH,
        "intermediate_size": 30,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    return perturbed(CLIPTextModel(CLIPTextConfig(**settings | overrides)))


def random_pipeline():
    clip_tokenizer = trained_clip_tokenizer([WORDS], 100)
    pieces = ["<pad>", "</s>", "<unk>", "▁", *sorted(set(WORDS) - {" "})]
    pieces += ["▁" + word for word in WORDS.split()[:6]]
    vocabulary = [(piece, -1 - i / 64) for i, piece in enumerate(pieces)]
    torch.manual_seed(4)
    sizes = {"d_model": TEXT_WIDTH, "d_kv": 6, "d_ff": 28, "num_layers": 2, "num_heads": 4}
    t5 = T5EncoderModel(T5Config(vocab_size=len(pieces), feed_forward_proj="gated-gelu", **sizes))
    return FluxControlNetPipeline(
        scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True),
        vae=random_vae(),
        text_encoder=random_clip(clip_tokenizer),
        tokenizer=clip_tokenizer,
        text_encoder_2=perturbed(t5),
        tokenizer_2=T5Tokenizer(vocab=vocabulary, extra_ids=0),
        transformer=random_base(),
        controlnet=random_controlnet(2, 2),
    )


def write_samples(folder):
    """Images and prompts of unequal sizes, each with its own noise and sigma."""
    torch.manual_seed(5)
    samples = [
        {
            **{
                key: torch.randn(CHANNELS, *size) for key in ("latents", "control_latents", "noise")
            },
            "prompt_embeds": torch.randn(length, TEXT_WIDTH),
            "pooled_prompt_embeds": torch.randn(POOLED_WIDTH),
            "sigma": torch.rand(1),
        }
        for size, length in [((4, 6), 5), ((8, 2), 1), ((2, 2), 9), ((10, 12), 3), ((6, 4), 5)]
    ]
    save_samples(folder, samples)
    return samples


def packed(latents):
    return FluxControlNetPipeline._pack_latents(latents[None], 1, *latents.shape)


def squared_errors(base, controlnet, sample):
    latents, noise, sigma = packed(sample["latents"]), packed(sample["noise"]), sample["sigma"]
    down, across = (side // 2 for side in sample["latents"].shape[1:])

    def inputs_of(model):
        return {
            "hidden_states": (1 - sigma) * latents + sigma * noise,
            "timestep": sigma,
            "guidance": torch.tensor([3.5]) if model.config.guidance_embeds else None,
            "pooled_projections": sample["pooled_prompt_embeds"][None],
            "encoder_hidden_states": sample["prompt_embeds"][None],
            "txt_ids": torch.zeros(len(sample["prompt_embeds"]), 3),
            "img_ids": FluxControlNetPipeline._prepare_latent_image_ids(
                1, down, across, "cpu", torch.float32
            ),
            "return_dict": False,
        }

    doubles = singles = None
    if controlnet is not None:
        control = packed(sample["control_latents"])
        doubles, singles = controlnet(controlnet_cond=control, **inputs_of(controlnet))
    (prediction,) = base(
        controlnet_block_samples=doubles, controlnet_single_block_samples=singles, **inputs_of(base)
    )
    return (prediction - (noise - latents)).square().flatten()


def loss_of(base, controlnet, samples):
    return torch.cat([squared_errors(base, controlnet, sample) for sample in samples]).mean()


def train(base, controlnet, samples, steps, batch, lr):
    """Plain SGD."""
    trained = base if controlnet is None else controlnet
    optimizer = torch.optim.SGD(trained.parameters(), lr=lr)
    loss_of_batch = partial(loss_of, base, controlnet)
    return train_steps(trained, optimizer, loss_of_batch, samples, steps, batch)

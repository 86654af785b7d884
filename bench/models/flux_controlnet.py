"""Describes a ControlNet on a frozen Flux, compared with diffusers' FluxControlNetModel."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import mse_loss, pixel_unshuffle

from . import TRAINING_PASSES, Model, Peer, Sample

CHANNELS = 16
PACKED_CHANNELS = 4 * CHANNELS  # a token is 2 x 2 latents
TIME_CHANNELS = 256


def packed(latents: torch.Tensor) -> torch.Tensor:
    return pixel_unshuffle(latents, 2).flatten(2).transpose(1, 2)


@dataclass(frozen=True)
class FluxControlNet(Model):
    """Samples are cached latents and prompts. Each side generates its noise, as in training."""

    library = "diffusers"

    heads: int
    head_axes: tuple[int, int, int]  # a head's channels for each position axis
    base: tuple[int, int]  # double and single blocks
    controlnet: tuple[int, int]
    text_width: int
    pooled_width: int
    side: int  # of the latents
    text: int

    @property
    def patches(self) -> int:
        return (self.side // 2) ** 2

    def config(self, blocks: tuple[int, int]) -> dict[str, object]:
        return {
            "num_layers": blocks[0],
            "num_single_layers": blocks[1],
            "num_attention_heads": self.heads,
            "attention_head_dim": sum(self.head_axes),
            "axes_dims_rope": self.head_axes,
            "in_channels": PACKED_CHANNELS,
            "joint_attention_dim": self.text_width,
            "pooled_projection_dim": self.pooled_width,
            "guidance_embeds": False,
        }

    def options(self) -> dict[str, object]:
        return {
            "plugin": "flux_controlnet",
            "controlnet_num_layers": self.controlnet[0],
            "controlnet_num_single_layers": self.controlnet[1],
            **self.config(self.base),
        }

    def samples(self, count: int) -> list[Sample]:
        return [
            {
                "latents": torch.randn(CHANNELS, self.side, self.side),
                "control_latents": torch.randn(CHANNELS, self.side, self.side),
                "prompt_embeds": torch.randn(self.text, self.text_width),
                "pooled_prompt_embeds": torch.randn(self.pooled_width),
            }
            for _ in range(count)
        ]

    def tokens(self, sample: Sample) -> int:
        return self.patches + self.text

    def flops(self, sample: Sample) -> int:
        width, length = self.heads * sum(self.head_axes), self.tokens(sample)
        square = 2 * width * width  # one row through a square matrix
        linear, attention = 12 * length * square, 4 * length * length * width  # of either block
        latents = 2 * self.patches * PACKED_CHANNELS * width  # into the width, or out of it
        conditions = 2 * width * (self.text * self.text_width + self.pooled_width + TIME_CHANNELS)

        def tower(doubles: int, singles: int) -> int:
            modulation = (2 + 12 * doubles + 3 * singles) * square
            return (doubles + singles) * (linear + attention) + modulation

        projections = sum(self.controlnet) * self.patches * square
        trained = TRAINING_PASSES * (tower(*self.controlnet) + projections)
        trained += 2 * (2 * latents + conditions)  # inputs need no gradient
        frozen = tower(*self.base) + 2 * latents + conditions + 2 * square
        # Gradients go back as far as the first residual, which joins after the base's first block.
        frozen += (sum(self.base) - 1) * (linear + 2 * attention) + latents
        return trained + frozen

    def peer(self, compute_type: torch.dtype) -> Peer:
        import diffusers

        library: Any = diffusers  # its annotations miss the constructors' keywords
        controlnet = library.FluxControlNetModel(**self.config(self.controlnet))
        # Frozen weights need no masters, and in fp32 the full base would take 48 GB.
        torch.set_default_dtype(compute_type)
        base = library.FluxTransformer2DModel(**self.config(self.base))
        torch.set_default_dtype(torch.float32)
        base.requires_grad_(False).eval()
        across = torch.arange(self.side // 2.0)
        image_ids = torch.cartesian_prod(torch.zeros(1), across, across)
        text_ids = torch.zeros(self.text, 3)

        def loss(batch: Sample) -> torch.Tensor:
            latents = packed(batch["latents"])
            noise = torch.randn_like(latents)
            sigma = torch.randn(len(latents), device=latents.device).sigmoid()
            inputs = {
                "hidden_states": latents.lerp(noise, sigma[:, None, None]),
                "timestep": sigma,
                "pooled_projections": batch["pooled_prompt_embeds"],
                "encoder_hidden_states": batch["prompt_embeds"],
                "txt_ids": text_ids,
                "img_ids": image_ids,
                "return_dict": False,
            }
            control = packed(batch["control_latents"])
            doubles, singles = controlnet(controlnet_cond=control, **inputs)
            (prediction,) = base(
                controlnet_block_samples=doubles, controlnet_single_block_samples=singles, **inputs
            )
            return mse_loss(prediction.float(), noise - latents)

        blocks = [
            block
            for tower in (controlnet, base)
            for block in (*tower.transformer_blocks, *tower.single_transformer_blocks)
        ]
        return Peer([controlnet, base], blocks, loss)

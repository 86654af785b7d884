"""Describes a Pixtral encoder on a Llama, all trained, compared with transformers' LLaVA."""

from dataclasses import dataclass
from pathlib import Path

import torch

from . import IGNORED, TRAINING_PASSES, Model, Peer, Sample
from .llama import Stack

PATCH, IMAGE_TOKEN = 16, 0
JOINT = {
    "image_token_index": IMAGE_TOKEN,
    "vision_feature_layer": -1,
    "vision_feature_select_strategy": "full",
}


@dataclass(frozen=True)
class Vlm(Model):
    """A sample is one square image, and then text that all counts in the loss."""

    encoder: Stack
    decoder: Stack
    vocabulary: int
    side: int
    text: int
    tokenizer: Path | None = None  # for the runtime alone, to read conversations

    @property
    def patches(self) -> int:
        return (self.side // PATCH) ** 2

    def encoder_config(self) -> dict[str, object]:
        image = {"image_size": self.side, "patch_size": PATCH}
        return {"model_type": "pixtral", "hidden_act": "silu", **image, **self.encoder.config()}

    def decoder_config(self) -> dict[str, object]:
        sizes = {"vocab_size": self.vocabulary, "max_position_embeddings": self.patches + self.text}
        return {"model_type": "llama", **sizes, **self.decoder.config()}

    def options(self) -> dict[str, object]:
        encoder = {f"vision_{key}": value for key, value in self.encoder_config().items()}
        options = {"plugin": "vlm", **encoder, **self.decoder_config(), **JOINT}
        if self.tokenizer is not None:
            del options["image_token_index"]  # or the tokenizer would not get Pixtral's tokens
            options |= {"tokenizer": str(self.tokenizer), "chat_format": "chatml"}
        return options

    def samples(self, count: int) -> list[Sample]:
        return [
            {
                "input_ids": torch.cat([torch.full([self.patches], IMAGE_TOKEN), text]),
                "labels": torch.cat([torch.full([self.patches], IGNORED), text]),
                "pixel_values": torch.randn(1, 3, self.side, self.side),
            }
            for text in torch.randint(IMAGE_TOKEN + 1, self.vocabulary, (count, self.text))
        ]

    def tokens(self, sample: Sample) -> int:
        return self.patches + self.text

    def flops(self, sample: Sample) -> int:
        width = self.decoder.width
        forward = self.encoder.forward_flops(self.patches, causal=False)
        forward += 2 * self.patches * width * (self.encoder.width + width)  # the projector
        forward += self.decoder.forward_flops(self.tokens(sample), causal=True)
        forward += 2 * self.text * width * self.vocabulary  # only labelled rows need the head
        patching = 2 * 3 * self.side**2 * self.encoder.width
        return TRAINING_PASSES * forward + 2 * patching  # pixels need no gradient

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import LlavaConfig, LlavaForConditionalGeneration

        decoder = self.decoder_config() | {"use_cache": False}
        config = LlavaConfig(vision_config=self.encoder_config(), text_config=decoder, **JOINT)
        model = LlavaForConditionalGeneration(config)
        scored = self.text + 1  # the image's last row predicts the first word

        def loss(batch: Sample) -> torch.Tensor:
            value: torch.Tensor = model(
                input_ids=batch["input_ids"],
                pixel_values=batch["pixel_values"].flatten(0, 1),
                labels=batch["labels"][:, -scored:],
                logits_to_keep=scored,
            ).loss
            return value

        parts = model.model
        blocks = [*parts.vision_tower.transformer.layers, *parts.language_model.layers]
        return Peer([model], blocks, loss)

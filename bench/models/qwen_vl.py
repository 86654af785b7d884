"""Describes a Qwen2.5-VL, all trained, on images of mixed sizes."""

from dataclasses import dataclass, replace

import torch
from torch.nn.utils.rnn import pad_sequence

from . import IGNORED, TRAINING_PASSES, Model, Peer, Sample
from .llama import Stack

PATCH, MERGE, WINDOW = 14, 2, 8  # a window's side is in patches
PATCH_VALUES = 3 * 2 * PATCH**2
IDS = {"image_token_id": 0, "video_token_id": 1, "vision_start_token_id": 2}
IDS |= {"vision_end_token_id": 3}
PAD = len(IDS)


@dataclass(frozen=True)
class QwenVl(Model):
    """A sample is one image, and then text that all counts in the loss."""

    encoder: Stack
    decoder: Stack
    vocabulary: int
    sides: tuple[int, int]  # an image's least and greatest height and width, in tokens
    text: int

    @property
    def full_blocks(self) -> list[int]:
        return list(range(7, self.encoder.layers, 8))

    def encoder_config(self) -> dict[str, object]:
        return {
            "depth": self.encoder.layers,
            "hidden_size": self.encoder.width,
            "intermediate_size": self.encoder.mlp_width,
            "num_heads": self.encoder.heads,
            "fullatt_block_indexes": self.full_blocks,
        }

    def decoder_config(self) -> dict[str, object]:
        return {"vocab_size": self.vocabulary, **self.decoder.config()}

    def sections(self) -> list[int]:
        eighth = self.decoder.width // self.decoder.heads // 16
        return [2 * eighth, 3 * eighth, 3 * eighth]

    def options(self) -> dict[str, object]:
        encoder = {f"vision_{key}": value for key, value in self.encoder_config().items()}
        family = {"plugin": "vlm", "model_type": "qwen2_5_vl", "mrope_section": self.sections()}
        return {**family, **encoder, **self.decoder_config(), **IDS}

    def samples(self, count: int) -> list[Sample]:
        samples = []
        for down, across in torch.randint(self.sides[0], self.sides[1] + 1, (count, 2)).tolist():
            image = [IDS["image_token_id"]] * (down * across)
            prompt = torch.tensor(
                [IDS["vision_start_token_id"], *image, IDS["vision_end_token_id"]]
            )
            text = torch.randint(PAD + 1, self.vocabulary, (self.text,))
            samples.append(
                {
                    "input_ids": torch.cat([prompt, text]),
                    "labels": torch.cat([torch.full_like(prompt, IGNORED), text]),
                    "pixel_values": torch.randn(len(image) * MERGE**2, PATCH_VALUES),
                    "image_grid_thw": torch.tensor([[1, down * MERGE, across * MERGE]]),
                }
            )
        return samples

    def tokens(self, sample: Sample) -> int:
        return len(sample["input_ids"])

    def flops(self, sample: Sample) -> int:
        _, down, across = map(int, sample["image_grid_thw"][0])
        patches, joined = down * across, self.encoder.width * MERGE**2
        full = replace(self.encoder, layers=len(self.full_blocks))
        windowed = replace(self.encoder, layers=self.encoder.layers - full.layers)
        forward = full.forward_flops(patches, causal=False)
        for top in range(0, down, WINDOW):
            for left in range(0, across, WINDOW):
                window = min(WINDOW, down - top) * min(WINDOW, across - left)
                forward += windowed.forward_flops(window, causal=False)
        forward += 2 * patches // MERGE**2 * joined * (joined + self.decoder.width)  # the merger
        forward += self.decoder.forward_flops(self.tokens(sample), causal=True)
        forward += 2 * self.text * self.decoder.width * self.vocabulary
        patching = 2 * patches * PATCH_VALUES * self.encoder.width
        return TRAINING_PASSES * forward + 2 * patching  # pixels need no gradient

    def peer(self, compute_type: torch.dtype) -> Peer:
        from transformers import Qwen2_5_VLConfig, Qwen2_5_VLForConditionalGeneration

        rotary = {"rope_type": "default", "mrope_section": self.sections()}
        unused = {"use_cache": False, "bos_token_id": None, "eos_token_id": None}
        config = Qwen2_5_VLConfig(
            vision_config=self.encoder_config() | {"out_hidden_size": self.decoder.width},
            text_config=self.decoder_config() | unused | {"rope_parameters": rotary},
            **IDS,
        )
        model = Qwen2_5_VLForConditionalGeneration(config)
        scored = self.text + 1  # the image's end token predicts the first word

        def loss(batch: Sample) -> torch.Tensor:
            labels = batch["labels"][:, -scored:]
            value: torch.Tensor = model(**batch | {"labels": labels}, logits_to_keep=scored).loss
            return value

        return Peer([model], [*model.model.visual.blocks, *model.model.language_model.layers], loss)

    def collate(self, samples: list[Sample]) -> Sample:
        """Pads on the left, so that the head runs only on the labelled tokens."""
        ids, labels = (
            pad_sequence([s[field] for s in samples], True, value, padding_side="left")
            for field, value in (("input_ids", PAD), ("labels", IGNORED))
        )
        images = {f: torch.cat([s[f] for s in samples]) for f in ("pixel_values", "image_grid_thw")}
        kinds = (ids == IDS["image_token_id"]).int()
        text = {"input_ids": ids, "labels": labels, "attention_mask": (ids != PAD).long()}
        return text | images | {"mm_token_type_ids": kinds}

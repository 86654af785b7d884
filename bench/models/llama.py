"""Describes the Llama blocks that the image GPT, the VLM's decoder and Pixtral's encoder share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stack:
    layers: int
    width: int
    heads: int
    key_heads: int
    mlp_width: int

    def config(self) -> dict[str, object]:
        """Returns the sizes under the names that transformers' configs use."""
        return {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "intermediate_size": self.mlp_width,
        }

    def forward_flops(self, length: int, causal: bool) -> int:
        key_width = self.width // self.heads * self.key_heads
        weights = self.width * (2 * self.width + 2 * key_width + 3 * self.mlp_width)
        pairs = length * length // (2 if causal else 1)
        return self.layers * (2 * length * weights + 4 * pairs * self.width)

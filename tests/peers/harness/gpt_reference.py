"""LlamaGen's GPT and VQ tokenizer in plain PyTorch, as functions of their named tensors."""

import numpy as np
import torch
from torch.nn import functional

SIZES = {
    "dim": 48,
    "n_layer": 2,
    "n_head": 4,
    "n_kv_head": 2,
    "multiple_of": 10,
    "vocab_size": 37,
    "num_classes": 5,
    "block_size": 16,
}
DROPOUTS = ["token_dropout_p", "resid_dropout_p", "ffn_dropout_p", "class_dropout_prob"]


def filled(shapes):
    """NumPy's legacy generator never changes, so recorded results stay valid."""
    random = np.random.RandomState(0)
    weights = {}
    for name, shape in shapes.items():
        values = torch.tensor(random.standard_normal(shape), dtype=torch.float32)
        is_gain = len(shape) == 1 and name.endswith("weight")
        weights[name] = 1 + values / 10 if is_gain else values / max(values[0].numel(), 9) ** 0.5
    return weights


def gpt_weights():
    shapes = {
        "cls_embedding.embedding_table.weight": (6, 48),
        "tok_embeddings.weight": (37, 48),
        "norm.weight": (48,),
        "output.weight": (37, 48),
    }
    block = {
        "attention_norm": (48,),
        "attention.wqkv": (96, 48),
        "attention.wo": (48, 48),
        "ffn_norm": (48,),
        "feed_forward.w1": (130, 48),
        "feed_forward.w3": (130, 48),
        "feed_forward.w2": (48, 130),
    }
    shapes |= {f"layers.{i}.{name}.weight": s for i in range(2) for name, s in block.items()}
    return filled(shapes)


def samples():
    random = np.random.RandomState(1)
    return torch.tensor(random.randint(37, size=(7, 16))), torch.tensor(random.randint(5, size=7))


def logits_of(weights, codes, labels):
    frequencies = 10000 ** -(torch.arange(3) / 3)
    cells = torch.cartesian_prod(torch.arange(4), torch.arange(4))[:-1]
    angles = (cells[:, :, None] * frequencies).flatten(1)
    turns = functional.pad(torch.polar(torch.ones_like(angles), angles), (0, 0, 1, 0))

    def heads(x):
        return x.unflatten(2, (-1, 12)).transpose(1, 2)

    def rotated(x):
        pairs = torch.view_as_complex(heads(x).unflatten(3, (6, 2)).contiguous())
        return torch.view_as_real(pairs * turns).flatten(3)

    def apply(name, x):
        weight = weights[f"{name}.weight"]
        return functional.rms_norm(x, [48], weight, 1e-5) if "norm" in name else x @ weight.T

    classes = weights["cls_embedding.embedding_table.weight"][labels, None]
    x = torch.cat([classes, weights["tok_embeddings.weight"][codes[:, :-1]]], 1)
    for layer in ["layers.0", "layers.1"]:
        y = apply(f"{layer}.attention_norm", x)
        q, k, v = apply(f"{layer}.attention.wqkv", y).split([48, 24, 24], 2)
        y = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), heads(v), is_causal=True, enable_gqa=True
        )
        x = x + apply(f"{layer}.attention.wo", y.transpose(1, 2).flatten(2))
        y = apply(f"{layer}.ffn_norm", x)
        y = functional.silu(apply(f"{layer}.feed_forward.w1", y)) * apply(
            f"{layer}.feed_forward.w3", y
        )
        x = x + apply(f"{layer}.feed_forward.w2", y)
    return apply("output", apply("norm", x))


def loss_of(weights, codes, labels):
    return functional.cross_entropy(
        logits_of(weights, codes, labels).flatten(0, 1), codes.flatten()
    )


def write_experiment(folder):
    """The weights and samples above, as LlamaGen's scripts leave them."""
    (folder / "exp.toml").write_text(
        '[run]\ndevice = "cpu"\n[data]\nplugin = "image_codes"\npath = "codes"\nshuffle = false\n'
        '[model]\nplugin = "gpt_c2i"\nfrom = "start.pt"\n'
        + "".join(f"{key} = {value}\n" for key, value in SIZES.items())
        + "".join(f"{key} = 0\n" for key in DROPOUTS)
    )
    torch.save({"model": gpt_weights()}, folder / "start.pt")
    codes, labels = samples()
    for kind, arrays in {"codes": codes[:, None, None], "labels": labels[:, None]}.items():
        (folder / f"codes/imagenet64_{kind}").mkdir(parents=True)
        for i, array in enumerate(arrays):
            np.save(folder / f"codes/imagenet64_{kind}/{i}.npy", array.numpy())


class Tokenizer:
    """Running it with no weights finds out their names and shapes."""

    def __init__(self, multipliers, width=32, latent=16, code_size=8, codes=37):
        self.widths = [width * m for m in multipliers]
        self.latent, self.code_size = latent, code_size
        self.shapes = {"quantize.embedding.weight": (codes, code_size)}
        self.weights = {}
        side = 2 ** len(multipliers)
        self.decode(self.encode(torch.zeros(1, 3, side, side)))
        self.weights = filled(self.shapes)

    def weight(self, name, *shape):
        return self.weights.get(name, torch.ones(self.shapes.setdefault(name, shape)))

    def conv(self, x, name, width, size=3, stride=1):
        kernel = self.weight(f"{name}.weight", width, x.shape[1], size, size)
        margin = size // 2 if stride == 1 else 0
        return functional.conv2d(x, kernel, self.weight(f"{name}.bias", width), stride, margin)

    def norm(self, x, name):
        gain, bias = (self.weight(f"{name}.{part}", x.shape[1]) for part in ["weight", "bias"])
        return functional.group_norm(x, 32, gain, bias, 1e-6)

    def residual(self, x, name, width):
        y = x
        for i in [1, 2]:
            y = self.conv(
                functional.silu(self.norm(y, f"{name}.norm{i}")), f"{name}.conv{i}", width
            )
        return y + (x if x.shape[1] == width else self.conv(x, f"{name}.nin_shortcut", width, 1))

    def attend(self, x, name):
        y, width = self.norm(x, f"{name}.norm"), x.shape[1]
        q, k, v = (self.conv(y, f"{name}.{part}", width, 1).flatten(2).mT for part in "qkv")
        y = functional.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)
        return x + self.conv(y, f"{name}.proj_out", width, 1)

    def level(self, x, name, width, blocks, attends):
        for i in range(blocks):
            x = self.residual(x, f"{name}.res.{i}", width)
            x = self.attend(x, f"{name}.attn.{i}") if attends else x
        return x

    def middle(self, x, half):
        x = self.attend(self.residual(x, f"{half}.mid.0", x.shape[1]), f"{half}.mid.1")
        return self.residual(x, f"{half}.mid.2", x.shape[1])

    def end(self, x, half, width):
        return self.conv(
            functional.silu(self.norm(x, f"{half}.norm_out")), f"{half}.conv_out", width
        )

    def codebook(self):
        return functional.normalize(self.weight("quantize.embedding.weight"), dim=1)

    def encode(self, pixels):
        x = self.conv(pixels, "encoder.conv_in", self.widths[0])
        for i, width in enumerate(self.widths):
            name, is_last = f"encoder.conv_blocks.{i}", i == len(self.widths) - 1
            x = self.level(x, name, width, 2, is_last)
            if not is_last:
                x = self.conv(
                    functional.pad(x, (0, 1, 0, 1)), f"{name}.downsample.conv", width, 3, 2
                )
        x = self.end(self.middle(x, "encoder"), "encoder", self.latent)
        rows = functional.normalize(
            self.conv(x, "quant_conv", self.code_size, 1).flatten(2).mT, dim=2
        )
        return torch.cdist(rows, self.codebook()[None]).argmin(2)

    def decode(self, codes):
        side = round(codes.shape[1] ** 0.5)
        x = self.codebook()[codes].mT.unflatten(2, (side, side))
        x = self.conv(
            self.conv(x, "post_quant_conv", self.latent, 1), "decoder.conv_in", self.widths[-1]
        )
        x = self.middle(x, "decoder")
        for i, width in enumerate(reversed(self.widths)):
            name = f"decoder.conv_blocks.{i}"
            x = self.level(x, name, width, 3, i == 0)
            if i < len(self.widths) - 1:
                x = self.conv(
                    functional.interpolate(x, scale_factor=2), f"{name}.upsample.conv", width
                )
        return self.end(x, "decoder", 3)

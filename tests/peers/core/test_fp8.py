"""Emulated FP8 against transformers' ESM-2, whose blocks' linear layers round as each recipe says."""

import pytest
import torch
from comparing import assert_updates_match, save_samples
from esm2_reference import random_model, train, weights_of
from safetensors.torch import load_file
from torch.nn.functional import pad

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
# The gradients' type, the height of a weight's blocks, and the width of all blocks.
RECIPES = {"current": (E5M2, None, None), "block": (E4M3, 128, 128), "mxfp8": (E4M3, 1, 32)}


def rounded(x, dtype, height, width):
    top = torch.finfo(dtype).max
    if width is None:
        scale = x.abs().max() / top
        return (x / scale).clamp(-top, top).to(dtype).float() * scale
    padded = pad(x, (0, -x.size(1) % width, 0, -x.size(0) % height))
    tiles = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    scales = (tiles.abs().amax((1, 3), keepdim=True).clamp_min(1e-30) / top).log2().ceil().exp2()
    restored = ((tiles / scales).to(dtype).float() * scales).reshape(padded.shape)
    return restored[: x.size(0), : x.size(1)]


def rounding_linear(gradient_type, height, width):
    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return rounded(x, E4M3, 1, width) @ rounded(w, E4M3, height, width).T

        @staticmethod
        def backward(context, g):
            x, w = context.saved_tensors
            return (
                rounded(g, gradient_type, 1, width) @ rounded(w.T, E4M3, height, width).T,
                rounded(g.T, gradient_type, 1, width) @ rounded(x.T, E4M3, 1, width).T,
            )

    return lambda layer, inputs, _: Linear.apply(inputs[0][0], layer.weight)[None] + layer.bias


@pytest.mark.parametrize("recipe", RECIPES)
def test_updates_match_transformers_with_rounded_matmuls(runtime, recipe):
    model = random_model(intermediate_size=140, num_hidden_layers=1)
    model.save_pretrained(runtime.folder / "start")
    # One sample, all of it labelled, so that both sides' blocks hold the same rows. It is short,
    # since fp32's own noise would tip some element over to the next FP8 value.
    ids = torch.randint(4, 24, (40,))
    sample = {"input_ids": ids, "labels": ids.roll(1)}
    save_samples(runtime.folder, [sample])
    run, _ = runtime.train(
        *["model.from=start", "train.steps=1", "train.batch_samples=1", "optimizer.name=sgd"],
        *["optimizer.lr=0.1", f"precision.fp8={recipe}", "precision.emulate=true"],
    )

    for layer in model.esm.encoder.layer.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(rounding_linear(*RECIPES[recipe]))
    before = weights_of(model)
    list(train(model, torch.optim.SGD(model.parameters(), 0.1), [sample], 1, 1))
    got, expected = load_file(runtime.export(run) / "model.safetensors"), weights_of(model)
    assert_updates_match(
        {name: got[name] - before[name] for name in expected},
        {name: expected[name] - before[name] for name in expected},
    )

"""Adapters on matrices that are exported transposed, against PEFT on GPT-2's Conv1D."""

import warnings

import torch
from conftest import BUILD
from peft import PeftModel
from safetensors.torch import load_file
from torch import nn
from transformers.pytorch_utils import Conv1D

DECODER = [
    f"model.plugin={BUILD}/tests/fixtures/decoder.so",
    "data.plugin=synthetic",
    "train.steps=2",
    "train.batch_samples=2",
    "optimizer.lr=0.1",
]


def published_model(weights):
    """Returns modules with the names and the shapes of the fixture's blocks."""
    model = nn.Module()
    model.block = nn.ModuleList(nn.Module() for _ in range(2))
    for number, block in enumerate(model.block):
        for name in ("query", "up", "down"):
            stored = weights[f"block.{number}.{name}.weight"]
            layer = Conv1D(nf=stored.shape[1], nx=stored.shape[0])
            layer.weight.data, layer.bias = stored.clone(), None
            block.add_module(name, layer)
    return model


def test_peft_loads_adapters_on_conv1d_and_merges_them_as_we_do(runtime):
    base = runtime.export(runtime.train(*DECODER)[0])
    lora = ["lora.targets=[*.query,*.up]", "lora.also_train=[*.down]", "lora.rank=3"]
    run, _ = runtime.train(*DECODER, f"model.from={base}", *lora)
    runtime("export", run, "merged", "--merge")
    before = load_file(base / "model.safetensors")
    ours = load_file(runtime.folder / "merged/model.safetensors")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*(fan_in_fan_out|missing adapter keys)")
        peft = PeftModel.from_pretrained(published_model(before), runtime.export(run))
    theirs = peft.merge_and_unload().state_dict()
    assert len(theirs) == 6
    for name, weight in theirs.items():
        assert (weight - before[name]).abs().max() > 0.01
        torch.testing.assert_close(ours[name], weight)

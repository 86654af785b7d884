"""Weights as torch.save writes them."""

import argparse
import os
import zipfile

import pytest
import torch
from gpt_reference import gpt_weights, loss_of, samples, write_experiment


@pytest.fixture
def path(runtime):
    write_experiment(runtime.folder)
    return runtime.folder / "start.pt"


def as_views_of_one_storage(weights):
    flat = torch.cat([weight.t().flatten() for weight in weights.values()])
    parts = flat.split([weight.numel() for weight in weights.values()])
    return {n: p.view(w.t().shape).t() for (n, w), p in zip(weights.items(), parts, strict=True)}


def as_the_ddp_script_saves(weights):
    parameters = [torch.nn.Parameter(weight) for weight in weights.values()]
    optimizer = torch.optim.AdamW(parameters, 0)
    sum(parameter.sum() for parameter in parameters).backward()
    optimizer.step()
    return {
        "ema": {name: torch.zeros_like(weight) for name, weight in weights.items()},
        "model": weights | {"freqs_cis": torch.ones(17, 6, 2)},
        "optimizer": optimizer.state_dict(),
        "steps": 2**40,
        "args": argparse.Namespace(lr=1e-4, names={"é"}, device=torch.device("cpu"), raw=b"\0"),
    }


@pytest.mark.parametrize(
    ("wrap", "protocol"),
    [
        (lambda weights: weights, 2),
        (lambda weights: {"module": weights}, 4),
        (lambda weights: {"state_dict": {f"module.{n}": w for n, w in weights.items()}}, 5),
        (lambda weights: {n: torch.nn.Parameter(w.double()) for n, w in weights.items()}, 2),
        (as_views_of_one_storage, 2),
        (as_the_ddp_script_saves, 2),
        (as_the_ddp_script_saves, 5),
    ],
)
def test_every_wrapping_gives_the_same_weights(runtime, path, wrap, protocol):
    torch.save(wrap(gpt_weights()), path, pickle_protocol=protocol)
    assert runtime.evaluate() == pytest.approx(loss_of(gpt_weights(), *samples()).item())


def test_a_folder_of_the_fsdp_script_loads_in_bf16(runtime, path):
    folder = path.with_name("0005000")
    folder.mkdir()
    weights = {name: weight.bfloat16() for name, weight in gpt_weights().items()}
    torch.save(weights, folder / "consolidated.pth")
    torch.save({"state": {}}, folder / "optimizer.00000-of-00001.pth")
    expected = loss_of({name: weight.float() for name, weight in weights.items()}, *samples())
    assert runtime.evaluate(f"model.from={folder}") == pytest.approx(expected.item())


def test_code_in_a_file_is_never_run(runtime, path):
    trace = runtime.folder / "ran"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    torch.save({"model": gpt_weights(), "extra": MakesFolder()}, path)
    runtime.evaluate()
    assert not trace.exists()
    torch.load(path, weights_only=False)
    assert trace.exists()


def test_unreadable_files_name_their_cause(runtime, path):
    def check(*parts):
        message = runtime.refusal("eval", "exp.toml")
        assert all(part in message for part in ["start.pt", *parts]), message

    with zipfile.ZipFile(path) as stored:
        members = {name: stored.read(name) for name in stored.namelist()}
    path.write_bytes(path.read_bytes()[:-999])
    check("cut short")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as compressed:
        for name, contents in members.items():
            compressed.writestr(name, contents)
    check("compression")
    torch.save(gpt_weights(), path, _use_new_zipfile_serialization=False)
    check("before 1.6")
    torch.save(gpt_weights() | {"a\0b": torch.ones(2).to_sparse()}, path)
    check("NUL byte")
    torch.save({"net": gpt_weights()}, path)
    check("net", "state_dict")

    weights = gpt_weights() | {"surplus": torch.ones(1), "norm.weight": torch.ones(7)}
    del weights["output.weight"]
    torch.save(weights, path)
    check("1 missing:\n    output.weight", "1 extra:\n    surplus", "got [7], expected [48]")

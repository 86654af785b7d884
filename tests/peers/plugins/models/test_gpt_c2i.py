import json
from pathlib import Path

import numpy as np
import pytest
import torch
from comparing import assert_updates_match
from conftest import ROOT
from gpt_reference import Tokenizer, gpt_weights, logits_of, loss_of, samples, write_experiment
from inputs import centre_square
from PIL import Image
from safetensors.torch import load_file

UPSTREAM = json.loads(Path(__file__).with_name("llamagen_results.json").read_text())


@pytest.fixture(autouse=True)
def experiment(runtime):
    write_experiment(runtime.folder)


def sample(runtime, *arguments, ending=".npy"):
    runtime("sample", "exp.toml", "--out=drawn", "model.tokenizer=grey", *arguments)
    return drawn(runtime, ending)


def drawn(runtime, ending):
    paths = sorted((runtime.folder / "drawn").glob(f"*-class?{ending}"))
    read = Image.open if ending == ".png" else np.load
    return torch.tensor(np.stack([read(path) for path in paths]))


@pytest.mark.parametrize(
    "layout", [[], ["run.fused_kernels=false"], ["--strategy=fsdp,tp=2,cp=2", "--nproc=8"]]
)
def test_gradients_and_their_ema_match_the_reference(runtime, layout):
    run, metrics = runtime.train(
        *["train.steps=3", "train.batch_samples=7", "optimizer.name=sgd", "optimizer.lr=0.1"],
        *["ema.decay=0.8", "checkpoint.export=true", *layout],
    )
    start = gpt_weights()
    weights = {name: weight.clone().requires_grad_() for name, weight in start.items()}
    ema = dict(start)
    optimizer = torch.optim.SGD(weights.values(), 0.1)
    assert len(metrics) == 3
    for line in metrics:
        optimizer.zero_grad()
        loss = loss_of(weights, *samples())
        loss.backward()
        optimizer.step()
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-5)
        ema = {name: ema[name].lerp(weights[name].detach(), 0.2) for name in start}
    for folder, expected in {"export": weights, "export-ema": ema}.items():
        got = load_file(run / folder / "model.safetensors")
        assert got.keys() == start.keys()
        assert_updates_match(
            {name: got[name] - start[name] for name in start},
            {name: expected[name].detach() - start[name] for name in start},
        )


def test_the_recipe_gives_llamagens_recorded_results(runtime):
    path = runtime.folder / "exp.toml"
    path.write_text(f'extends = "{ROOT}/configs/llamagen/fsdp.toml"\n{path.read_text()}')
    run, metrics = runtime.train(
        *["train.steps=3", "train.batch_samples=7", "optimizer.lr=0.01", "--nproc=2"],
        *["precision.compute=fp32", "precision.reduce=fp32"],
    )
    assert [line["loss"] for line in metrics] == pytest.approx(UPSTREAM["losses"], rel=1e-4)
    assert [line["grad_norm"] for line in metrics] == pytest.approx(
        UPSTREAM["grad_norms"], rel=1e-4
    )
    got = load_file(runtime.export(run) / "model.safetensors")
    norms = {name: (got[name] - weight).norm().item() for name, weight in gpt_weights().items()}
    assert norms == pytest.approx(UPSTREAM["update_norms"], rel=1e-4)


def test_greedy_guided_codes_are_llamagens(runtime):
    codes = sample(runtime, "sample.temperature=0", "sample.cfg_scale=3", "sample.cfg_interval=6")
    assert codes.tolist() == UPSTREAM["greedy_codes"]


@pytest.mark.parametrize("scale", [1, 2.5])
def test_cached_logits_are_those_of_a_full_pass(runtime, scale):
    codes = sample(runtime, f"sample.cfg_scale={scale}", "sample.save_logits=true")
    asked, null = (
        logits_of(gpt_weights(), codes, c) for c in [torch.arange(5), torch.full([5], 5)]
    )
    torch.testing.assert_close(drawn(runtime, ".logits.npy"), null + scale * (asked - null))


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (4, 1), (0, 0.5), (8, 0.7)])
def test_first_codes_follow_the_filtered_distribution(runtime, top_k, top_p):
    count = 2000
    codes = sample(
        runtime,
        *["model.block_size=1", "sample.classes=2", f"sample.per_class={count}"],
        *["sample.batch_samples=500", "sample.cfg_scale=1", "sample.temperature=0.7"],
        *[f"sample.top_k={top_k}", f"sample.top_p={top_p}"],
    )
    logits = logits_of(gpt_weights(), samples()[0][:1], torch.tensor([2]))[0, 0]
    chances, order = (logits / 0.7).softmax(0).topk(top_k or 37)
    kept = 1 + int((chances.cumsum(0)[:-1] / chances.sum() <= top_p).sum())
    expected = torch.zeros(37).index_put((order[:kept],), chances[:kept] / chances[:kept].sum())
    shares = codes[:, 0].bincount(minlength=37) / count
    assert ((shares - expected).abs() <= 4 * (expected * (1 - expected) / count).sqrt()).all()


def test_the_reference_tokenizer_gives_llamagens_recorded_results():
    tokenizer = Tokenizer([1, 1, 2])
    pixels = tokenizer.decode(samples()[0][:1])
    assert pixels[0, 1].diagonal().tolist() == pytest.approx(UPSTREAM["decoded_diagonal"], abs=1e-4)
    assert tokenizer.encode(pixels)[0].tolist() == UPSTREAM["encoded_again"]


@pytest.mark.parametrize(
    ("multipliers", "views"), [([1, 1, 2, 2, 4], "flip"), ([1, 2, 2, 4], "ten_crop")]
)
def test_the_tokenizer_encodes_and_decodes_as_the_reference(runtime, multipliers, views):
    tokenizer, side = Tokenizer(multipliers), 2 * 2 ** len(multipliers)
    torch.save({"model": tokenizer.weights}, runtime.folder / "vq.pt")
    pixels = tokenizer.decode(sample(runtime, "model.tokenizer=vq.pt"))
    expected = (127.5 * pixels + 128).clamp(0, 255).permute(0, 2, 3, 1)
    assert (drawn(runtime, ".png") + 0.5 - expected).abs().max() < 0.51

    random = np.random.RandomState(0)
    sizes = {
        "b/1.png": (20, 31),
        "a/2.png": (301, 150),
        "a/10.png": (70, 200),
        "a/0/0.png": (64, 64),
    }
    for name, size in sizes.items():
        path = runtime.folder / "images" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(256, size=(9, 9, 3), dtype=np.uint8)).resize(size).save(path)
    runtime(
        *["prepare", "exp.toml", "--out=made", "--nproc=2", "model.tokenizer=vq.pt"],
        *["prepare.path=images", f"prepare.views={views}"],
    )
    for i, name in enumerate(["a/10.png", "a/2.png", "a/0/0.png", "b/1.png"]):
        wide = int(side * 1.1) if views == "ten_crop" else side
        cropped = centre_square(Image.open(runtime.folder / "images" / name), wide)
        square, gap = torch.tensor(np.array(cropped)).permute(2, 0, 1), wide - side
        corners = [(0, 0), (0, gap), (gap, 0), (gap, gap), (round(gap / 2),) * 2]
        crops = [
            image[:, top : top + side, left : left + side]
            for image in [square, square.flip(2)]
            for top, left in corners[: 5 if gap else 1]
        ]
        expected = tokenizer.encode(torch.stack(crops) / 127.5 - 1)
        assert np.load(runtime.folder / f"made/imagenet{side}_codes/{i}.npy").tolist() == [
            expected.tolist()
        ]
        assert np.load(runtime.folder / f"made/imagenet{side}_labels/{i}.npy").tolist() == [i // 3]


def test_a_broken_tokenizer_is_refused(runtime):
    weights = Tokenizer([1, 2]).weights
    for changed, message in [
        (gpt_weights(), "has no tensor quantize.embedding.weight"),
        (weights | {"quantize.embedding.weight": torch.ones(9, 8)}, "has 9 codes"),
        (weights | {"quant_conv.weight": torch.ones(8, 3, 1, 1)}, "do not fit each other"),
        ({n: w for n, w in weights.items() if "1.res.2.conv1" not in n}, "1.res.2.conv1.weight"),
    ]:
        torch.save(changed, runtime.folder / "vq.pt")
        assert message in runtime.refusal("sample", "exp.toml", "--out=x", "model.tokenizer=vq.pt")


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "<u2", "<i4", ">u8"])
def test_codes_of_any_integer_type_and_order_give_the_same_loss(runtime, dtype):
    codes, labels = samples()
    for i, row in enumerate(codes.numpy().astype(dtype)):
        with open(runtime.folder / f"codes/imagenet64_codes/{i}.npy", "wb") as file:
            array = np.asfortranarray(np.stack([row, row, row])[None])
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
        np.save(
            runtime.folder / f"codes/imagenet64_labels/{i}.npy", labels[i].numpy().astype(dtype)
        )
    assert runtime.evaluate() == pytest.approx(loss_of(gpt_weights(), codes, labels).item())

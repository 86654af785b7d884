import gzip
import json
import re

import pytest
import torch
from comparing import assert_metrics_match, assert_updates_match
from conftest import ROOT
from esm2_reference import MASK, loss_of, random_model, train, weights_of, write_samples
from inputs import downloaded
from pyarrow import parquet, table
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, EsmForMaskedLM

LAYOUTS = [[], ["--strategy=fsdp", "--nproc=3", "train.micro_batch_samples=1"]]


@pytest.fixture(scope="module")
def published():
    return downloaded("facebook/esm2_t6_8M_UR50D")


def saved(model, runtime, **options):
    model.save_pretrained(runtime.folder / "start", **options)
    return runtime.folder / "start"


def check_sgd_steps(runtime, folder, layout, lr):
    """Under plain SGD an update is the gradient times the learning rate, so this checks both."""
    samples = write_samples(runtime.folder)
    run, metrics = runtime.train(
        f"model.from={folder}",
        *["train.steps=3", "train.batch_samples=4", "checkpoint.every_steps=1"],
        *["optimizer.name=sgd", f"optimizer.lr={lr}", *layout],
    )
    model = EsmForMaskedLM.from_pretrained(folder).train()
    optimizer = torch.optim.SGD(model.parameters(), lr)
    expected_before = before = weights_of(model)
    for line, step in zip(metrics, train(model, optimizer, samples, 3, 4), strict=True):
        assert_metrics_match([line], [step])
        exported = runtime.export(run / f"checkpoints/step-{line['step']}")
        after, expected = load_file(exported / "model.safetensors"), weights_of(model)
        assert_updates_match(
            {name: after[name] - before[name] for name in expected},
            {name: expected[name] - expected_before[name] for name in expected},
        )
        before, expected_before = after, expected


@pytest.mark.parametrize(
    "layout", [*LAYOUTS, ["run.fused_kernels=false"], ["--strategy=tp=2,cp=2,pp=2", "--nproc=8"]]
)
def test_gradients_and_updates_match_transformers(runtime, layout):
    check_sgd_steps(runtime, saved(random_model(), runtime), layout, lr=0.1)


def test_a_sharded_folder_without_token_dropout_matches_transformers(runtime):
    folder = saved(random_model(token_dropout=False), runtime, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    check_sgd_steps(runtime, folder, LAYOUTS[1], lr=0.1)


def test_training_the_published_model_matches_transformers(runtime, published):
    check_sgd_steps(runtime, published, ["--strategy=fsdp", "--nproc=2"], lr=0.01)


OPTIMIZERS = {
    "adamw": (torch.optim.AdamW, {"betas": (0.9, 0.98)}, ["optimizer.betas=[0.9,0.98]"]),
    "adam": (torch.optim.Adam, {"eps": 1e-6}, ["optimizer.eps=1e-6"]),
    "sgd": (torch.optim.SGD, {"momentum": 0.9}, ["optimizer.momentum=0.9"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_clipped_steps_match_torch_optim(runtime, name, layout):
    kind, options, settings = OPTIMIZERS[name]
    model, samples = random_model(), write_samples(runtime.folder)
    start, lr = weights_of(model), 0.05 if name == "sgd" else 1e-3
    run, metrics = runtime.train(
        f"model.from={saved(model, runtime)}",
        *["train.steps=10", "train.batch_samples=4", f"optimizer.name={name}"],
        *[f"optimizer.lr={lr}", "optimizer.weight_decay=0.1", "optimizer.clip_norm=0.5"],
        *["optimizer.no_decay=*.bias", "optimizer.lr_scale.lm_head.*=2", *settings, *layout],
    )
    groups = [
        {
            "params": [parameter],
            "weight_decay": 0 if key.endswith(".bias") else 0.1,
            "lr": 2 * lr if key.startswith("lm_head.") else lr,
        }
        for key, parameter in model.named_parameters()
    ]
    steps = list(train(model.train(), kind(groups, **options), samples, 10, 4, clip_norm=0.5))
    assert all(norm > 0.5 for _, norm in steps)
    assert_metrics_match(metrics, steps)
    got, expected = load_file(runtime.export(run) / "model.safetensors"), weights_of(model)
    assert_updates_match(
        {key: got[key] - start[key] for key in start},
        {key: expected[key] - start[key] for key in start},
    )


@pytest.mark.parametrize(("dtype", "shard"), [("fp32", "20KB"), ("bf16", "1GB"), ("fp16", "1GB")])
def test_transformers_loads_the_export(runtime, dtype, shard):
    samples = write_samples(runtime.folder)
    sizes = ["model.hidden_size=32", "model.num_hidden_layers=2", "model.num_attention_heads=2"]
    run, metrics = runtime.train(
        *sizes,
        "train.steps=5",
        "validation.max_samples=7",
        "validation.path=samples.safetensors",
        "--strategy=fsdp",
        "--nproc=2",
    )
    exported = runtime.export(run, f"--dtype={dtype}", f"--max-shard-size={shard}")
    assert (exported / "model.safetensors.index.json").exists() == (shard == "20KB")
    model, report = EsmForMaskedLM.from_pretrained(exported, output_loading_info=True)
    assert all("contact_head" in key for key in report["missing_keys"])
    assert not report["unexpected_keys"] and not report["mismatched_keys"]
    assert model.dtype == {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.half}[dtype]
    loss = loss_of(model.float(), samples).item()
    assert loss == pytest.approx(metrics[-1]["val_loss"], rel=1e-5 if dtype == "fp32" else 2e-3)
    assert AutoTokenizer.from_pretrained(exported)("MK<mask>")["input_ids"] == [0, 20, 15, MASK, 2]


def nvidia_layout(weights, config, prefix, rows):
    """Transformer Engine's names, with fused QKV interleaved by head, and a padded vocabulary."""
    table, bias = weights["esm.embeddings.word_embeddings.weight"], weights["lm_head.bias"]
    table = torch.cat([table, torch.zeros(rows - 33, config.hidden_size)])
    out = {
        f"{prefix}.embeddings.word_embeddings.weight": table,
        "lm_head.decoder.weight": table.clone(),
        "lm_head.decoder.bias": torch.cat([bias, torch.full([rows - 33], torch.finfo().min)]),
        "lm_head.decoder._extra_state": torch.zeros(0, dtype=torch.uint8),
    }
    for kind in ("weight", "bias"):
        out[f"lm_head.dense.{kind}"] = weights[f"lm_head.dense.{kind}"]
        out[f"lm_head.decoder.layer_norm_{kind}"] = weights[f"lm_head.layer_norm.{kind}"]
        last_norm = f"encoder.emb_layer_norm_after.{kind}"
        out[f"{prefix}.{last_norm}"] = weights[f"esm.{last_norm}"]
        for i in range(config.num_hidden_layers):
            old, new = f"esm.encoder.layer.{i}", f"{prefix}.encoder.layers.{i}"
            parts = [weights[f"{old}.attention.self.{p}.{kind}"] for p in ("query", "key", "value")]
            by_head = [part.unflatten(0, (config.num_attention_heads, -1)) for part in parts]
            out[f"{new}.self_attention.layernorm_qkv.{kind}"] = torch.cat(by_head, 1).flatten(0, 1)
            for theirs, ours in {
                "self_attention.layernorm_qkv.layer_norm_": "attention.LayerNorm",
                "self_attention.proj.": "attention.output.dense",
                "layernorm_mlp.layer_norm_": "LayerNorm",
                "layernorm_mlp.fc1_": "intermediate.dense",
                "layernorm_mlp.fc2_": "output.dense",
            }.items():
                out[f"{new}.{theirs}{kind}"] = weights[f"{old}.{ours}.{kind}"]
    return out


@pytest.mark.parametrize(("prefix", "rows"), [("model", 33), ("esm", 64)])
def test_nvidias_layout_gives_the_same_loss(runtime, prefix, rows):
    model, samples = random_model(), write_samples(runtime.folder)
    folder = saved(model, runtime)
    weights = nvidia_layout(weights_of(model), model.config, prefix, rows)
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "nv_esm", "padded_vocab_size": rows}
    (folder / "config.json").write_text(json.dumps(config))
    loss = runtime.evaluate(f"model.from={folder}", "--strategy=fsdp", "--nproc=2")
    assert loss == pytest.approx(loss_of(model, samples).item(), rel=1e-5)


@pytest.mark.parametrize("compression", ["gzip", "snappy", "zstd"])
def test_the_published_model_scores_real_proteins_alike_from_fasta_and_parquet(
    runtime, published, compression
):
    fasta = ROOT / "data/uniprot-2k.fasta.gz"
    sequences = re.findall(r"^\w+$", gzip.decompress(fasta.read_bytes()).decode(), re.MULTILINE)
    path = runtime.folder / "proteins.parquet"
    parquet.write_table(table({"SEQUENCE": sequences}), path, 7, compression=compression)
    common = [f"model.from={published}", "data.plugin=proteins", "validation.max_samples=16"]
    loss = runtime.evaluate(*common, f"data.path={fasta}")
    assert loss == runtime.evaluate(*common, f"data.path={path}")
    assert loss < 2.6  # with a wrong token order it could not beat residue frequencies, 2.9

"""Small sharded datasets, and what a run has drawn from them."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
from conversation_files import trained_tokenizer, wrapped
from inputs import varied_texts
from vlm_reference import random_decoder

TEXT = ["model.plugin=vlm", "model.from=model", "data.plugin=text"]
TINY_ESM2 = ["model.hidden_size=16", "model.num_hidden_layers=1", "model.num_attention_heads=2"]
TINY_ESM2 += ["model.intermediate_size=16"]
PROTEINS = [*TINY_ESM2, "data.plugin=proteins", "data.shuffle=true"]


def save_model(runtime, kind="bytes"):
    """Saves a tiny Llama with a tokenizer, and returns both."""
    tokenizer = trained_tokenizer(kind)
    model = random_decoder("llama", vocab_size=tokenizer.get_vocab_size())
    for part in (model, wrapped(tokenizer)):
        part.save_pretrained(runtime.folder / "model")
    return model, tokenizer


def documents(count):
    return [f"{i} {text}".replace("\r", "") for i, text in enumerate(varied_texts(count))]


def write_table(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(rows), path, **options)


def write_proteins(folder, shards=6, rows=10, seed=0):
    """Protein i has 10 + i residues, so a step's number of tokens tells its sample."""
    letters = random.Random(seed)
    for shard in range(shards):
        lengths = range(10 + shard * rows, 10 + (shard + 1) * rows)
        proteins = ["".join(letters.choices("ACDEFGHIKLMNPQRSTVWY", k=n)) for n in lengths]
        write_table(folder / f"{shard:02}.parquet", {"sequence": proteins}, row_group_size=4)
    return folder


def drawn_proteins(metrics):
    """For a run with one sample in each step."""
    return [line["tokens"] - 12 for line in metrics if "tokens" in line]


def results(metrics):
    keys = ["step", "loss", "grad_norm", "tokens", "val_loss"]
    return [{key: line[key] for key in keys if key in line} for line in metrics]


def metrics_of(runtime, run):
    return list(map(json.loads, (runtime.folder / run / "metrics.jsonl").read_text().splitlines()))

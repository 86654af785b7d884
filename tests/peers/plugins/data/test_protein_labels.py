"""Labels in Parquet, as pyarrow and Hugging Face write them, give the run that a CSV file gives."""

import json

import pyarrow as pa
import pytest
from corpora import TINY_ESM2
from pyarrow import parquet

SEQUENCES = ["MKVLAW", "GGHE", "MTEYK", "WWPQRS", "MLLF"]
CLASSES, NUMBERS = [1, 0, 2, 0, 1], [0.1, -2.5, 3.0, 1e-3, 7.25]
RESIDUES = [[(i + j) % 3 for j in range(len(s))] for i, s in enumerate(SEQUENCES)]
NAMES = ["cytosol", "membrane", "nucleus"]
RUN = [*TINY_ESM2, "data.plugin=proteins", "train.steps=2", "train.batch_samples=5"]


def trained(runtime, task, path):
    run, metrics = runtime.train(*RUN, f"model.task={task}", f"data.path={path}")
    config = json.loads((run / "checkpoints/step-2/config.json").read_text())
    return [(line["loss"], line["grad_norm"]) for line in metrics], config["id2label"]


@pytest.mark.parametrize(
    ("task", "cells", "column", "feature"),
    [
        ("sequence_classification", CLASSES, pa.array(CLASSES, pa.float64()), {}),
        (
            "sequence_classification",
            [NAMES[c] for c in CLASSES],
            pa.array(CLASSES),
            {"names": NAMES},
        ),
        ("sequence_regression", NUMBERS, pa.array(NUMBERS, pa.float32()), {}),
        ("token_classification", ["".join(map(str, r)) for r in RESIDUES], pa.array(RESIDUES), {}),
        (
            "token_classification",
            [" ".join(NAMES[c] for c in r) for r in RESIDUES],
            pa.array(RESIDUES),
            {"feature": {"names": NAMES}},
        ),
    ],
)
def test_parquet_gives_the_same_run(runtime, task, cells, column, feature):
    rows = "".join(f"{s},{cell}\n" for s, cell in zip(SEQUENCES, cells, strict=True))
    (runtime.folder / "labels.csv").write_text("sequence,label\n" + rows)
    metadata = {"huggingface": json.dumps({"info": {"features": {"Label": feature}}})}
    table = pa.table({"Label": column, "SEQUENCE": SEQUENCES}, metadata=metadata)
    parquet.write_table(table, runtime.folder / "labels.parquet", row_group_size=2)
    assert trained(runtime, task, "labels.parquet") == trained(runtime, task, "labels.csv")


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_label_names_its_row(runtime, missing):
    table = pa.table({"sequence": SEQUENCES, "label": [*NUMBERS[:3], missing, 1.0]})
    parquet.write_table(table, runtime.folder / "labels.parquet")
    refusal = runtime.refusal(
        "run", "exp.toml", *RUN, "model.task=sequence_regression", "data.path=labels.parquet"
    )
    assert "labels.parquet: row 3 (from 0)" in refusal and "missing" in refusal

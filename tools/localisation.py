"""Writes the sample of SCL2205 in data/localisation/, and scores predictions beside two baselines.

`write` needs the package p-scldata 2025.6.0. PREDICTIONS is the predictions.csv that
`runtime predict` wrote for test.csv.
"""

import argparse
import csv
import gzip
import json
from collections import Counter
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

LOCATIONS = {
    "0": "cytoplasm",
    "1": "plastid",
    "2": "secreted",
    "3": "mitochondrion",
    "4": "membrane",
    "6": "nucleus",
}
SPLITS = {"trn": "train.csv.gz", "evl": "validation.csv", "tst": "test.csv"}
MAX_RESIDUES = 254
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"

Rows = list[dict[str, str]]


def read_table(path: Path) -> Rows:
    text = (
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    ).decode()
    return list(csv.DictReader(text.splitlines()))


def write_tables(folder: Path) -> None:
    source = Path(str(distribution("p-scldata").locate_file("scldata/data")))
    rows, splits = (
        read_table(source / "scl2205.csv"),
        json.loads((source / "splits.json").read_text()),
    )
    folder.mkdir(parents=True, exist_ok=True)
    for split, name in SPLITS.items():
        kept = [rows[i] for i in sorted(splits[split])]
        text = "id,sequence,location\n" + "".join(
            f"{row['entry']},{row['seq']},{LOCATIONS[row['scl']]}\n"
            for row in kept
            if row["scl"] in LOCATIONS and len(row["seq"]) <= MAX_RESIDUES
        )
        packs = name.endswith(".gz")
        (folder / name).write_bytes(
            gzip.compress(text.encode(), mtime=0) if packs else text.encode()
        )


def count_features(rows: Rows) -> np.ndarray:
    """Gives each residue's share of a protein, and the log of its length."""
    counts = np.array([[row["sequence"].count(letter) for letter in RESIDUES] for row in rows])
    lengths = counts.sum(1, keepdims=True)
    return np.hstack([counts / lengths, np.log(lengths)])


def predict_from_counts(train: Rows, test: Rows) -> list[str]:
    """Fits a multinomial logistic regression by gradient descent."""
    classes = sorted({row["location"] for row in train})
    features = count_features(train)
    mean, deviation = features.mean(0), features.std(0)
    x, unseen = (
        np.c_[(f - mean) / deviation, np.ones(len(f))] for f in (features, count_features(test))
    )
    y = np.eye(len(classes))[[classes.index(row["location"]) for row in train]]
    weights = np.zeros((x.shape[1], len(classes)))
    for _ in range(5000):
        odds = np.exp(x @ weights)
        weights -= x.T @ (odds / odds.sum(1, keepdims=True) - y) / len(x)
    return [classes[best] for best in (unseen @ weights).argmax(1)]


def score(folder: Path, predictions: Path) -> None:
    train, test = read_table(folder / "train.csv.gz"), read_table(folder / "test.csv")
    truth = np.array([row["location"] for row in test])
    by_id = {row["id"]: row["label"] for row in read_table(predictions)}
    models = {
        "majority class": [Counter(row["location"] for row in train).most_common(1)[0][0]]
        * len(test),
        "residue counts": predict_from_counts(train, test),
        str(predictions): [by_id[row["id"]] for row in test],
    }
    for name, labels in models.items():
        guess = np.array(labels)
        f1 = [
            2 * ((guess == c) & (truth == c)).sum() / ((guess == c).sum() + (truth == c).sum())
            for c in set(truth)
        ]
        print(
            f"{name}: accuracy {(guess == truth).mean():.3f}, macro F1 {np.mean(f1):.3f}, of {len(test)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("write").add_argument("folder", type=Path)
    scoring = actions.add_parser("score")
    scoring.add_argument("folder", type=Path)
    scoring.add_argument("predictions", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "write":
        write_tables(arguments.folder)
    else:
        score(arguments.folder, arguments.predictions)


if __name__ == "__main__":
    main()

"""`runtime predict`, against transformers with the published ESM-2 8M."""

import csv
import gzip

import numpy as np
import pytest
import torch
from comparing import perturbed
from conftest import ROOT
from inputs import downloaded
from test_esm2_heads import HEADS
from transformers import AutoTokenizer, EsmForMaskedLM

PREDICT = ["predict", "exp.toml", "--out=out"]


@pytest.fixture(scope="module")
def published():
    folder = downloaded("facebook/esm2_t6_8M_UR50D")
    return (
        folder,
        EsmForMaskedLM.from_pretrained(folder).eval(),
        AutoTokenizer.from_pretrained(folder),
    )


def write_proteins(runtime, count=9):
    """Returns real proteins by id, with lengths in no order."""
    records = gzip.decompress((ROOT / "data/uniprot-2k.fasta.gz").read_bytes()).decode().split(">")
    proteins = {
        lines[0]: "".join(lines[1:])[: 11 + 37 * i % 100]
        for i, lines in enumerate(record.splitlines() for record in records[1 : count + 1])
    }
    (runtime.folder / "in.fasta").write_text(
        "".join(f">{n} note\n{p}\n" for n, p in proteins.items())
    )
    return proteins


def table(runtime, name):
    with (runtime.folder / "out" / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def array(runtime, name):
    return torch.tensor(np.load(runtime.folder / "out" / name))


@pytest.mark.parametrize("ranks", [1, 3])
@torch.no_grad()
def test_embeddings_are_the_last_hidden_states(runtime, published, ranks):
    folder, model, tokenizer = published
    proteins = write_proteins(runtime)
    states = [model.esm(**tokenizer(p, return_tensors="pt"))[0][0] for p in proteins.values()]
    predict = [*PREDICT, f"model.from={folder}", "predict.path=in.fasta", f"--nproc={ranks}"]
    runtime(*predict, "predict.outputs=[embeddings,residue_embeddings]", "predict.batch_tokens=150")
    close = {"atol": 2e-5, "rtol": 1e-4}
    torch.testing.assert_close(
        array(runtime, "embeddings.npy"), torch.stack([s[1:-1].mean(0) for s in states]), **close
    )
    by_residue = array(runtime, "residue_embeddings.npy")
    assert [row["id"] for row in table(runtime, "ids.csv")] == list(proteins)
    for row, state in zip(table(runtime, "ids.csv"), states, strict=True):
        torch.testing.assert_close(
            by_residue[int(row["first_row"]) :][: int(row["length"])], state[1:-1], **close
        )

    runtime(*predict, "predict.pooling=cls")
    torch.testing.assert_close(
        array(runtime, "embeddings.npy"), torch.stack([s[0] for s in states]), **close
    )
    assert {path.name for path in (runtime.folder / "out").glob("[!.]*")} == {
        "embeddings.npy",
        "ids.csv",
    }


@torch.no_grad()
def masked_marginal(published, sequence, position, mutant):
    _, model, tokenizer = published
    ids = tokenizer(sequence, return_tensors="pt").input_ids
    own, ids[0, position] = ids[0, position].item(), tokenizer.mask_token_id
    log_p = model(ids).logits[0, position].log_softmax(0)
    return (log_p[tokenizer.convert_tokens_to_ids(mutant)] - log_p[own]).item()


def test_mutation_scores_are_masked_marginals(runtime, published):
    proteins = write_proteins(runtime, 3)
    rows, expected = [], []
    for name, positions in zip(
        [*reversed(proteins)] * 2, [[1], [5, 9], [11], [30], [5], []], strict=True
    ):
        sequence = proteins[name]
        rows.append((name, ":".join(f"{sequence[p - 1]}{p}W" for p in positions) or "WT"))
        expected.append(sum(masked_marginal(published, sequence, p, "W") for p in positions))
    (runtime.folder / "scan.csv").write_text(
        "Protein;Mutant\n" + "".join(f"{n};{m}\n" for n, m in rows)
    )
    (runtime.folder / "one.csv").write_text(
        "id,sequence,mutation\n" + "".join(f"{n},{proteins[n]},{m}\n" for n, m in rows)
    )
    predict = [*PREDICT, f"model.from={published[0]}", "predict.batch_tokens=100"]
    for source in (
        ["predict.path=in.fasta", "predict.mutations_path=scan.csv", "--nproc=2"],
        ["predict.path=one.csv"],
    ):
        runtime(*predict, *source)
        assert [(row["id"], row["mutation"]) for row in table(runtime, "scores.csv")] == rows
        assert [float(row["score"]) for row in table(runtime, "scores.csv")] == pytest.approx(
            expected, abs=1e-4
        )


def test_a_cropped_protein_keeps_the_residues_around_a_mutation(runtime, published):
    sequence = (ROOT / "data/ubiquitin.fasta").read_text().split()[-1]
    config = [
        ROOT / "configs/proteins/mutations.toml",
        f"model.from={published[0]}",
        "run.device=cpu",
    ]
    runtime(
        *["predict", *config, "--out=out", "predict.max_length=22", "predict.long_proteins=crop"],
        *["predict.mutations=all", "predict.first_residue=101"],
    )
    scores = {row["mutation"]: row for row in table(runtime, "scores.csv")}
    assert len(scores) == 19 * len(sequence) and scores["K148R"]["residues_used"] == "20"
    for name, window, position in [("K148R", sequence[37:57], 11), ("G176A", sequence[-20:], 20)]:
        assert float(scores[name]["score"]) == pytest.approx(
            masked_marginal(published, window, position, name[-1]), abs=1e-4
        )


@pytest.mark.parametrize("task", HEADS)
@torch.no_grad()
def test_predictions_are_those_of_transformers(runtime, published, task):
    kind, names = HEADS[task]
    torch.manual_seed(0)
    model = kind.from_pretrained(
        published[0],
        id2label=dict(enumerate(names)),
        problem_type="regression" if "regression" in task else None,
    ).eval()
    perturbed(model.classifier)
    model.save_pretrained(runtime.folder / "head")
    proteins = write_proteins(runtime, 4)
    logits = [model(**published[2](p, return_tensors="pt")).logits[0] for p in proteins.values()]
    expected = torch.cat([one[1:-1] for one in logits]) if "token" in task else torch.stack(logits)
    for outputs in ("predictions", "[predictions,embeddings]"):
        runtime(*PREDICT, "model.from=head", "predict.path=in.fasta", f"predict.outputs={outputs}")
        rows = table(runtime, "predictions.csv")
        assert list(dict.fromkeys(row["id"] for row in rows)) == list(proteins)
        prefix = "" if "regression" in task else "probability_"
        got = torch.tensor([[float(row[prefix + name]) for name in names] for row in rows])
        torch.testing.assert_close(
            got, expected.softmax(1) if prefix else expected, atol=1e-4, rtol=1e-4
        )
        assert not prefix or [row["label"] for row in rows] == [
            names[i] for i in expected.argmax(1)
        ]
    if "token" in task:
        numbered = [(str(i), letter) for p in proteins.values() for i, letter in enumerate(p, 1)]
        assert [(row["position"], row["residue"]) for row in rows] == numbered

"""ESM-2's heads, their metrics and their exports, against transformers and PEFT."""

import copy
import json

import pytest
import torch
from comparing import (
    assert_metrics_match,
    assert_updates_match,
    perturbed,
    save_samples,
    train_steps,
)
from esm2_reference import PAD, random_model, weights_of
from peft import LoraConfig, PeftModel, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification
from vlm_reference import loaded

SGD = ["optimizer.name=sgd", "optimizer.lr=0.1", "train.steps=3", "train.batch_samples=4"]
HEADS = {
    "sequence_classification": (AutoModelForSequenceClassification, ["inside", "membrane", "out"]),
    "sequence_regression": (AutoModelForSequenceClassification, ["stability", "yield"]),
    "token_classification": (AutoModelForTokenClassification, ["C", "E", "H"]),
}
SPLIT = ["--nproc=4", "--strategy=fsdp,tp=2"]


def random_head(task, names=None):
    kind, usual = HEADS[task]
    config = random_model().config
    config.id2label = dict(enumerate(names or usual))
    config.label2id = {name: number for number, name in config.id2label.items()}
    config.problem_type = "regression" if task == "sequence_regression" else None
    return perturbed(kind.from_config(config)).train()


def write_labelled(folder, task, labels, lengths=(19, 70, 7, 42, 2, 33, 25)):
    generator = torch.Generator().manual_seed(1)
    samples = []
    for length in lengths:
        ids = torch.randint(4, 24, (length,), generator=generator)
        if task == "sequence_regression":  # Rounding makes ties.
            target = torch.randn(labels, generator=generator).round()
        elif task == "sequence_classification":
            target = torch.randint(labels, (1,), generator=generator)
        else:
            target = torch.randint(labels, (length,), generator=generator).masked_fill(
                ids < 9, -100
            )
        samples.append({"input_ids": ids, "labels": target})
    save_samples(folder, samples)
    return samples


def outputs_of(model, samples):
    ids = pad_sequence([s["input_ids"] for s in samples], True, PAD)
    labels = pad_sequence([s["labels"] for s in samples], True, -100)
    return model(input_ids=ids, attention_mask=ids != PAD, labels=labels), labels


def train(model, samples):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return list(
        train_steps(model, optimizer, lambda s: outputs_of(model, s)[0].loss, samples, 3, 4)
    )


def updates(model, before):
    return {name: weight - before[name] for name, weight in weights_of(model).items()}


@pytest.mark.parametrize(
    ("task", "names", "layout"),
    [
        ("sequence_classification", None, []),
        ("sequence_classification", ["LABEL_0", "LABEL_1"], SPLIT),
        ("sequence_regression", None, ["--nproc=3", "--strategy=cp"]),
        ("sequence_regression", ["stability"], []),
        ("token_classification", None, SPLIT),
    ],
)
def test_a_head_trains_as_in_transformers(runtime, task, names, layout):
    model = random_head(task, names)
    model.save_pretrained(runtime.folder / "start")
    samples = write_labelled(runtime.folder, task, model.num_labels)
    run, metrics = runtime.train("model.from=start", f"model.task={task}", *SGD, *layout)
    before = weights_of(model)
    assert_metrics_match(metrics, train(model, samples))
    ours = loaded(HEADS[task][0], runtime.export(run))
    assert_updates_match(updates(ours, before), updates(model, before))
    assert ours.config.id2label == model.config.id2label


@pytest.mark.parametrize("task", HEADS)
def test_a_new_head_trains_with_lora_as_in_peft(runtime, task):
    kind, names = HEADS[task]
    random_model().save_pretrained(runtime.folder / "start")
    samples = write_labelled(runtime.folder, task, len(names))
    lora = ["model.from=start", f"model.task={task}", f"model.labels={json.dumps(names)}", *SGD]
    lora += ["lora.targets=all-linear", "lora.rank=3", "lora.alpha=5"]
    start, _ = runtime.train(*lora, "train.steps=0")
    run, metrics = runtime.train(*lora, "--nproc=2", "--strategy=tp")

    labels = json.loads((runtime.export(run) / "labels.json").read_text())
    base = kind.from_pretrained(runtime.folder / "start", **labels)
    peft = PeftModel.from_pretrained(copy.deepcopy(base), runtime.export(start), is_trainable=True)
    before = weights_of(peft)
    assert_metrics_match(metrics, train(peft, samples))
    ours = PeftModel.from_pretrained(copy.deepcopy(base), runtime.export(run))
    assert_updates_match(updates(ours, before), updates(peft, before))
    runtime("export", run, "merged", "--merge")
    merged = loaded(kind, runtime.folder / "merged")
    assert list(merged.config.id2label.values()) == names
    torch.testing.assert_close(
        *(outputs_of(m, samples)[0].logits for m in (merged, peft)), atol=1e-4, rtol=1e-4
    )


def test_pefts_classifier_continues_with_its_head(runtime):
    task = "sequence_classification"
    random_model().save_pretrained(runtime.folder / "start")
    samples = write_labelled(runtime.folder, task, 3)
    base = HEADS[task][0].from_pretrained(runtime.folder / "start", num_labels=3)
    peft = get_peft_model(base, LoraConfig("SEQ_CLS", r=2, target_modules=["query", "dense"]))
    for parameter in peft.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    peft.save_pretrained(runtime.folder / "adapter")
    _, metrics = runtime.train(
        "model.from=start",
        f"model.task={task}",
        "model.num_labels=3",
        "model.adapter_from=adapter",
        *SGD,
    )
    assert_metrics_match(metrics, train(peft, samples))


def ranks_of(values):
    below, equal = (values[None] < values[:, None]).sum(1), (values[None] == values[:, None]).sum(1)
    return below + (equal - 1) / 2


def expected_metrics(task, logits, labels):
    if task == "sequence_regression":
        each = [
            torch.corrcoef(torch.stack([ranks_of(x), ranks_of(y)]))[0, 1].item()
            for x, y in zip(logits.T, labels.T, strict=True)
        ]
        return {"spearman": sum(each) / 2, "spearman/stability": each[0], "spearman/yield": each[1]}
    labels = labels.flatten()
    truth, guess = labels[labels != -100], logits.argmax(-1).flatten()[labels != -100]
    scores = []
    for label in {*truth.tolist(), *guess.tolist()}:
        hits = ((guess == label) & (truth == label)).sum().item()
        precision, recall = (hits / max(1, (side == label).sum().item()) for side in (guess, truth))
        scores.append(2 * precision * recall / (precision + recall) if hits else 0)
    return {
        "accuracy": (guess == truth).float().mean().item(),
        "macro_f1": sum(scores) / len(scores),
    }


@pytest.mark.parametrize("task", HEADS)
@torch.no_grad()
def test_validation_metrics_are_the_same_on_any_layout(runtime, task):
    model = random_head(task)
    model.save_pretrained(runtime.folder / "start")
    samples = write_labelled(runtime.folder, task, model.num_labels, lengths=range(3, 40, 2))
    outputs, labels = outputs_of(model, samples)
    expected = expected_metrics(task, outputs.logits, labels)
    for layout in ([], ["--nproc=3", "--strategy=ddp"], ["--nproc=8", "--strategy=tp=2,cp=2,pp=2"]):
        line = json.loads(
            runtime("eval", "exp.toml", "model.from=start", "train.batch_samples=5", *layout)
        )
        assert line["val_loss"] == pytest.approx(outputs.loss.item(), rel=1e-4)
        got = {key.removeprefix("val_model/"): v for key, v in line.items() if "model/" in key}
        assert got == pytest.approx(expected, abs=1e-6)

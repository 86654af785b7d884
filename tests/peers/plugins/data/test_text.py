"""Every format of text gives the ids of the tokenizers library, and trains as transformers does."""

import gzip
import json
import struct

import numpy as np
import pyarrow as pa
import pytest
import torch
import vlm_reference as reference
from comparing import assert_metrics_match, assert_updates_match
from corpora import TEXT, documents, save_model, write_table
from transformers import AutoModelForCausalLM

END = 2
PREPARE = ["prepare", "exp.toml", "--out=made", *TEXT]
STREAMED = ["data.streaming=true", "data.shuffle_shards=1"]


def ids_of(tokenizer, texts):
    return [[*tokenizer.encode(text).ids, END] for text in texts]


def prepared(runtime, *settings):
    samples = runtime.prepare(*TEXT, *settings)
    assert all(torch.equal(sample["labels"], sample["input_ids"]) for sample in samples)
    return [sample["input_ids"].tolist() for sample in samples]


def json_lines(texts, key="text"):
    return "".join(json.dumps({"id": 1, key: text}) + "\n" for text in texts).encode()


def zstd(contents):
    return pa.compress(contents, "zstd", asbytes=True)


def write_megatron(prefix, texts, dtype=np.uint16):
    """Each document is two sequences, as with --split-sentences."""
    sequences = [np.array(part, dtype) for ids in texts for part in (ids[:2], ids[2:])]
    lengths = np.array([len(sequence) for sequence in sequences], np.int32)
    offsets = (np.cumsum(lengths, dtype=np.int64) - lengths) * np.dtype(dtype).itemsize
    bounds = np.arange(0, len(sequences) + 1, 2, dtype=np.int64)
    code = {np.uint16: 8, np.int32: 4}[dtype]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sequences), len(bounds))
    prefix.with_suffix(".idx").write_bytes(
        header + b"".join(map(bytes, (lengths, offsets, bounds)))
    )
    prefix.with_suffix(".bin").write_bytes(b"".join(map(bytes, sequences)))


def test_every_format_gives_the_librarys_ids(runtime):
    tokenizer, texts = save_model(runtime)[1], documents(12)
    expected, joined = ids_of(tokenizer, texts), "\n===\n".join(texts).encode()
    folder = runtime.folder / "set"
    write_table(folder / "0.parquet", {"Text": texts}, row_group_size=5, compression="zstd")
    (folder / "1.jsonl").write_bytes(json_lines(texts))
    (folder / "2.jsonl.gz").write_bytes(
        gzip.compress(json_lines(texts[:5])) + gzip.compress(json_lines(texts[5:]))
    )
    (folder / "3.json.zst").write_bytes(zstd(json_lines(texts[:5])) + zstd(json_lines(texts[5:])))
    (folder / "4.txt").write_bytes(joined)
    (folder / "5.txt").write_bytes(b"\xef\xbb\xbf" + joined.replace(b"\n", b"\r\n"))
    (folder / "6.txt.zst").write_bytes(zstd(joined))
    write_megatron(folder / "7", expected)
    write_megatron(folder / "8", [ids[:-1] for ids in expected], np.int32)
    settings = ["data.path=set/*", r"data.separator=\n===\n"]
    assert prepared(runtime, *settings) == expected * 9

    # A streamed run without shuffling reads the same samples in the same order.
    training = [*TEXT, *settings, "train.steps=9", "train.batch_samples=13"]
    indexed, streamed = (runtime.train(*training, *more)[1] for more in ([], STREAMED))
    assert [line["loss"] for line in streamed] == [line["loss"] for line in indexed]


@pytest.mark.parametrize("kind", ["bytes", "prepended", "metaspace"])
def test_a_long_document_is_split_and_loses_no_token(runtime, kind):
    tokenizer, book = save_model(runtime, kind)[1], " ".join(documents(700)) * 21
    assert len(book.encode()) > 2 * (256 << 10)  # It is tokenized in several pieces.
    (runtime.folder / "books").mkdir()
    for name, text in [
        ("a.txt", book),
        ("license-to-kill.txt", "The end"),
        ("README.txt", "No sample"),
    ]:
        (runtime.folder / "books" / name).write_text(text)
    samples = prepared(runtime, "data.path=books", "data.max_length=2000")
    assert max(map(len, samples)) == 2000
    expected = ids_of(tokenizer, [book, "The end"])
    assert [token for ids in samples[:-1] for token in ids] == expected[0]
    assert samples[-1] == expected[1]


def test_packed_documents_train_as_if_each_were_alone(runtime):
    (model, tokenizer), texts = save_model(runtime), documents(7)
    (runtime.folder / "a.jsonl").write_bytes(json_lines(texts))
    run, metrics = runtime.train(*TEXT, *reference.SGD, "data.path=a.jsonl")

    before = {name: value.detach().clone() for name, value in model.named_parameters()}
    tensors = map(torch.tensor, ids_of(tokenizer, texts))
    samples = [{"input_ids": ids, "labels": ids} for ids in tensors]
    assert_metrics_match(metrics, reference.train(model, model.parameters(), samples))
    trained = reference.loaded(AutoModelForCausalLM, runtime.export(run))
    assert_updates_match(reference.updates_of(trained, before), reference.updates_of(model, before))


def test_bad_text_is_refused_with_its_cause(runtime):
    tokenizer, good = save_model(runtime)[1], json_lines(["One", "Two"])
    write_megatron(runtime.folder / "big", [[5, 6, 60000]])
    write_megatron(runtime.folder / "cut", [[5, 6, 7]])
    write_table(runtime.folder / "other.parquet", {"content": ["a"]})
    for name, contents, message in [
        ("a.jsonl", good + b'{"text": "Thr\n', "a.jsonl: line 3: expected one JSON object"),
        ("b.jsonl", json_lines(["a"], "body"), "Its keys are: body, id"),
        ("c.json", b'[{"text": "a"}]', "starts with an array"),
        ("d.txt", "café".encode("latin-1"), "not UTF-8"),
        ("e.txt", "text".encode("utf-16"), "UTF-16"),
        ("f.txt", b" \n", "no text"),
        ("g.jsonl.gz", gzip.compress(good)[:-9], "g.jsonl.gz"),
        ("h.jsonl.zst", zstd(good)[:-3], "h.jsonl.zst"),
        ("i.csv", b"text\na\n", "got a table"),
        ("lone.bin", b"\0\0", "lone.idx"),
        ("cut.bin", b"\5\0", "do not fit cut.idx"),
        ("big", None, "token id 60000"),
        ("other.parquet", None, "content"),
    ]:
        if contents is not None:
            (runtime.folder / name).write_bytes(contents)
        assert message in runtime.refusal(*PREPARE, f"data.path={name}"), name
    skipping = prepared(runtime, "data.path=a.jsonl", "data.max_skipped=1")
    assert skipping == ids_of(tokenizer, ["One", "Two"])

"""Usage: seeds.py FOLDER. Writes FOLDER/TARGET/, a few small valid inputs for each fuzz target."""

import argparse
import base64
import gzip
import io
import json
import struct
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

sys.path.append(str(Path(__file__).parents[1] / "peers/harness"))
from conversation_files import PARTS_TEMPLATE, REASONING_TEMPLATE, TEMPLATES

Seeds = Iterator[bytes | str]


def config() -> Seeds:
    for path in sorted((Path(__file__).parents[2] / "configs").glob("*.toml")):
        yield path.read_text()
    yield (
        "extends = 'base.toml'\n[strategy.tp]\nsize = 0x2\n[run]\nday = 1979-05-27T07:32:00Z\0"
        "[a]\nb.'c'.\"d\" = {e = [1.5e3, inf, {f = true}]}\ng = '''\n'h'''' # i\n"
        'j = """\\u00e9\\\n"""\n[[a.k]]\nl = 07:32:00.5\0'
        "hsdp=2,tp\0a.b.\"x.y\"=[1,'z']\0strategy.tp.size=text"
    )


def conversations() -> Seeds:
    llava = {
        "id": 1,
        "image": "a.png",
        "system": "Be brief",
        "conversations": [{"from": "human", "value": "é? <image>"}, {"from": "gpt", "value": "A"}],
    }
    parts = [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": "b.png"}}]
    turns = [{"role": "user", "content": parts}, {"role": "assistant", "content": "A", "weight": 1}]
    messages = {"images": ["a.png"], "tools": [], "messages": turns}
    yield json.dumps([llava, messages], indent=1)
    yield json.dumps(messages)
    call = {"name": "f", "arguments": '{"a": 1.5}'}
    used = [{"role": "assistant", "tool_calls": [{"id": "1", "function": call}]}]
    used += [
        {"role": "tool", "content": {"b": []}},
        {"from": "function_call", "value": json.dumps(call)},
    ]
    options = {"tools": '[{"name": "f"}]', "chat_template_kwargs": {"enable_thinking": False}}
    yield json.dumps(
        {"prompt": "<video>Q", "completion": used, "videos": [["1.jpg"]], "fps": 2} | options
    )
    yield json.dumps(
        {"instruction": "Q", "input": "I", "output": "H</think>A", "history": [["a", "b"]]}
    )
    yield f"\ufeff{json.dumps(llava)}\r\n{json.dumps(messages)}\n"


def event_file() -> Seeds:
    start = b"\x09" + bytes(8) + b"\x10"  # the wall time, and the step's key
    yield b"\n".join(start + rest for rest in (b"\x00\x1a", b"\xc8\x01\x2a", b"\xc9\x01\x2a"))


def fasta() -> Seeds:
    text = b"\xef\xbb\xbf; note\n>a b\r\nMKv-.\n ta*\r>c\nAC"
    yield text
    yield gzip.compress(text, mtime=0) + gzip.compress(b"\n>d\nW\n", compresslevel=0, mtime=0)


def table() -> Seeds:
    yield '\ufeffTitle;\r\n;;\r\nSequence;label\r\nMK;1,5\r\n"M\nK";"-2,25e1"\r\n'
    yield "id,sequence,label\np,MKV,H0-\nq,MK,\"[0, 'H']\"\nr,MK,b\ns,MK,M1A:K2G"
    yield gzip.compress(b"label\tsequence\n1.000\tW\n", mtime=0)


def hub() -> Seeds:
    yield "org/name-1.5/folder/a.safetensors@refs/pr/1"
    entry = {"type": "file", "path": "a/b.bin", "size": 3, "oid": "a" * 40}
    yield json.dumps([entry, {"type": "directory"}, entry | {"lfs": {"oid": "b" * 64}}])
    stored = {"size": 3, "blob_id": "a" * 40, "lfs_sha256": "b" * 64}
    yield json.dumps({"format_version": 1, "files": {"a/b.bin": stored}})


def jinja() -> Seeds:
    yield from TEMPLATES.values()
    yield PARTS_TEMPLATE
    yield REASONING_TEMPLATE
    yield (
        "{% macro f(v, n=2) %}{{ f([v, 1.5e3], n - 1) if n else v | tojson(indent=1) }}{% endmacro %}"
        "{% set t | indent(2) %}{{ f(dict(messages[0], a=range(3))) }}{% endset %}"
        "{% filter trim %}{{ t.rsplit(' ', 2) | sort | unique | list }}{{ t | safe + '<' }}{% endfilter %}"
    )
    yield (
        "{% set n = namespace(a=bos_token) %}{% for a, b in [(1, 'é'), (-7 // 2, 'è')] %}"
        "{% set n.a = n.a.replace('s', b) ~ n.a[::-1] | join(b) %}{{ n.a.strip(b) | title }}"
        "{{ loop.get('nextitem', [a]) | first | default(0, true) * 3 <= 2 or x }}{% endfor %}"
    )


def manifest() -> Seeds:
    counters = {"updates": 2, "skipped_in_a_row": 0, "loss_scale": 0.0, "steps_at_loss_scale": 0}
    parameter = {"name": "w", "shape": [2, 3], "export_names": ["w"], "keeps_float32": False}
    source = {"key": "from", "path": "/m", "hash": "1", "config_hash": "2", "is_exported": True}
    yield json.dumps(
        dict.fromkeys(["step", "data_position", "total_steps", "dataset_size"], 2)
        | {
            "format": 1,
            "skipped_samples": 0,
            "counters": counters,
            "weights_only": False,
            "run_dir": "/run",
            "settings": {"optimizer.lr": "0.1"},
            "rank_files": {"rank-00000.safetensors": "3"},
            "model_files": {"config.json": "4"},
            "parameters": [parameter | {"source": ""}],
            "sources": {"base": source},
            "weights_stem": "model",
        }
    )


def npy() -> Seeds:
    values = np.arange(-2, 4).reshape(1, 2, 3)
    for array, version in [(values, 1), (values.astype(">u2").T, 2), (np.array(7, "i1"), 3)]:
        file = io.BytesIO()
        np.lib.format.write_array(file, array, (version, 0))
        yield file.getvalue()


def safetensors_files() -> Seeds:
    tensors = {"a": torch.ones(2, 3), "b": torch.tensor(1), "c": torch.ones(0, 2).bfloat16()}
    file = safetensors.torch.save(tensors, {"format": "pt"})
    yield file
    yield file[8 : 8 + int.from_bytes(file[:8], "little")]


def shards() -> Seeds:
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=form) as tar:
            member, link = tarfile.TarInfo("./d/é.json"), tarfile.TarInfo("./d/é.PNG")
            member.size = 2
            tar.addfile(member, io.BytesIO(b"{}"))
            link.type, link.linkname = tarfile.LNKTYPE, member.name
            tar.addfile(link)
            size = file.tell() + 1024
        yield file.getvalue()[:size]
    yield "exclude:\n- s-09.tar/b\nsplit_parts:\n  val: &a [x]\n  test: *a\n  train:\n  - s-{08..09}.tar"


def text() -> Seeds:
    lines = '\ufeff{"text": "é"}\r\n\n{"text": "b"}\n\nlast'.encode()
    yield from (lines, gzip.compress(lines, mtime=0), pa.compress(lines, "zstd", asbytes=True))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 2, 3)
    yield header + struct.pack("<2i2q3q", 2, 1, 0, 4, 0, 1, 2) + b"|bin|" + bytes(6)


def tokenizer() -> Seeds:
    def step(kind: str, **settings: object) -> dict[str, object]:
        return {"type": kind, **settings}

    def file(model: object, normalizers: object, splitters: object, **more: object) -> str:
        added = [
            {"id": 1, "content": "<s>", "special": True},
            {"id": 2, "content": "<t>", "lstrip": True, "rstrip": True, "single_word": False},
        ]
        return json.dumps(
            {
                "added_tokens": added,
                "normalizer": step("Sequence", normalizers=normalizers),
                "pre_tokenizer": step("Sequence", pretokenizers=splitters),
                "model": model,
                **more,
            }
        )

    def bpe(*tokens: str, **settings: object) -> dict[str, object]:
        vocabulary = {token: i for i, token in enumerate(["a", "b", "ab", "abab", *tokens])}
        return step("BPE", vocab=vocabulary, merges=["a b", ["ab", "ab"]], **settings)

    single = [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}]
    template = step("TemplateProcessing", single=single, special_tokens={"s": {"ids": [1]}})
    strip = step("Strip", content="▁", start=1, stop=1)
    split = step("Split", pattern={"Regex": r"\p{L}+|\s"}, behavior="Isolated", invert=False)
    yield file(
        bpe("Ġ", ignore_merges=True),
        [step("NFC"), step("Lowercase")],
        [split, step("Digits", individual_digits=True), step("ByteLevel", use_regex=True)],
        post_processor=step("RobertaProcessing", cls=["<s>", 1], sep=["b", 1]),
        decoder=step("ByteLevel"),
    )
    yield file(
        bpe("▁", "<0x0A>", unk_token="b", byte_fallback=True, fuse_unk=True),
        [step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")],
        [step("WhitespaceSplit"), step("Metaspace", replacement="▁", prepend_scheme="first")],
        post_processor=step("Sequence", processors=[template]),
        decoder=step("Sequence", decoders=[step("ByteFallback"), step("Fuse"), strip]),
    )
    yield file(bpe("<|startoftext|>", "<|endoftext|>"), [], [])
    nested = r"(?i:a){1,2}+|[^(\s|[.,])&&\P{Han}]\b|(?=\d)"
    yield file(
        bpe("s</w>", end_of_word_suffix="</w>", continuing_subword_prefix=""),
        [step("NFKD"), step("StripAccents"), step("Nmt")],
        [split | {"pattern": {"Regex": nested}}, step("Punctuation", behavior="Contiguous")],
        decoder=step("BPEDecoder", suffix="</w>"),
    )
    words = {"vocab": {"?": 0, "a": 3, "##b": 4}, "unk_token": "?"}
    yield file(
        step("WordPiece", **words, continuing_subword_prefix="##", max_input_chars_per_word=3),
        [step("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True)],
        [step("BertPreTokenizer")],
        post_processor=step("BertProcessing", cls=["<s>", 1], sep=["a", 3]),
        decoder=step("WordPiece", prefix="##", cleanup=True),
    )
    trimming = step("Strip", strip_left=True, strip_right=True)
    yield file(step("WordLevel", **words), [trimming], [step("Whitespace")])

    # This character map replaces a with b. Its trie has the root, the node for a, and the value.
    charsmap = struct.pack("<4I", 12, (ord("a") ^ 1) << 10, 3 << 10 | 1 << 8 | ord("a"), 1 << 31)
    charsmap += b"b\0"
    precompiled = step("Precompiled", precompiled_charsmap=base64.b64encode(charsmap).decode())
    metaspace = step("Metaspace", replacement="▁")
    pieces = ["</s>", "<s>", "<t>", "<unk>", "▁", "b", "bb", "<0x31>"]
    unigram = step("Unigram", unk_id=3, vocab=[[piece, -1.5] for piece in pieces])
    yield file(unigram | {"byte_fallback": True}, [precompiled], [metaspace], decoder=metaspace)
    pieces.append("<pad>")
    yield file(unigram | {"vocab": [[piece, -1.5] for piece in pieces]}, [precompiled], [])

    def field(number: int, data: bytes) -> bytes:
        return bytes([number << 3 | 2, len(data)]) + data

    score, unknown = b"\x15" + struct.pack("<f", -1.5), b"\x18\x02"
    stored = [field(1, piece.encode()) + score + unknown * (piece == "<unk>") for piece in pieces]
    yield b"".join(field(1, piece) for piece in stored) + field(3, field(2, charsmap))


def torch_file() -> Seeds:
    values = torch.arange(12.0).reshape(3, 4)
    weights = {
        "module.a": torch.nn.Parameter(values),
        "module.b": values.T[1:],
        "module.c": torch.ones(1, dtype=torch.uint16).expand(300),
        "module.d": torch.ones(0, 70000),
    }
    beside = argparse.Namespace(rate=0.1, sizes={2**40, -1}, raw=b"x")
    for saved, protocol in [(weights, 2), ({"model": weights, "args": beside}, 4)]:
        file = io.BytesIO()
        torch.save(saved, file, pickle_protocol=protocol)
        yield file.getvalue()
        yield zipfile.ZipFile(file).read("archive/data.pkl")


def graph() -> Seeds:
    """Each seed has one block, since inputs are cut at 8 KiB."""
    root = Path(__file__).resolve().parents[2]
    sys.path.insert(0, str(root / "plugins/models/transformers/tracer"))
    from runtime_tracer.serialize import serialize
    from runtime_tracer.trace import trace
    from transformers import AutoConfig

    sizes = {"vocab_size": 16, "hidden_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
    for kind in ("gpt2", "llama"):
        traced = serialize(trace(AutoConfig.for_model(kind, **sizes, max_position_embeddings=32)))
        for parameter in traced["parameters"]:
            parameter |= {"name": "w", "stored_names": ["w"]}
        for step in (step for unit in traced["units"] for step in unit["steps"]):
            step["module"] = ""
        traced |= {"config": {}, "tokenizer": None, "made_with": "", "tokenizer_hash": ""}
        yield json.dumps(traced, separators=(",", ":"))


def main() -> None:
    makers = [config, conversations, event_file, fasta, graph, hub, jinja, manifest, npy]
    makers += [shards, table, text, tokenizer, torch_file]
    named = {make.__name__: make for make in makers} | {"safetensors": safetensors_files}
    for target, make in named.items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(
                seed.encode() if isinstance(seed, str) else seed
            )


if __name__ == "__main__":
    main()

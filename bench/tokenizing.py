"""Compares the `text` dataset with the tokenizers library, each on one core."""

import json
import os
import subprocess
import sysconfig
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download
from report import print_table
from sides import PROGRAM, SideFailed, on_cores
from tokenizers import Tokenizer
from workloads import ROOT

TOKENIZERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
DOCUMENT_CHARACTERS = 4000


def documents_in(files: list[Path]) -> list[str]:
    text = "".join(path.read_text(errors="ignore") for path in files)
    return [text[at : at + DOCUMENT_CHARACTERS] for at in range(0, len(text), DOCUMENT_CHARACTERS)]


def indexing_seconds(tokenizer: str, corpus: Path) -> float:
    """Returns how much longer a launch takes while it still has to read, tokenize and index."""
    command = [PROGRAM, "run", str(ROOT / "configs/text.toml"), f"model.tokenizer={tokenizer}"]
    command += ["model.vocab_size=51200", "model.hidden_size=8", "train.steps=0"]
    command += ["checkpoint.enabled=false", "data.validation_fraction=0", "run.device=cpu"]
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        command += [f"data.path={corpus}", f"data.cache_dir={scratch}", "data.streaming=false"]
        for launch in range(2):
            started = time.perf_counter()
            done = subprocess.run(
                [*command, f"run.dir={scratch}/{launch}"], capture_output=True, check=False
            )
            seconds.append(time.perf_counter() - started)
            if done.returncode != 0:
                raise SideFailed(done.stderr.decode())
    return seconds[0] - seconds[1]


def library_seconds(tokenizer: str, documents: list[str]) -> float:
    """The texts are already in memory, and the fastest call computes no offsets."""
    loaded = Tokenizer.from_file(f"{tokenizer}/tokenizer.json")
    started = time.perf_counter()
    for first in range(0, len(documents), 1000):
        loaded.encode_batch_fast(documents[first : first + 1000])
    return time.perf_counter() - started


def measure(arguments: Namespace, folder: Path) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    standard_library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    documents = documents_in([arguments.text] if arguments.text else standard_library)
    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    corpus = folder / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    columns: dict[str, dict[str, str]] = {"runtime": {}, "tokenizers": {}, "ratio": {}}
    for name in TOKENIZERS:
        tokenizer = snapshot_download(name, allow_patterns=["*token*.json", "config.json"])
        with on_cores(1):
            rounds = [
                (indexing_seconds(tokenizer, corpus), library_seconds(tokenizer, documents))
                for _ in range(arguments.rounds)
            ]
        ours, theirs = map(median, zip(*rounds, strict=True))
        columns["runtime"][name] = f"{megabytes / ours:.1f}"
        columns["tokenizers"][name] = f"{megabytes / theirs:.1f}"
        columns["ratio"][name] = f"{theirs / ours:.1f} ×"
    title = f"tokenizing: MB/s on one core, for {megabytes:.1f} MB of text"
    print_table(title, columns, {name: name for name in TOKENIZERS})

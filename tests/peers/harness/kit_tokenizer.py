"""Runs the kit's tokenizer through run_tokenizer.cpp, and compares it with the library's."""

import json
import random
import subprocess

from conftest import BUILD


def run_kit(file, texts=(), ids=()):
    """`file` is the text of a tokenizer.json."""
    request = f'{{"file": {file}, "texts": {json.dumps(texts)}, "ids": {json.dumps(ids)}}}\n'
    result = subprocess.run(
        [BUILD / "tests/run_tokenizer"],
        input=request.encode(),
        stdout=subprocess.PIPE,
        timeout=300,
        check=True,
    )
    return json.loads(result.stdout)


def assert_same_as_library(tokenizer, texts):
    """Decodes the texts' ids, and also random ones, which cut characters and words apart."""
    expected = [tokenizer.encode(text).ids for text in texts]
    generator = random.Random(0)
    seen = sorted({one for ids in expected for one in ids})
    lists = [*expected, *(generator.choices(seen, k=generator.randint(1, 6)) for _ in texts)]
    # The library's BPEDecoder panics if no token is left.
    special = {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    lists = [ids for ids in lists if set(ids) - special]
    reply = run_kit(tokenizer.to_str(), texts, lists)
    assert "refusal" not in reply, reply["refusal"]
    for text, ours, theirs in zip(texts, reply["ids"], expected, strict=True):
        assert ours == theirs, ascii(text)
    for ids, ours in zip(lists, reply["texts"], strict=True):
        assert ours == tokenizer.decode(ids), ids

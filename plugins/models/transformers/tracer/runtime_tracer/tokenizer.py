"""Asks transformers what its class for a tokenizer makes of the tokenizer's files."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from .export import first_line

PARTS = ("added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder", "model")


def describe_tokenizer(folder: Path, trusts_code: bool) -> dict[str, Any]:
    """Returns the parts that differ from tokenizer.json. Data of token ids needs none of this."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_code)
        if not hasattr(tokenizer, "backend_tokenizer"):
            return {"refusal": f"its class {type(tokenizer).__name__} has no tokenizer.json form"}
        built = json.loads(tokenizer.backend_tokenizer.to_str())
        file, stored = folder / "tokenizer.json", {}
        if file.exists():
            stored = json.loads(Tokenizer.from_file(str(file)).to_str())
    except Exception as error:  # noqa: BLE001, since a tokenizer may raise anything
        return {"refusal": f"transformers cannot load it ({first_line(error)})"}
    named = {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)}
    parts = {
        part: built[part] for part in PARTS if part not in stored or built[part] != stored[part]
    }
    return {"parts": parts, "named_tokens": named, "padding_side": tokenizer.padding_side}

"""The kit's models, steps and decoders give the ids and texts of the tokenizers library."""

import base64
import itertools
import json
import random
import string
import struct

import pytest
from conversation_files import WORDS
from inputs import downloaded, varied_texts
from kit_tokenizer import assert_same_as_library, run_kit
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as splitters
from transformers import AutoTokenizer

# These are controls, unusual spaces and marks, and signs that some step treats specially.
RARE = (
    "\0\x01\x0b\x1c\x7f\x85\xad\u180e\u200b\u200d\u2028\ufeff\ufffd\ue000\u0301\u0323\u093e\u20dd"
)
RARE += "▁ſⒶ²٣_-^$&|[]()、。`'#가ｶﾞ㐀\U0002b820"


def texts(count, more=()):
    generator = random.Random(1)
    parts = [*RARE, *"  \n\r\taAbz19.,", "the", "``", "1234567", "do not", "n't", *more * 3]
    mixed = ["".join(generator.choices(parts, k=generator.randint(1, 9))) for _ in range(count)]
    return ["", " ", "a" * 150, *varied_texts(count), *mixed]


TEXTS = texts(250)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def revealing(normalizer=None, splitter=None):
    """Its ids show every byte of every word, and where the words end."""
    vocabulary = {token: i for i, token in enumerate(BYTES)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True, end_of_word_suffix="\x02"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.decoder = decoders.ByteFallback()
    return tokenizer


def name_of(step):
    return ascii(step)[:70]


@pytest.mark.parametrize(
    "normalizer",
    [
        *[normalizers.NFC(), normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD()],
        *[normalizers.Lowercase(), normalizers.StripAccents(), normalizers.Nmt()],
        *[normalizers.Strip(), normalizers.Strip(left=False), normalizers.Strip(right=False)],
        normalizers.ByteLevel(),
        normalizers.BertNormalizer(),
        normalizers.BertNormalizer(strip_accents=False, handle_chinese_chars=False),
        normalizers.BertNormalizer(clean_text=False, lowercase=False),
        normalizers.Replace("``", '"'),
        normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "),
        normalizers.Replace(Regex(r"\A +| +\z"), ""),
    ],
    ids=name_of,
)
def test_normalizers(normalizer):
    """Metaspace shows whether the text still starts at its first character."""
    first = splitters.Metaspace("@", prepend_scheme="first", split=False)
    assert_same_as_library(revealing(normalizer, first), TEXTS)


@pytest.mark.parametrize(
    "splitter",
    [
        *[splitters.Whitespace(), splitters.WhitespaceSplit(), splitters.BertPreTokenizer()],
        *[splitters.Digits(), splitters.Digits(True), splitters.CharDelimiterSplit("a")],
        *[splitters.ByteLevel(), splitters.ByteLevel(False, use_regex=False)],
        *[splitters.Metaspace(), splitters.Metaspace(prepend_scheme="never", split=False)],
        splitters.Sequence(
            [splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme="first")]
        ),
        *map(splitters.Punctuation, BEHAVIORS),
        *[
            splitters.Split(pattern, behavior, invert)
            for pattern in (" ", Regex(r"\p{L}*"))
            for behavior in BEHAVIORS
            for invert in (False, True)
        ],
    ],
    ids=name_of,
)
def test_pre_tokenizers(splitter):
    assert_same_as_library(revealing(splitter=splitter), TEXTS)


@pytest.mark.parametrize(
    "pattern",
    [
        WORDS,
        r" ?[^(\s|[.,!?。、])]+",
        r"[\p{Han}]+|[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]+|[^\S\n]|[^a[^\p{L}]]{2}",
        r"\p{N}{1,3}+|a{2}?b|\p{^L}{,2}\.|z{1,2}?|{",
        r"\d{1,3}(?=(?:\d{3})*\b)|\B.",
        r"(?=(\d{3})+(?!\d))",
        r"\s+$|^.|\h+|\v|\u0301",
        r"\w+|[\W]{2}",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[一-龥ࠀ-一]+|[]a-]""",
        r"(?i)s|(?<=a)b|(?-i:z)",
    ],
    ids=range(10),
)
def test_patterns_mean_what_they_mean_in_oniguruma(pattern):
    splitter = splitters.Split(Regex(pattern), "isolated")
    assert_same_as_library(revealing(splitter=splitter), TEXTS)


def trained(model, trainer, splitter, decoder, **settings):
    """It has seen only some of the characters, so the others are unknown."""
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoder
    learner = trainer(vocab_size=400, special_tokens=["<unk>"], show_progress=False, **settings)
    tokenizer.train_from_iterator(varied_texts(60), learner)
    return tokenizer


def unigram(byte_fallback):
    """Its scores tie often, and it lacks the token for one byte."""
    generator = random.Random(0)
    marked = [text.replace(" ", "▁") for text in varied_texts(60)]
    pieces = {text[i : i + n] for text in marked for i in range(0, len(text), 3) for n in (1, 2, 4)}
    scored = [(piece, -generator.randint(1, 4)) for piece in [*sorted(pieces), *BYTES[1:]]]
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), *scored], 0, byte_fallback))
    tokenizer.pre_tokenizer = splitters.Metaspace(split=not byte_fallback)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    steps += [decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps) if byte_fallback else decoders.Metaspace()
    return tokenizer


def affixed_bpe(decoder, **affixes):
    model = models.BPE(unk_token="<unk>", **affixes)
    return trained(model, trainers.BpeTrainer, splitters.BertPreTokenizer(), decoder, **affixes)


def bpe_with_some_bytes(fuse_unk):
    vocabulary = {token: i for i, token in enumerate(["<unk>", "t", "h", "th", *BYTES[:0xE0]])}
    options = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": fuse_unk}
    return Tokenizer(models.BPE(vocabulary, [("t", "h")], **options))


MODELS = {
    "unigram": lambda: unigram(False),
    "unigram with bytes": lambda: unigram(True),
    "word piece": lambda: trained(
        models.WordPiece(unk_token="<unk>", max_input_chars_per_word=9),
        trainers.WordPieceTrainer,
        splitters.BertPreTokenizer(),
        decoders.WordPiece(),
    ),
    "word level": lambda: trained(
        models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, splitters.Whitespace(), None
    ),
    "suffix": lambda: affixed_bpe(decoders.BPEDecoder(), end_of_word_suffix="</w>"),
    "prefix": lambda: affixed_bpe(
        decoders.WordPiece(cleanup=False), continuing_subword_prefix="##"
    ),
    "fused unknowns": lambda: bpe_with_some_bytes(True),
    "single unknowns": lambda: bpe_with_some_bytes(False),
}


@pytest.mark.parametrize("kind", MODELS)
def test_models_with_their_decoders_and_added_tokens(kind):
    tokenizer = MODELS[kind]()
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.add_special_tokens(["<s>", AddedToken("</s>", rstrip=True, lstrip=True)])
    added = [AddedToken("\n\n", normalized=False), AddedToken("<t>", rstrip=True), "do not"]
    tokenizer.add_tokens([*added, AddedToken("zb", single_word=True)])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>")]
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), processors.BertProcessing(*ends)]
    )
    assert_same_as_library(tokenizer, texts(500, ("<s>", "</s>", "<T>", "zb", "\n\n", "<unk>")))


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
    ],
)
def test_published_tokenizers_as_transformers_builds_them(name):
    tokenizer = AutoTokenizer.from_pretrained(downloaded(name, weights=False))
    special = tuple(tokenizer.all_special_tokens[:7])
    assert_same_as_library(tokenizer.backend_tokenizer, texts(500, special))


@pytest.mark.parametrize(
    "model",
    [
        models.Unigram([("?", 0), ("<s>", 0), *((one, -9) for one in "<s>")], 0),
        models.WordPiece({"?": 0, "<s>": 1, "<": 2, "##s": 3, "##>": 4}, unk_token="?"),
        models.BPE({"?": 0, "<s>": 1, "<": 2, "s": 3, ">": 4}, [], ignore_merges=True),
    ],
    ids=["unigram", "word piece", "whole words"],
)
def test_a_spelled_special_token_stays_text_though_the_vocabulary_has_it(model):
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    reply = run_kit(tokenizer.to_str(), ["<s>"])
    assert (reply["ids"], reply["plain_ids"]) == ([[1]], [[2, 3, 4]])


@pytest.mark.parametrize("kind", ["unigram", "unigram with bytes", "word piece", "word level"])
def test_a_continuation_keeps_its_first_space(kind):
    tokenizer = MODELS[kind]()
    reply = run_kit(tokenizer.to_str(), ids=[tokenizer.encode("a").ids])
    assert (reply["texts"], reply["continuations"]) == (["a"], [" a"])


def splitting(pattern):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return {"pre_tokenizer": step}


def mapping(charsmap):
    encoded = base64.b64encode(charsmap).decode()
    return {"normalizer": {"type": "Precompiled", "precompiled_charsmap": encoded}}


def test_what_is_not_supported_is_refused_by_name():
    twice = {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}] * 2}
    for changes, message in [
        ({"model": {"type": "Tiktoken"}}, '"Tiktoken", expected BPE'),
        ({"model": {"type": "Unigram", "vocab": [["a", 0]], "alpha": 0.1}}, '"alpha"'),
        ({"model": {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 1}}, "unk_id is 1"),
        ({"model": {"type": "WordLevel", "vocab": {}, "unk_token": "?"}}, 'neither "text" nor'),
        ({"normalizer": {"type": "Stem"}}, '"Stem" is not supported'),
        (mapping(struct.pack("<2I", 8, 0)), "damaged"),  # the trie is cut off
        (mapping(struct.pack("<2I", 4, 1 << 8)), "damaged"),  # a key has no replacement
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"UnicodeScripts" is not supported'),
        ({"post_processor": twice}, "repeats the text"),
        ({"decoder": {"type": "CTC"}}, '"CTC" is not supported'),
        ({"decoder": {"type": "Fuse", "gap": 1}}, '"gap"'),
        (splitting("(?m:.)"), "the group (?m"),
        (splitting("[[:alpha:]]"), "a POSIX class"),
        (splitting(r"(a)\1"), r"it has \1"),
    ]:
        file = json.loads(revealing().to_str()) | changes
        assert message in run_kit(json.dumps(file), ["text"])["refusal"]


@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
def test_time_is_linear_with_a_vocabulary_of_gemmas_size(kind):
    """Each text takes a fraction of a second, and quadratic work would take a minute."""
    lengths = (itertools.product(string.ascii_lowercase, repeat=n) for n in range(1, 5))
    tokens = list(map("".join, itertools.islice(itertools.chain(*lengths), 2**18)))
    model = {"type": kind, "vocab": [[token, -3] for token in tokens], "unk_id": 0}
    if kind == "BPE":
        merges = [[token[:-1], token[-1]] for token in tokens[26:]]
        model = {"type": kind, "vocab": {t: i for i, t in enumerate(tokens)}, "merges": merges}
    added = ["\n", *(f"<unused{i}>" for i in range(6000))]
    file = {
        "model": model,
        "normalizer": {"type": "NFC"},
        "added_tokens": [
            {"id": 2**18 + i, "content": token, "rstrip": True} for i, token in enumerate(added)
        ],
    }
    letters = "".join(random.Random(0).choices(string.ascii_lowercase, k=300_000))
    long = [letters, "a" * 300_000, "<unused1" * 40_000, "\n" * 300_000, "\u0301\u0323" * 150_000]
    assert max(run_kit(json.dumps(file), long)["seconds"]) < 5

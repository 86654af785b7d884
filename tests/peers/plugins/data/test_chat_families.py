"""Conversations get transformers' ids with each family's kind of tokenizer and template."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from conversation_files import (
    VLM,
    answers_of,
    save_decoder,
    trained_tokenizer,
    turns,
    write_records,
)
from inputs import downloaded, varied_texts
from tokenizers import AddedToken, Tokenizer
from transformers import CohereTokenizer, GemmaTokenizer, TokenizersBackend
from transformers.utils import chat_template_utils


def retrained(tokenizer_class, kind):
    """The class builds its own steps around a small vocabulary."""
    model = json.loads(trained_tokenizer(kind).to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    return tokenizer_class(vocab=model["vocab"], merges=merges).backend_tokenizer


def published(name):
    return Tokenizer.from_file(str(downloaded(name, weights=False) / "tokenizer.json"))


def each_turn(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def stripping(*tokens):
    return [AddedToken(token, rstrip=True, normalized=False) for token in tokens]


def verbatim(*tokens):
    return [AddedToken(token, normalized=False) for token in tokens]


HEADED = each_turn("<open>{{ m.role }}\n{{ m.content | trim }}<end>\n")
# Each has a tokenizer, its special and its ordinary added tokens, and a template written for this
# test. <end> ends an answer.
FAMILIES = {
    "gemma": (
        lambda: retrained(GemmaTokenizer, "prepended"),
        ["<open>", "<end>"],
        verbatim("\n", "\n\n", "\t", "▁▁"),
        "<s>" + HEADED.replace("m.role", "{'assistant': 'model'}.get(m.role, m.role)"),
    ),
    "phi3": (
        lambda: trained_tokenizer("prepended"),
        stripping("<user>", "<assistant>", "<end>"),
        verbatim("\t"),
        each_turn("<{{ m.role }}>\n{{ m.content }}<end>\n") + "</s>",
    ),
    "olmo2": (
        lambda: trained_tokenizer("bytes"),
        ["<end>"],
        [],
        "<end>"
        + each_turn(
            "<|{{ m.role }}|>\n{{ m.content ~ ('<end>' if m.role == 'assistant') }}"
            "{{ '\\n' if not loop.last }}"
        ),
    ),
    "granite": (
        lambda: trained_tokenizer("bytes"),
        ["<role>", "</role>", "<end>"],
        [],
        "<role>system</role>It is {{ strftime_now('%B %d, %Y') }}.<end>\n"
        + each_turn("<role>{{ m.role }}</role>{{ m.content }}<end>\n"),
    ),
    "smollm3": (
        lambda: trained_tokenizer("bytes"),
        ["<open>", "<end>"],
        [],
        "<open>system\n{{ strftime_now('%d %B %Y') }}\n\n"
        + each_turn(
            "<open>{{ m.role }}\n{% if m.role == 'user' %}{{ m.content }}<end>{% else %}"
            "{% generation %}{{ m.content.lstrip('\\n') }}<end>{% endgeneration %}{% endif %}"
        ),
    ),
    "cohere": (
        lambda: retrained(CohereTokenizer, "bytes"),
        ["<end>"],
        verbatim("<TURN>", "<USER>", "<ASSISTANT>"),
        "<s>" + each_turn("<TURN><{{ m.role | upper }}>{{ m.content.strip() }}<end>"),
    ),
    "unigram": (lambda: published("google-t5/t5-small"), ["<open>", "<end>"], [], HEADED),
    "word piece": (
        lambda: published("google-bert/bert-base-uncased"),
        ["<open>", "<end>"],
        [],
        HEADED,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_are_transformers_and_only_answers_count(runtime, monkeypatch, family):
    today = SimpleNamespace(now=lambda: datetime(2024, 7, 26, tzinfo=UTC))
    monkeypatch.setattr(chat_template_utils, "datetime", today)
    build, special, ordinary, template = FAMILIES[family]
    backend = build()
    backend.add_special_tokens(special)
    backend.add_tokens(ordinary)
    tokenizer = TokenizersBackend(tokenizer_object=backend, chat_template=template)
    save_decoder(runtime, tokenizer)
    texts = [text for text in varied_texts(240) if text.strip()]
    talks = [turns(*texts[i : i + 4]) for i in range(0, len(texts) - 3, 4)]
    talks.append(turns("red?", "circle", "red", "the circle"))
    write_records(runtime, [{"messages": talk} for talk in talks])
    samples = runtime.prepare(*VLM)
    for talk, sample in zip(talks, samples, strict=True):
        assert sample["input_ids"].tolist() == tokenizer.apply_chat_template(talk)["input_ids"]
    answers = tokenizer.decode(answers_of(samples[-1])).split("<end>")
    assert [text.strip() for text in answers] == ["circle", "the circle", ""]

"""Token ids and chat formats, against tokenizers and Jinja."""

import pytest
import vlm_reference as reference
from conversation_files import (
    CODE,
    CONVERSATIONS,
    SPECIAL,
    TEMPLATES,
    VLM,
    answers_of,
    save_decoder,
    trained_tokenizer,
    turns,
    wrapped,
    write_records,
)
from inputs import downloaded, varied_texts
from tokenizers import (
    Tokenizer,
)
from tokenizers import pre_tokenizers as splitters


@pytest.mark.parametrize(
    "kind",
    [
        "bytes",
        "prepended",
        "metaspace",
        "unknowns",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
    ],
)
def test_ids_are_those_of_tokenizers_and_spelled_tokens_stay_text(runtime, kind):
    tokenizer = (
        Tokenizer.from_file(str(downloaded(kind, weights=False) / "tokenizer.json"))
        if "/" in kind
        else trained_tokenizer(kind)
    )
    end = "<|endoftext|>" if "/" in kind else "</s>"
    texts = [
        *varied_texts(3000),
        *CODE,
        "",
        f"a{end}b",
        f" {end}{end}",
        "<|im_start|>x<|im_end|>",
        "x" * 3000,
    ]
    folder = runtime.folder / "model"
    reference.decoder_config("llama", vocab_size=tokenizer.get_vocab_size()).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(
        f"{{% for m in messages %}}{{{{ m.content + '{end}' }}}}{{% endfor %}}"
    )
    write_records(runtime, [{"messages": turns(text, text)} for text in texts])
    samples = runtime.prepare(*VLM, "data.max_length=99999", "prepare.file_samples=9999")

    stop = tokenizer.token_to_id(end)
    tokenizer.encode_special_tokens = True
    first = tokenizer.encode_batch(texts, add_special_tokens=False)
    if kind == "metaspace":
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme="never", split=False)
    second = tokenizer.encode_batch(texts, add_special_tokens=False)
    for text, sample, question, answer in zip(texts, samples, first, second, strict=True):
        assert sample["input_ids"].tolist() == [*question.ids, stop, *answer.ids, stop], text


@pytest.mark.parametrize(
    ("name", "kind", "end"),
    [
        ("chatml", "bytes", "<|im_end|>"),
        ("llama3", "bytes", "<|eot_id|>"),
        ("mistral", "metaspace", "</s>"),
        ("vicuna", "prepended", "</s>"),
    ],
)
def test_formats_are_the_chat_templates_and_only_answers_count(runtime, name, kind, end):
    tokenizer = wrapped(trained_tokenizer(kind), TEMPLATES[name])
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"messages": talk} for talk in CONVERSATIONS])
    for talk, sample in zip(CONVERSATIONS, runtime.prepare(*VLM), strict=True):
        assert sample["input_ids"].tolist() == tokenizer.apply_chat_template(talk)["input_ids"]
        supervised = tokenizer.decode(answers_of(sample)).split(end)
        assert [text.strip() for text in supervised] == [
            *(t["content"] for t in talk if t["role"] == "assistant"),
            "",
        ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "chatml",
            "<s><|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n",
        ),
        (
            "llama3",
            (
                "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
                "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
                "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
            ),
        ),
        ("mistral", "<s>[INST]S\n\nQ[/INST]A</s>"),
        ("vicuna", "<s>S USER: Q ASSISTANT: A</s>"),
        ("plain", "<s>A\n"),
    ],
)
def test_the_formats_that_are_built_in(runtime, name, text):
    tokenizer = wrapped(trained_tokenizer("bytes"))
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"messages": turns("Q", "A")}])
    (sample,) = runtime.prepare(*VLM, f"model.chat_format={name}", "model.system_prompt=S")
    assert tokenizer.decode(sample["input_ids"]) == text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{% include 'other' %}", "got include"),
        (
            "{% for m in messages %}## {{ m.role }}: {{ m.content }}\n{% endfor %}",
            "no special token follows",
        ),
        ("{{ messages[1].content }}</s>", "drops a question"),
        ("{{ messages | wordwrap }}", "wordwrap is not supported"),
        ("{{ messages[0].content }}</s>", "drops or repeats an answer"),
        ("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", "less nesting"),
        ("{{ 1" + " + 1" * 4000 + " }}", "drops or repeats an answer"),
    ],
    ids=range(8),
)
def test_an_unknown_format_is_refused(runtime, template, message):
    save_decoder(runtime, wrapped(trained_tokenizer("bytes"), template))
    write_records(runtime, [{"messages": CONVERSATIONS[0]}])
    refusal = runtime.refusal("prepare", "exp.toml", "--out=none", *VLM)
    assert message in refusal
    assert "model.chat_format" in refusal


def test_a_records_system_prompt_counts_and_a_language_model_reads_a_mark_as_text(runtime):
    tokenizer = wrapped(trained_tokenizer("bytes"), TEMPLATES["chatml"])
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"system": "Arr", "messages": turns("<image>?", "A")}])
    (sample,) = runtime.prepare(*VLM)
    talk = turns("Arr", "<image>?", "A", first="system")
    assert tokenizer.decode(sample["input_ids"]) == tokenizer.apply_chat_template(
        talk, tokenize=False
    )
    assert SPECIAL.index("<image>") not in sample["input_ids"]

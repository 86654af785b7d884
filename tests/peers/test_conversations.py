"""Tokens, chat formats and pixels, against tokenizers, Jinja and transformers' processors."""

import importlib
import io
import json
import sys
import tarfile

import numpy as np
import pytest
import torch
import vlm_reference as reference
from inputs import downloaded, picture, varied_texts
from PIL import Image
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
from transformers import (
    AutoModelForCausalLM,
    AutoProcessor,
    AutoTokenizer,
    CLIPImageProcessorPil,
    LlavaForConditionalGeneration,
    LlavaImageProcessorPil,
    LlavaProcessor,
    PixtralImageProcessorPil,
    TokenizersBackend,
)

VLM = ["model.plugin=vlm", "model.from=model", "data.plugin=conversations", "data.path=talk.jsonl"]
SPECIAL = [
    *[
        "<unk>",
        "<s>",
        "</s>",
        "<|im_start|>",
        "<|im_end|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
    ],
    *["<image>", "<|eot_id|>", "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"],
]
CODE = [
    "def f(x):\n    return x**2  # <tool> é\n\n",
    "a<tool>b <pad>  c",
    "      ",
    "\u2581x\u2028",
    "</s",
]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def learned(kind):
    """The pipelines of Llama 3 and Qwen2, of Llama 2, and of newer Mistrals."""
    is_bytes = kind == "bytes"
    options = (
        {"ignore_merges": True}
        if is_bytes
        else {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": kind != "unknowns"}
    )
    tokenizer = Tokenizer(models.BPE(**options))
    words = splitters.Sequence(
        [splitters.Split(Regex(WORDS), "isolated"), splitters.ByteLevel(False, use_regex=False)]
    )
    tokenizer.pre_tokenizer = words if is_bytes else splitters.Metaspace()
    alphabet = splitters.ByteLevel.alphabet() if is_bytes else list("abcdefghijklmnopqrstuvwxyz")
    fallback = [] if is_bytes else [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=SPECIAL + fallback,
        initial_alphabet=alphabet,
        limit_alphabet=300 if is_bytes else 70,
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [*varied_texts(200), *CODE, "USER: ASSISTANT: user assistant\n\n"], trainer
    )
    stored = json.loads(tokenizer.to_str())
    stored["added_tokens"] = stored["added_tokens"][: len(SPECIAL)]
    tokenizer = Tokenizer.from_str(json.dumps(stored))
    tokenizer.decoder = decoders.ByteLevel()
    if is_bytes:
        tokenizer.normalizer = normalizers.NFC()
    else:
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    if kind == "prepended":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        tokenizer.pre_tokenizer = None
    if kind == "metaspace":
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_tokens(
        [
            AddedToken("<tool>", normalized=False),
            AddedToken("<pad>", normalized=False, lstrip=True, rstrip=True),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def wrapped(tokenizer, template=None):
    return TokenizersBackend(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_decoder(runtime, tokenizer):
    reference.decoder_config("llama", vocab_size=len(tokenizer)).save_pretrained(
        runtime.folder / "model"
    )
    tokenizer.save_pretrained(runtime.folder / "model")


def write_records(runtime, records):
    (runtime.folder / "talk.jsonl").write_text(
        "".join(json.dumps(record) + "\n" for record in records)
    )


def turns(*texts, first=None):
    roles = ([first] if first else []) + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def answers_of(sample):
    assert ((sample["labels"] == sample["input_ids"]) | (sample["labels"] == -100)).all()
    return sample["labels"][sample["labels"] >= 0].tolist()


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
        else learned(kind)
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


# Written for these tests, with the constructs that published templates use.
TEMPLATES = {
    "chatml": """{%- if tools %}{{- tools | tojson(indent=2) }}
{%- elif messages[0]['role'] != 'system' %}
    {{- '<|im_start|>system\\nBe kind.<|im_end|>\\n' }}
{%- endif %}
{# one turn after the other #}
{%- for m in messages if m.role in ['system', "user", 'assistant'] %}
    {%- if not m.tool_calls and 'tool_calls' not in m %}
<|im_start|>{{ m.role }}
{% generation %}{{ m['content'] if m.content is string }}<|im_end|>{% endgeneration %}

    {% endif %}
{%- endfor %}
""",
    "llama3": """{{- bos_token }}
{%- if date_string is not defined %}{% set date_string = "1 Jan " ~ (2000 + 6 * 4) %}{% endif %}
{%- if messages[0].role == 'system' %}{% set opening = messages[0].content|trim %}{% set messages = messages[1:] %}
{%- else %}{% set opening = "" %}{% endif %}
{{- "<|start_header_id|>system<|end_header_id|>\\n\\n" "Date: " + date_string + "\\n\\n" + opening + "<|eot_id|>" -}}
{% for m in messages %}{% set head = '<|start_header_id|>' + m.role + '<|end_header_id|>\\n\\n' %}
{{- head + m.content | trim + '<|eot_id|>' }}{% endfor %}""",
    "mistral": """{%- set state = namespace(seen=0, note=none) %}
{%- set questions = messages | selectattr("role", "equalto", "user") | list %}
{{- bos_token }}
{%- for m in messages %}
  {%- if m.role == 'system' %}{% set state.note = m.content.strip() %}
  {%- elif (m.role == 'user') != (state.seen % 2 == 0) %}{{ raise_exception('roles must alternate') }}
  {%- else %}{% set state.seen = state.seen + 1 %}
    {%- if m.role == 'user' %}[INST] {{ state.note + '\\n\\n' if state.note is not none and m == questions[-1] else '' }}{{ m.content }}[/INST]
    {%- else %} {{ m.content|trim + eos_token }}{% endif %}
  {%- endif %}
{%- endfor %}""",
    "vicuna": """{% set names = {'user': 'USER', "assistant": 'assistant'.upper()} %}{{ bos_token }}
{%- for m in messages %}{{ names[m.role] ~ ': ' if m.role != 'system' }}{{ m.content }}
{{- eos_token if m.role.startswith('a') else ' ' }}{% endfor %}""",
}
TALKS = [
    turns("Why?", "The red circle"),
    turns("Be brief. ", " naïve 猫\n", "It's é", "and\n\nthen?", "2024!", first="system"),
]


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
    tokenizer = wrapped(learned(kind), TEMPLATES[name])
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"messages": talk} for talk in TALKS])
    for talk, sample in zip(TALKS, runtime.prepare(*VLM), strict=True):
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
    tokenizer = wrapped(learned("bytes"))
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"messages": turns("Q", "A")}])
    (sample,) = runtime.prepare(*VLM, f"model.chat_format={name}", "model.system_prompt=S")
    assert tokenizer.decode(sample["input_ids"]) == text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{% macro f() %}{% endmacro %}", "got macro"),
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
    save_decoder(runtime, wrapped(learned("bytes"), template))
    write_records(runtime, [{"messages": TALKS[0]}])
    refusal = runtime.refusal("prepare", "exp.toml", "--out=none", *VLM)
    assert message in refusal
    assert "model.chat_format" in refusal


PARTS_TEMPLATE = (
    "{% for m in messages %}{{ '[INST]' if m.role == 'user' }}"
    "{% for part in m.content %}{{ image_token if part.type == 'image' else part.text }}{% endfor %}"
    "{{ '[/INST]' if m.role == 'user' else eos_token }}{% endfor %}"
)


# As Pixtral's, it takes a list only for a question.
PIXTRAL_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}"
    "{% else %}[INST]{% for part in m.content %}{{ part.text if part.type == 'text' else '[IMG]' }}"
    "{% endfor %}[/INST]{% endif %}{% endfor %}"
)


def pixtral_processor():
    """Its module takes one function from torchvision's image processor, which Pillow's has too."""
    package = "transformers.models.pixtral."
    sys.modules[package + "image_processing_pixtral"] = sys.modules[
        PixtralImageProcessorPil.__module__
    ]
    return importlib.import_module(package + "processing_pixtral").PixtralProcessor


def save_llava(runtime, kind):
    tokenizer = wrapped(learned("metaspace"))
    decoder = reference.decoder_config("mistral", vocab_size=len(tokenizer))
    token = "[IMG]" if kind == "pixtral" else "<image>"
    template = PARTS_TEMPLATE.replace("image_token", repr(token))
    encoder = reference.encoder_config("pixtral" if kind == "pixtral" else "clip_vision_model")
    model = reference.random_llava(encoder, decoder, image_token_index=SPECIAL.index(token))
    if kind == "pixtral":
        images = PixtralImageProcessorPil(
            size={"longest_edge": 24}, patch_size={"height": 4, "width": 4}
        )
        processor = pixtral_processor()(images, tokenizer, patch_size=4, chat_template=template)
    else:
        sizes = {
            "size": {"shortest_edge": 14 if kind == "clip" else 12},
            "crop_size": {"height": 12, "width": 12},
        }
        images = (
            CLIPImageProcessorPil(**sizes, image_mean=[0.1, 0.5, 0.6])
            if kind == "clip"
            else LlavaImageProcessorPil(**sizes, do_pad=True)
        )
        processor = LlavaProcessor(
            images, tokenizer, 4, "default", template, num_additional_image_tokens=1
        )
    for part in (model, processor):
        part.save_pretrained(runtime.folder / "model")
    for i, size in enumerate([(50, 21), (9, 14), (24, 24), (7, 100)]):
        picture(i, *size).save(runtime.folder / f"{i}.png")
    return model, processor


def with_parts(*contents):
    """A number stands for that picture."""
    return turns(
        *[
            [
                {"type": "text", "text": p}
                if isinstance(p, str)
                else {"type": "image", "image": f"{p}.png"}
                for p in parts
            ]
            for parts in contents
        ]
    )


def processed(processor, talk, **options):
    return processor.apply_chat_template(
        talk, tokenize=True, return_dict=True, return_tensors="pt", **options
    )


PICTURE_TALKS = [
    with_parts([0, "What?"], ["A circle"]),
    with_parts(["This ", 1, " or", 3], ["That"], [2], ["Red"]),
    with_parts(["None"], ["Good"]),
]


@pytest.mark.parametrize("kind", ["pixtral", "clip", "padded"])
def test_pixels_and_image_tokens_are_the_processors(runtime, monkeypatch, kind):
    monkeypatch.chdir(runtime.folder)
    _, processor = save_llava(runtime, kind)
    write_records(runtime, [{"messages": talk} for talk in PICTURE_TALKS])
    run, _ = runtime.train(*VLM, "train.steps=1")
    exported = type(processor).from_pretrained(runtime.export(run), backend="pil")
    for talk, sample in zip(PICTURE_TALKS, runtime.prepare(*VLM), strict=True):
        for expected in (processed(processor, talk), processed(exported, talk)):
            assert sample["input_ids"].tolist() == expected["input_ids"][0].tolist()
            if "pixel_values" in sample:
                torch.testing.assert_close(sample["pixel_values"], expected["pixel_values"])
            if "image_sizes" in expected:
                assert (
                    sample["image_sizes"].tolist()
                    == torch.as_tensor(expected["image_sizes"]).tolist()
                )


def test_a_template_that_takes_lists_only_for_questions(runtime):
    save_llava(runtime, "pixtral")
    write_records(runtime, [{"messages": talk} for talk in PICTURE_TALKS])
    expected = runtime.prepare(*VLM)
    (runtime.folder / "model/chat_template.jinja").write_text(PIXTRAL_TEMPLATE)
    torch.testing.assert_close(runtime.prepare(*VLM), expected)


def test_tiles_and_their_tags(runtime):
    _, processor = save_llava(runtime, "padded")
    write_records(
        runtime, [{"messages": with_parts([0], ["A"])}, {"messages": with_parts([1], ["A"])}]
    )
    tags = [
        "model.add_tile_tag=true",
        "model.add_image_start_end_tag=true",
        "model.pad_to_square=false",
    ]
    wide, small = runtime.prepare(*VLM, "model.num_tiles=3", *tags)
    whole = picture(0, 50, 21)
    sheet = whole.resize((24, 12))
    tiles = [sheet.crop((0, 0, 12, 12)), sheet.crop((12, 0, 24, 12)), whole.resize((12, 12))]
    torch.testing.assert_close(
        wide["pixel_values"], processor.image_processor(tiles, return_tensors="pt").pixel_values
    )
    rows = "<image>" * 9
    text = (
        f"<s>[INST]<img><tile_1>{rows}<tile_2>{rows}<tile_global_thumbnail>{rows}</img>[/INST]A</s>"
    )
    assert processor.tokenizer.decode(wide["input_ids"]) == text
    assert len(small["pixel_values"]) == 2 + 1  # 9 x 14 is nearer to 1 x 2 than to a square


def test_every_way_to_store_a_conversation_gives_the_same_sample(runtime):
    save_llava(runtime, "pixtral")
    messages = with_parts([1, "What?"], ["A"], [0, "And"], ["B"])
    write_records(runtime, [{"messages": messages}] * 2)
    expected = runtime.prepare(*VLM)
    said = [
        ("gpt", "Hi"),
        ("human", "What?\n<image>"),
        ("gpt", "A"),
        ("human", "<image>\nAnd"),
        ("gpt", "B"),
    ]
    llava = {
        "id": 1,
        "image": ["1.png", "0.png"],
        "conversations": [{"from": f, "value": v} for f, v in said],
    }
    marked = {
        "images": ["1.png", "0.png"],
        "messages": turns("<image>What?", "A", "<image>And", "B"),
    }
    (runtime.folder / "lists").mkdir()
    (runtime.folder / "lists/llava.json").write_text(
        "\ufeff" + json.dumps([llava, llava], indent=2), newline="\r\n"
    )
    (runtime.folder / "marked.jsonl").write_text(
        f"\ufeff{json.dumps(marked)}\n\n{json.dumps(llava)}", newline="\r\n"
    )
    with tarfile.open(runtime.folder / "a.tar", "w") as tar:
        for key, record, parts in [
            ("a", llava["conversations"], ("2.png", "10.png")),
            ("b", llava, ("1.png", "0.png")),
        ]:
            for part, source in zip(parts, ("1.png", "0.png"), strict=True):
                tar.add(runtime.folder / source, f"{key}.{part}")
            info = tarfile.TarInfo(f"{key}.json")
            info.size = len(data := json.dumps(record).encode())
            tar.addfile(info, io.BytesIO(data))
    for settings in (
        ["data.path=lists", "data.image_folder=."],
        ["data.path=marked.jsonl"],
        ["data.path=a.tar"],
    ):
        torch.testing.assert_close(runtime.prepare(*VLM, *settings), expected, rtol=0, atol=0)


def test_truncation_keeps_pictures_whole_and_is_reported(runtime):
    save_llava(runtime, "pixtral")
    exif = Image.Exif()
    exif[274] = 6
    picture(0, 21, 50).save(runtime.folder / "0.png", exif=exif)
    write_records(
        runtime,
        [{"messages": talk} for talk in [*PICTURE_TALKS, with_parts([1], ["A"], [2], ["B"])]],
    )
    whole = runtime.prepare(*VLM)
    cut = runtime.prepare(*VLM, "data.max_length=32")
    assert [len(sample.get("pixel_values", [])) for sample in cut] == [1, 1, 0, 1]
    for before, after in zip(whole, cut, strict=True):
        length = len(after["input_ids"])
        assert length <= 32
        assert after["input_ids"].tolist() == before["input_ids"][:length].tolist()
    result = runtime.attempt(
        "run", "exp.toml", *VLM, "data.max_length=32", "train.steps=1", "train.batch_samples=4"
    )
    assert result.returncode == 0, result.stderr
    lengths = [len(sample["input_ids"]) for sample in cut]
    shortened = sum(
        length < len(sample["input_ids"]) for length, sample in zip(lengths, whole, strict=True)
    )
    assert (
        f"{shortened} are cut at data.max_length = 32, and 1 have no answer left" in result.stderr
    )
    _, metrics = runtime.train(
        *VLM, "data.max_length=32", "train.steps=1", f"train.batch_tokens={sum(lengths)}"
    )
    assert (metrics[0]["samples"], metrics[0]["tokens"]) == (4, sum(lengths))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": "x", "image": "9.png", "messages": turns("<image>", "A")}, '(id "x"): the picture'),
        ({"image": "0.png", "messages": turns("Q", "A")}, "0 <image> marks and 1 pictures"),
        ({"messages": turns("<image><image>", "A")}, "2 <image> marks and 0 pictures"),
        ({"messages": turns("Q", "A", first="robot")}, 'got the role "robot"'),
        ({"messages": turns("Q", 4)}, "a turn's text is number"),
        ({"text": "Q"}, "expected a list of turns"),
        ({"video": "a.mp4", "messages": turns("Q", "A")}, 'it has "video"'),
        ({"messages": [{"role": "assistant", "content": "A", "weight": 0}]}, "the weight 0"),
        ('{"messages": [}', "not valid JSON"),
    ],
)
def test_a_bad_record_is_named(runtime, line, message):
    save_llava(runtime, "clip")
    good = json.dumps({"messages": TALKS[0]})
    (runtime.folder / "talk.jsonl").write_text(
        f"{good}\n\n{line if isinstance(line, str) else json.dumps(line)}\n{good}"
    )
    refusal = runtime.refusal("run", "exp.toml", *VLM, "train.steps=1")
    assert "talk.jsonl:3: " in refusal
    assert message in refusal
    if not isinstance(line, str):
        assert len(runtime.prepare(*VLM, "data.max_skipped=1")) == 2


@torch.no_grad()
def assert_answers_alike(runtime, model, inputs, tokenizer, *settings):
    """Each cached step's logits against one pass over the whole answer."""
    printed = runtime(
        "sample", "exp.toml", "--out=said", *VLM, "sample.save_logits=true", *settings
    )
    answer = json.loads((runtime.folder / "said/answers.jsonl").read_text())
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer["ids"][:-1]])], 1)
    expected = model(**{**inputs, "input_ids": ids, "attention_mask": None}).logits[
        0, -len(answer["ids"]) :
    ]
    got = torch.tensor(np.load(runtime.folder / "said/answer-000000.logits.npy"))
    assert (got - expected).norm() < 1e-4 * expected.norm()
    assert answer["ids"] == expected.argmax(1).tolist()
    assert answer["answer"] == tokenizer.decode(answer["ids"], skip_special_tokens=True).strip()
    assert printed.strip() == answer["answer"]
    return answer


def test_sampling_with_pictures_and_a_window(runtime, monkeypatch):
    monkeypatch.chdir(runtime.folder)
    _, processor = save_llava(runtime, "pixtral")
    write_records(runtime, [{"messages": talk} for talk in PICTURE_TALKS])
    run, _ = runtime.train(*VLM, "model.sliding_window=20", "train.steps=30", "optimizer.lr=0.01")
    model = LlavaForConditionalGeneration.from_pretrained(runtime.export(run))
    inputs = processed(processor, PICTURE_TALKS[1][:1], add_generation_prompt=True)
    prompt = [
        "sample.prompt=This <image> or<image>",
        "sample.image=[1.png,3.png]",
        f"model.from={run}/exported",
    ]
    answer = assert_answers_alike(runtime, model, inputs, processor.tokenizer, *prompt)
    assert (answer["answer"], answer["ended"]) == ("That", True)


def test_the_published_smollm2(runtime):
    folder = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    question = "What is the capital of France?"
    inputs = tokenizer.apply_chat_template(
        turns(question), add_generation_prompt=True, return_tensors="pt"
    )
    settings = [f"model.from={folder}", f"sample.prompt={question}", "sample.max_new_tokens=20"]
    assert "Paris" in assert_answers_alike(runtime, model, inputs, tokenizer, *settings)["answer"]


def test_a_joined_model_gets_an_image_token_that_transformers_knows(runtime, monkeypatch):
    monkeypatch.chdir(runtime.folder)
    tokenizer = wrapped(learned("bytes"), TEMPLATES["chatml"])
    stored = json.loads(tokenizer.backend_tokenizer.to_str().replace("<image>", "<other>"))
    tokenizer = wrapped(Tokenizer.from_str(json.dumps(stored)), TEMPLATES["chatml"])
    decoder = reference.random_decoder("llama", vocab_size=len(tokenizer))
    for part in (decoder, tokenizer):
        part.save_pretrained("model")
    picture(0, 20, 15).save("0.png")
    write_records(runtime, [{"messages": with_parts([0, "What?"], ["A"])}])
    encoder = [
        "vision_model_type=clip_vision_model",
        "vision_hidden_size=8",
        "vision_num_attention_heads=2",
        "vision_image_size=8",
    ]
    joined = [
        *VLM,
        *(
            f"model.{key}"
            for key in [*encoder, "vision_patch_size=4", "vision_intermediate_size=8"]
        ),
    ]
    run, _ = runtime.train(*joined, "train.steps=0")
    model = LlavaForConditionalGeneration.from_pretrained(runtime.export(run))
    table = decoder.lm_head.weight
    torch.testing.assert_close(
        model.lm_head.weight, torch.cat([table, table.mean(0, keepdim=True)])
    )

    processor = AutoProcessor.from_pretrained(run / "exported", backend="pil")
    text = processor.apply_chat_template(with_parts([0, "What?"], ["A"]))
    assert text == tokenizer.apply_chat_template(turns("<image>\nWhat?", "A"), tokenize=False)
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in model.generation_config.eos_token_id
    inputs = processor(
        text=text, images=Image.open("0.png"), add_special_tokens=False, return_tensors="pt"
    )
    (sample,) = runtime.prepare(*joined)
    assert sample["input_ids"].tolist() == inputs["input_ids"][0].tolist()
    expected = model(**inputs, labels=sample["labels"][None]).loss.item()
    assert runtime.evaluate(*joined, f"run.dir={run}") == pytest.approx(expected, rel=1e-5)

    shaped = ["model.num_tiles=4", "model.add_tile_tag=true", "model.system_prompt=Hi"]
    run, _ = runtime.train(*joined, *shaped, "train.steps=0")
    again = runtime.prepare(*VLM, f"model.from={runtime.export(run)}")
    torch.testing.assert_close(again, runtime.prepare(*joined, *shaped))


def test_a_records_system_prompt_counts_and_a_language_model_reads_a_mark_as_text(runtime):
    tokenizer = wrapped(learned("bytes"), TEMPLATES["chatml"])
    save_decoder(runtime, tokenizer)
    write_records(runtime, [{"system": "Arr", "messages": turns("<image>?", "A")}])
    (sample,) = runtime.prepare(*VLM)
    talk = turns("Arr", "<image>?", "A", first="system")
    assert tokenizer.decode(sample["input_ids"]) == tokenizer.apply_chat_template(
        talk, tokenize=False
    )
    assert SPECIAL.index("<image>") not in sample["input_ids"]

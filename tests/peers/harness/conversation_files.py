"""Tiny tokenizers, chat templates, model folders and records, for the tests of conversations."""

import importlib
import json
import sys

import vlm_reference as reference
from inputs import random_image, varied_texts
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
    CLIPImageProcessorPil,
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


def trained_tokenizer(kind):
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


def assert_refusals(runtime, messages):
    """The first records of talk.jsonl are each refused with their message."""
    result = runtime.attempt("prepare", "exp.toml", "--out=few", *VLM, "data.max_skipped=99")
    for line, message in enumerate(messages, 1):
        (report,) = [text for text in result.stderr.splitlines() if f"talk.jsonl:{line}: " in text]
        assert message in report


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
# Like Qwen3's, it keeps reasoning only after the last question, and always opens the last answer with it.
REASONING_TEMPLATE = """{%- macro open(role) %}{{ '<|im_start|>' ~ role ~ '\\n' }}{% endmacro %}
{%- set asked = namespace(at=0) %}
{%- for m in messages | reverse %}
  {%- if m.role != 'user' %}{% continue %}{% endif %}
  {%- set asked.at = messages | length - loop.index %}{% break %}
{%- endfor %}
{%- if tools %}{{ open('tools') }}{{ tools | map('tojson') | join('\\n') }}<|im_end|>{% endif %}
{%- for m in messages %}
  {{- open(m.role) }}
  {%- if m.role == 'assistant' %}
    {#- answer #}
    {%- set pieces = m.content.split('</think>') %}
    {%- set thought = m.reasoning_content or (pieces[:-1] | join).replace('<think>', '') %}
    {%- if loop.index0 > asked.at and (thought or loop.last) %}
      {{- '<think>' + thought.strip() + '</think>\\n' }}
    {%- endif %}
    {{- pieces[-1].lstrip('\\n') }}
    {%- for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
    {{- '<|im_end|>\\n' }}
    {#- end #}
  {%- else %}{{ m.content }}{{ '<|im_end|>\\n' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- open('assistant') }}{{ '<think></think>\\n' if enable_thinking is false }}
{%- endif %}"""
CONVERSATIONS = [
    turns("Why?", "The red circle"),
    turns("Be brief. ", " naïve 猫\n", "It's é", "and\n\nthen?", "2024!", first="system"),
]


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
    tokenizer = wrapped(trained_tokenizer("metaspace"))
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
        random_image(i, *size).save(runtime.folder / f"{i}.png")
    return model, processor


def with_parts(*contents):
    """A number means the image file of that name."""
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


IMAGE_CONVERSATIONS = [
    with_parts([0, "What?"], ["A circle"]),
    with_parts(["This ", 1, " or", 3], ["That"], [2], ["Red"]),
    with_parts(["None"], ["Good"]),
]

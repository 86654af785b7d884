"""The files around tokenizer.json are obeyed as in transformers, or refused, and exports keep them."""

import json

import pytest
import vlm_reference as reference
from conversation_files import VLM, trained_tokenizer, turns, wrapped, write_records
from tokenizers import AddedToken
from transformers import AutoTokenizer, GenerationConfig

TEMPLATE = "{% for m in messages %}{{ bos_token + m.content + eos_token }}{% endfor %}"
TALK = turns("the <new> a<old> red<new>", "circle <old>")


def save_model(runtime, tokenizer, model_type="llama"):
    decoder = reference.random_decoder(model_type, vocab_size=tokenizer.get_vocab_size() + 2)
    for part in (decoder, wrapped(tokenizer, TEMPLATE)):
        part.save_pretrained(runtime.folder / "model")
    write_records(runtime, [{"messages": TALK}])


def update(runtime, name, **values):
    path = runtime.folder / "model" / name
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def assert_ids_are_transformers(runtime):
    """Also in an export, which is returned."""
    (sample,) = runtime.prepare(*VLM)
    export = runtime.export(runtime.train(*VLM, "train.steps=0")[0])
    for folder in (runtime.folder / "model", export):
        expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(TALK)["input_ids"]
        assert sample["input_ids"].tolist() == expected
    return export


@pytest.mark.parametrize("place", ["tokenizer.json", "added_tokens.json", "tokenizer_config.json"])
def test_added_tokens_count_wherever_they_are_listed(runtime, place):
    tokenizer = trained_tokenizer("prepended")
    if place == "tokenizer.json":
        tokenizer.add_tokens([AddedToken("<new>", normalized=True)])
    save_model(runtime, tokenizer)
    size = tokenizer.get_vocab_size()
    if place == "added_tokens.json":
        update(runtime, place, **{"<new>": size})
        update(runtime, "special_tokens_map.json", eos_token="<|im_end|>", pad_token="<gap>")
    if place == "tokenizer_config.json":
        listed = {size: {"content": "<new>", "normalized": False, "lstrip": True}}
        update(runtime, place, added_tokens_decoder=listed)
        update(runtime, "special_tokens_map.json", eos_token="<|im_end|>")
    export = assert_ids_are_transformers(runtime)
    source, copy = map(AutoTokenizer.from_pretrained, (runtime.folder / "model", export))
    assert copy.get_vocab() == source.get_vocab()
    assert copy.special_tokens_map == source.special_tokens_map


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("llama", {"legacy": False}), ("llama", {"add_prefix_space": False}), ("mistral", {})],
)
def test_llamas_class_builds_its_own_steps(runtime, model_type, settings):
    save_model(runtime, trained_tokenizer("prepended"), model_type)
    update(runtime, "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", **settings)
    export = assert_ids_are_transformers(runtime)
    (export / "config.json").unlink()  # as beside adapters
    alone, source = map(AutoTokenizer.from_pretrained, (export, runtime.folder / "model"))
    assert alone.apply_chat_template(TALK) == source.apply_chat_template(TALK)


def test_what_may_change_ids_and_is_not_obeyed_is_refused(runtime):
    save_model(runtime, trained_tokenizer("prepended"))
    stored = json.loads((runtime.folder / "model/tokenizer.json").read_text())
    loose = [token | {"normalized": True} for token in stored["added_tokens"]]
    for name, values, message in [
        ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
        ("tokenizer_config.json", {"keep_accents": False}, 'unknown key "keep_accents"'),
        ("tokenizer_config.json", {"tokenizer_class": "BertTokenizer"}, "Qwen2Tokenizer"),
        ("tokenizer_config.json", {"added_tokens_decoder": {3: {"content": "<x>"}}}, "the id 3"),
        ("tokenizer.json", {"model": stored["model"] | {"dropout": 0.1}}, "dropout"),
        ("tokenizer.json", {"normalizer": {"type": "NFC", "strict": True}}, '"strict"'),
        ("tokenizer.json", {"added_tokens": loose}, "normalized = true"),
    ]:
        path = runtime.folder / "model" / name
        sound = path.read_text()
        update(runtime, name, **values)
        assert message in runtime.refusal("prepare", "exp.toml", "--out=none", *VLM)
        path.write_text(sound)


def test_an_export_keeps_stop_tokens_and_named_templates(runtime):
    tokenizer = trained_tokenizer("bytes")
    save_model(runtime, tokenizer)
    for name in ("chat_template.jinja", "generation_config.json"):
        (runtime.folder / "model" / name).unlink()
    named = [{"name": "default", "template": TEMPLATE}, {"name": "rag", "template": "R"}]
    update(runtime, "tokenizer_config.json", chat_template=named)
    update(runtime, "config.json", eos_token_id=[0, 5])
    export = runtime.export(runtime.train(*VLM, "model.chat_format=chatml", "train.steps=0")[0])
    ends = [0, 5, *map(tokenizer.token_to_id, ["</s>", "<|im_end|>"])]
    assert GenerationConfig.from_pretrained(export).eos_token_id == sorted(ends)
    templates = AutoTokenizer.from_pretrained(export).chat_template
    assert templates["rag"] == "R"
    assert "<|im_end|>" in templates["default"]


def test_keys_that_loading_left_behind_are_accepted_and_a_secret_is_not_exported(runtime):
    save_model(runtime, trained_tokenizer("prepended"))
    left = {"fix_mistral_regex": True, "use_auth_token": "hf_secret", "our_note": 1}
    update(runtime, "tokenizer_config.json", **left)
    assert "model.harmless_keys" in runtime.refusal("run", "exp.toml", *VLM, "train.steps=0")
    run, _ = runtime.train(*VLM, "train.steps=0", "model.harmless_keys=our_note")
    assert "hf_secret" not in (runtime.export(run) / "tokenizer_config.json").read_text()

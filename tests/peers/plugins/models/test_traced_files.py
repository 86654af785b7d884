"""When the transformers plugin needs Python, and the files that it reads and writes."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import causal_lms
import pytest
import torch
import vlm_reference
from causal_lms import TRACED, random_model, tiny_config, trace_here, write_samples
from conftest import IS_EXHAUSTIVE, PROGRAM
from conversation_files import TEMPLATES, trained_tokenizer, turns, wrapped, write_records
from inputs import downloaded
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from vlm_reference import SGD

PLAIN = ["model.plugin=transformers", "model.from=model"]
CHAT = ["data.plugin=conversations", "data.path=talk.jsonl"]


@pytest.fixture(autouse=True)
def python(monkeypatch):
    monkeypatch.setenv("RUNTIME_PYTHON", sys.executable)


def save_model(runtime, kind="llama", **overrides):
    model = random_model(tiny_config(kind, num_hidden_layers=1, **overrides))
    model.save_pretrained(runtime.folder / "model")
    write_samples(runtime.folder)
    return model


def test_python_is_needed_once(runtime, monkeypatch):
    """Gemma's class builds another tokenizer than its tokenizer.json describes."""
    tokenizer = wrapped(trained_tokenizer("prepended"), TEMPLATES["vicuna"])
    save_model(runtime, "gemma2", vocab_size=len(tokenizer) + 8)
    tokenizer.save_pretrained(runtime.folder / "model")
    settings = runtime.folder / "model/tokenizer_config.json"
    settings.write_text(settings.read_text().replace("TokenizersBackend", "GemmaTokenizer"))
    talk = turns("the  red circle", "a Circle")
    write_records(runtime, [{"messages": talk}] * 3)
    run = ["run", "exp.toml", *PLAIN, *CHAT, *SGD, "run.dir=run", "--nproc=2", "--strategy=fsdp"]

    monkeypatch.setenv("RUNTIME_PYTHON", "no-such-python")
    assert "pip install torch" in runtime.refusal(*run)
    monkeypatch.setenv("RUNTIME_PYTHON", sys.executable)
    assert runtime.attempt(*run).stderr.count("tracing the model") == 1
    monkeypatch.setenv("RUNTIME_PYTHON", "no-such-python")
    (sample, *_) = runtime.prepare(*PLAIN, *CHAT)  # from the cache
    shutil.rmtree(runtime.folder / "cache")
    runtime(*run, "train.steps=4")  # from the run's checkpoint
    runtime("export", "run", "exported")
    (again, *_) = runtime.prepare(*PLAIN, *CHAT, "model.from=run/checkpoints/step-4")

    assert not (runtime.folder / "exported/graph.json").exists()
    for folder in ("model", "exported"):
        expected = AutoTokenizer.from_pretrained(runtime.folder / folder).apply_chat_template(talk)
        assert sample["input_ids"].tolist() == again["input_ids"].tolist() == expected["input_ids"]
    assert expected["input_ids"] != tokenizer.apply_chat_template(talk)["input_ids"]


def test_a_named_tokenizer_that_does_not_load_is_refused(runtime):
    save_model(runtime)
    (runtime.folder / "words").mkdir()
    (runtime.folder / "words/tokenizer.json").write_text("{}")
    message = runtime.refusal("run", "exp.toml", *PLAIN, *SGD, "model.tokenizer=words")
    assert "model.tokenizer" in message
    assert "transformers cannot load it" in message


REMOTE_CODE = """
import pathlib
from transformers import LlamaConfig, LlamaForCausalLM

pathlib.Path("{witness}").touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_repositorys_code_runs_only_on_request(runtime):
    model = save_model(runtime)
    folder, witness = runtime.folder / "model", runtime.folder / "ran"
    (folder / "own.py").write_text(REMOTE_CODE.format(witness=witness))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )
    assert "model.trust_remote_code" in runtime.refusal("run", "exp.toml", *PLAIN, *SGD)
    assert not witness.exists()
    run, metrics = runtime.train(*PLAIN, *SGD, "model.trust_remote_code=true")
    expected = vlm_reference.loss_of(model, write_samples(runtime.folder)[:3])
    assert metrics[0]["loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert witness.exists() and (runtime.export(run) / "own.py").exists()


def test_new_weights_start_as_in_transformers(runtime):
    config = tiny_config("gpt2", n_embd=128)
    config.save_pretrained(runtime.folder / "model")
    trace_here(runtime.folder)
    write_samples(runtime.folder)
    anew = ["model.plugin=transformers", "model.config=model", "model.graph=trace/graph.json"]
    run, _ = runtime.train(*anew, *SGD, "train.steps=0")
    ours = causal_lms.loaded(runtime.export(run)).state_dict()
    for name, theirs in AutoModelForCausalLM.from_config(config).state_dict().items():
        assert ours[name].std() == pytest.approx(theirs.std(), rel=0.05), name
        assert ours[name].mean() == pytest.approx(theirs.mean(), abs=theirs.std() / 10), name


def test_weights_as_they_are_published(runtime):
    """GPT-2's file is that of the base model, and has the attention's masks."""
    model = save_model(runtime, "gpt2")
    trace_here(runtime.folder)
    path = runtime.folder / "model/model.safetensors"
    tensors = {name.removeprefix("transformer."): x for name, x in load_file(path).items()}
    save_file(tensors | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, path)
    _, metrics = runtime.train(*TRACED, *SGD)
    expected = vlm_reference.loss_of(model, write_samples(runtime.folder)[:3])
    assert metrics[0]["loss"] == pytest.approx(expected.item(), rel=1e-5)

    run = ["run", "exp.toml", *TRACED, *SGD]
    assert "only 128 positions" in runtime.refusal(
        *run, "data.plugin=synthetic", "data.shape.length=129"
    )
    save_file(tensors | {"lm_head.weight": tensors["wte.weight"] + 1}, path)
    assert "tie_word_embeddings" in runtime.refusal(*run)


def test_overrides_are_obeyed_or_refused(runtime):
    save_model(runtime)
    trace_here(runtime.folder)
    run = ["run", "exp.toml", *TRACED, *SGD]
    assert "another config" in runtime.refusal(
        *run, "model.config_overrides='{\"rms_norm_eps\": 1}'"
    )
    assert "JSON object" in runtime.refusal(*run, "model.config_overrides=eps")
    with pytest.raises(causal_lms.Refused, match="rms_norm_epsilon, which LlamaConfig lacks"):
        trace_here(runtime.folder, new_keys=["rms_norm_epsilon"])
    with pytest.raises(causal_lms.Refused, match="inside rope_parameters"):
        trace_here(runtime.folder, new_keys=["rope_scaling"])


def test_an_encoder_with_a_decoder_and_a_format_without_questions_are_refused(runtime):
    tiny_config("bart", is_encoder_decoder=True).save_pretrained(runtime.folder / "model")
    with pytest.raises(causal_lms.Refused, match="has an encoder and a decoder"):
        trace_here(runtime.folder)
    assert "vicuna" in runtime.refusal("run", "exp.toml", *PLAIN, *SGD, "model.chat_format=plain")


def test_the_names_of_older_releases_load(runtime):
    """transformers 4 saved Gemma 3's tower with one more prefix."""
    config = tiny_config("gemma3")
    config.text_config = tiny_config("gemma3_text", num_hidden_layers=1)
    model = random_model(config)
    model.save_pretrained(runtime.folder / "model")
    trace_here(runtime.folder)
    write_samples(runtime.folder)
    path = runtime.folder / "model/model.safetensors"
    old = {
        n.replace("vision_tower.", "vision_tower.vision_model."): x
        for n, x in load_file(path).items()
    }
    assert "vision_tower.vision_model.post_layernorm.weight" in old
    save_file(old, path)
    run, _ = runtime.train(*TRACED, *SGD, "train.steps=0")
    torch.testing.assert_close(
        causal_lms.loaded(runtime.export(run)).state_dict(), model.state_dict()
    )


def test_an_interrupted_trace_leaves_nothing_behind(runtime, monkeypatch):
    save_model(runtime)
    scratch = runtime.folder / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("XDG_CACHE_HOME", str(runtime.folder / "cache"))

    def is_tracing():
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if bytes(scratch) in file.read_bytes():
                    return True
        return False

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with subprocess.Popen(
        [PROGRAM, "run", "exp.toml", *PLAIN, *SGD], cwd=runtime.folder
    ) as process:
        wait_until(is_tracing)
        process.kill()
    wait_until(lambda: not is_tracing())
    assert not list(scratch.glob("runtime-trace-*"))
    assert not list(runtime.folder.glob("cache/runtime/graph-*"))


def test_a_graph_file_holds_only_operators_that_compute(runtime):
    save_model(runtime)
    text = json.dumps(trace_here(runtime.folder))
    for old, new, message in [
        ('"add.Tensor"', '"from_file"', "may not hold the operator from_file"),
        ('"add.Tensor"', '"add_.Tensor"', "may not hold the operator add_.Tensor"),
        ('"add.Tensor"', '"add.out"', "may not hold the operator add.out"),
        ('"add.Tensor"', '"runtime.linear"', "do not fit runtime.linear"),
        ('{"value": 1}', '{"value": 9999}', "got 9999"),
        ('"format": 1', '"format": 2', "format 1"),
        ('"head":', "", "parse error"),
    ]:
        assert old in text
        (runtime.folder / "trace/graph.json").write_text(text.replace(old, new))
        refusal = runtime.refusal("run", "exp.toml", *TRACED, *SGD)
        assert message in refusal and "trace/graph.json" in refusal


@pytest.mark.skipif(not IS_EXHAUSTIVE, reason="it trains 260M parameters")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_models(runtime, name):
    folder = downloaded(name)
    talks = [turns(f"What is {n} and {n}?", f"In short: it is {2 * n}.") for n in range(12)]
    write_records(runtime, [{"messages": talk} for talk in talks[8:]])
    (runtime.folder / "talk.jsonl").rename(runtime.folder / "held-out.jsonl")
    write_records(runtime, [{"messages": talk} for talk in talks[:8]])
    settings = ["model.plugin=transformers", f"model.from={name}", *CHAT, "train.batch_samples=4"]
    settings += ["model.chat_format=vicuna"] * ("gpt2" in name) + ["validation.path=held-out.jsonl"]
    samples = runtime.prepare(*settings, "data.path=held-out.jsonl")

    def loss_in_transformers(path):
        # In fp32, PyTorch's sum over the vocabulary drops the smallest terms of a loss near 0.
        model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float64)
        return vlm_reference.loss_of(model, samples).item()

    before = runtime.evaluate(*settings)
    assert before == pytest.approx(loss_in_transformers(folder), rel=1e-5)
    run, metrics = runtime.train(*settings, "train.steps=6", "optimizer.lr=1e-4")
    after = loss_in_transformers(runtime.export(run))
    print(name, before, loss_in_transformers(folder), after)
    assert metrics[-1]["val_loss"] == pytest.approx(after, rel=1e-4)
    assert after < before / 2

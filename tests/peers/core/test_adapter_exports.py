"""Exported adapters, as PEFT's automatic classes and diffusers' pipelines load them."""

import copy
import json
import shutil

import flux_reference
import pytest
import torch
import vlm_reference as reference
from conftest import ROOT
from diffusers import FlowMatchEulerDiscreteScheduler, FluxPipeline
from peft import AutoPeftModelForCausalLM, PeftModel
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from vlm_reference import SGD, VLM, loaded

TOKENIZER = ROOT / "data/garments/tokenizer.json"


def test_a_pipeline_applies_flux_adapters_at_their_scale(runtime):
    base = flux_reference.random_base(1, 1)
    base.save_pretrained(runtime.folder / "base")
    flux_reference.write_samples(runtime.folder)
    run, _ = runtime.train(
        *["model.plugin=flux_controlnet", "model.from=base", "model.train_base=true", *SGD],
        *["lora.targets=[*.to_k,*.proj_mlp]", "lora.rank=2", "lora.alpha=14"],
    )
    runtime("export", run, "merged", "--merge")
    expected = type(base).from_pretrained(runtime.folder / "merged").state_dict()
    assert any(not torch.allclose(expected[n], w, atol=1e-4) for n, w in base.state_dict().items())

    out = runtime.export(run, "--max-shard-size=1KB")
    by_peft = PeftModel.from_pretrained(copy.deepcopy(base), out).merge_and_unload()
    torch.testing.assert_close(by_peft.state_dict(), expected)
    pipeline = FluxPipeline(FlowMatchEulerDiscreteScheduler(), *[None] * 5, transformer=base)
    pipeline.load_lora_weights(out, weight_name="pytorch_lora_weights.safetensors")
    base.fuse_lora()
    base.unload_lora()
    torch.testing.assert_close(base.state_dict(), expected)


@pytest.mark.parametrize("is_tied", [False, True])
@torch.no_grad()
def test_an_untrained_end_token_needs_a_head_that_trains(runtime, is_tied):
    end = Tokenizer.from_file(str(TOKENIZER)).token_to_id("<|im_end|>")
    model = reference.random_decoder("llama", vocab_size=400, tie_word_embeddings=is_tied)
    model.save_pretrained(runtime.folder / "model")
    shutil.copy(TOKENIZER, runtime.folder / "model")
    turns = [{"role": "user", "content": "What?"}, {"role": "assistant", "content": "a coat"}]
    (runtime.folder / "talks.jsonl").write_text(json.dumps({"messages": turns}) + "\n")
    lora = [*VLM, *SGD, "model.chat_format=chatml", "lora.targets=[*.q_proj]"]
    talks = [*lora, "data.plugin=conversations", "data.path=talks.jsonl"]
    runtime.train(*talks)

    head = model.lm_head.weight
    head[390:] = head[end] + 0.01 * head.std() * torch.randn(10, head.shape[1])
    model.save_pretrained(runtime.folder / "model")
    refusal = runtime.refusal("run", "exp.toml", *talks)
    assert all(part in refusal for part in ("<|im_end|>", "10 other tokens", "lora.also_train"))
    samples = reference.write_samples(runtime.folder, model.config)
    assert all(end not in sample["labels"] for sample in samples)
    runtime.train(*lora)

    run, _ = runtime.train(*talks, "lora.also_train=[*.lm_head]")
    runtime("export", run, "merged", "--merge")
    merged, out = loaded(type(model), runtime.folder / "merged"), runtime.export(run)
    assert not torch.allclose(merged.lm_head.weight[end], head[end], atol=1e-3)
    config = json.loads((out / "adapter_config.json").read_text())
    assert config["task_type"] == "CAUSAL_LM"
    ids = AutoTokenizer.from_pretrained(out).apply_chat_template(turns, return_tensors="pt")
    assert end in ids["input_ids"]
    adapted = AutoPeftModelForCausalLM.from_pretrained(out)
    torch.testing.assert_close(adapted(**ids).logits, merged(**ids).logits, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(adapted.merge_and_unload().state_dict(), merged.state_dict())

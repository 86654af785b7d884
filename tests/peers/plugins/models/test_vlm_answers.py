"""Sampled answers and exported folders, against transformers."""

import json

import numpy as np
import pytest
import torch
import vlm_reference as reference
from conversation_files import (
    IMAGE_CONVERSATIONS,
    TEMPLATES,
    VLM,
    processed,
    save_llava,
    trained_tokenizer,
    turns,
    with_parts,
    wrapped,
    write_records,
)
from inputs import downloaded, random_image
from PIL import Image
from tokenizers import (
    Tokenizer,
)
from transformers import (
    AutoModelForCausalLM,
    AutoProcessor,
    AutoTokenizer,
    LlavaForConditionalGeneration,
)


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


def test_sampling_with_images_and_a_window(runtime, monkeypatch):
    monkeypatch.chdir(runtime.folder)
    _, processor = save_llava(runtime, "pixtral")
    write_records(runtime, [{"messages": talk} for talk in IMAGE_CONVERSATIONS])
    run, _ = runtime.train(*VLM, "model.sliding_window=20", "train.steps=30", "optimizer.lr=0.01")
    model = LlavaForConditionalGeneration.from_pretrained(runtime.export(run))
    inputs = processed(processor, IMAGE_CONVERSATIONS[1][:1], add_generation_prompt=True)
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
    tokenizer = wrapped(trained_tokenizer("bytes"), TEMPLATES["chatml"])
    stored = json.loads(tokenizer.backend_tokenizer.to_str().replace("<image>", "<other>"))
    tokenizer = wrapped(Tokenizer.from_str(json.dumps(stored)), TEMPLATES["chatml"])
    decoder = reference.random_decoder("llama", vocab_size=len(tokenizer))
    for part in (decoder, tokenizer):
        part.save_pretrained("model")
    random_image(0, 20, 15).save("0.png")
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
    assert runtime.evaluate(
        *joined, f"run.dir={run}", "validation.path=talk.jsonl"
    ) == pytest.approx(expected, rel=1e-5)

    shaped = ["model.num_tiles=4", "model.add_tile_tag=true", "model.system_prompt=Hi"]
    run, _ = runtime.train(*joined, *shaped, "train.steps=0")
    again = runtime.prepare(*VLM, f"model.from={runtime.export(run)}")
    torch.testing.assert_close(again, runtime.prepare(*joined, *shaped))

"""No part of a record is lost or mislabelled, and the index follows the images."""

import json
import shutil

import numpy as np
import pytest
import torch
from conversation_files import (
    VLM,
    answers_of,
    assert_refusals,
    save_decoder,
    save_llava,
    trained_tokenizer,
    turns,
    with_parts,
    wrapped,
    write_records,
)
from inputs import random_image

END = "<|im_end|>"


def chat_template(body="{{ m.content }}"):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n" + body + END + "{% endfor %}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    )


def save_chat_model(runtime, body="{{ m.content }}"):
    tokenizer = wrapped(trained_tokenizer("bytes"), chat_template(body))
    save_decoder(runtime, tokenizer)
    return tokenizer


def talk(*texts, at=-1, **fields):
    messages = turns(*texts)
    messages[at] |= fields
    return {"messages": messages}


def preparing_is_refused(runtime, *settings):
    return runtime.refusal("prepare", "exp.toml", "--out=none", *VLM, *settings)


def test_answers_marked_as_not_to_be_trained_stay_as_context(runtime):
    tokenizer = save_chat_model(runtime)
    marks = [{"weight": 0}, {"loss": False}, {"loss_scale": 0.0}, {"train": False}]
    marks += [{"masked": True}, {"label": False}]
    kept = [talk("One?", "bad", "Two?", "good", at=1, **mark) for mark in marks]
    left_out = [talk("One?", "bad", train=False), talk("One?", "bad") | {"kto_tag": False}]
    write_records(runtime, [*left_out, *kept, talk("One?", "good", weight=1) | {"label": "cat"}])
    samples = runtime.prepare(*VLM)
    assert [tokenizer.decode(answers_of(s)) for s in samples] == ["good" + END] * (len(kept) + 1)
    whole = tokenizer.apply_chat_template(kept[0]["messages"])["input_ids"]
    assert all(sample["input_ids"].tolist() == whole for sample in samples[:-1])


def test_what_cannot_be_obeyed_in_a_record_is_named(runtime):
    save_chat_model(runtime, "{{ m.content if m.role != 'system' }}")
    part = {"type": "text", "text": "A", "loss": False}
    faults = {
        '"loss_scale": 0.5': talk("Q", "A", loss_scale=0.5),
        '"train_detail"': talk("Q", "A", train_detail=[{"train": False}]),
        'a user turn is marked by "train"': talk("Q", "A", at=0, train=True),
        'a part has "loss"': talk("Q", [part]),
        '"label": 0': talk("Q", "A") | {"label": 0},
        "drops a tool call": talk("Q", "A", tool_calls=[{"name": "f"}]),
        'drops an answer\'s "thinking"': talk("Q", "A", thinking="Hm"),
        '"reasoning" outside its turns': talk("Q", "A") | {"reasoning": "Hm"},
        "drops the system turn": talk("Q", "A") | {"system": "Be brief"},
        'both "image" and "images"': talk("Q", "A") | {"image": "a.png", "images": ["b.png"]},
        'both "conversations" and': talk("Q", "A") | {"conversations": turns("Q", "B")},
        "no answer to train on": talk("Q"),
    }
    write_records(runtime, [*faults.values(), talk("Q", "A")])
    assert_refusals(runtime, faults)
    write_records(runtime, [talk("Q")] * 3)
    assert "max_skipped" not in preparing_is_refused(runtime)


def test_reasoning_is_trained_on_where_the_template_shows_it(runtime):
    body = "{% if m.reasoning_content %}<why>{{ m.reasoning_content | trim }}</why>{% endif %}"
    tokenizer = save_chat_model(runtime, body + "{{ m.content }}")
    record = talk("One?", "Yes", "Two?", "No", reasoning_content=" Odd\n")
    write_records(runtime, [record])
    (sample,) = runtime.prepare(*VLM)
    expected = tokenizer.apply_chat_template(record["messages"])["input_ids"]
    assert sample["input_ids"].tolist() == expected
    assert tokenizer.decode(answers_of(sample)) == f"Yes{END}<why>Odd</why>No{END}"
    (sample,) = runtime.prepare(*VLM, "data.drop_reasoning=true")
    assert tokenizer.decode(answers_of(sample)) == f"Yes{END}No{END}"


def test_a_template_sees_what_it_would_in_transformers(runtime):
    body = (
        "{{ m.name ~ eos_token if m.name is defined }}{{ 'P' if pad_token is undefined }}"
        "{% if m.content is string %}{{ m.content | length }}{{ 'E' if m.content == '' }}"
        "{{ 'Y' if m.content.endswith('es') }}{{ 'X' if m.content[:1] == 'Y' }}\t{{ m.content }}"
        "{% else %}{% for p in m.content %}{{ '|' ~ p.text }}{% endfor %}{% endif %}"
    )
    tokenizer = save_chat_model(runtime, body)
    records = [
        talk("Q", "Yes", "Q", "", at=0, name="Ann"),
        talk("Q", "  indented"),
        {"messages": with_parts(["a", "b"], ["c", "d"])},
    ]
    write_records(runtime, records)
    samples = runtime.prepare(*VLM)
    for record, sample in zip(records, samples, strict=True):
        expected = tokenizer.apply_chat_template(record["messages"])["input_ids"]
        assert sample["input_ids"].tolist() == expected
    assert tokenizer.decode(answers_of(samples[1])).endswith("  indented" + END)
    assert tokenizer.decode(answers_of(samples[2])) == "P|c|d" + END


@torch.no_grad()
def test_a_system_prompt_that_shows_only_before_an_open_question_reaches_sampling(runtime):
    model, processor = save_llava(runtime, "clip")
    template = runtime.folder / "model/chat_template.jinja"
    opening = "{{ 'Note: ' + messages[0].content if add_generation_prompt }}"
    rest = template.read_text().replace("in messages", "in messages if m.role != 'system'")
    template.write_text(opening + rest)
    asking = ["sample.prompt=Why?", "sample.max_new_tokens=1", "sample.save_logits=true"]
    runtime("sample", "exp.toml", "--out=said", *VLM, *asking, "model.system_prompt=red")
    ids = processor.tokenizer("Note: red[INST]Why?[/INST]", return_tensors="pt").input_ids
    got = torch.tensor(np.load(runtime.folder / "said/answer-000000.logits.npy"))
    torch.testing.assert_close(got, model(ids).logits[0, -1:], rtol=1e-4, atol=1e-4)


def test_an_opening_answer_is_kept(runtime):
    tokenizer = save_chat_model(runtime)
    said = [("gpt", "Hi"), ("human", "Q"), ("gpt", "A")]
    write_records(runtime, [{"conversations": [{"from": f, "value": v} for f, v in said]}])
    (sample,) = runtime.prepare(*VLM)
    assert tokenizer.decode(answers_of(sample)) == f"Hi{END}A{END}"


def test_samples_are_cut_only_when_the_config_asks(runtime):
    save_chat_model(runtime)
    write_records(runtime, [talk("Q", "A"), talk("Q", "a " * 5000)])
    assert "talk.jsonl:2" in preparing_is_refused(runtime)
    assert len(runtime.prepare(*VLM, "data.max_length=40")[1]["input_ids"]) == 40
    write_records(runtime, [talk("Q", "A"), talk("q " * 50, "A")])
    assert "data.truncate=true" in preparing_is_refused(runtime, "data.max_length=40")


def test_each_image_goes_to_its_own_place(runtime):
    save_llava(runtime, "pixtral")
    named = with_parts([0, 1, "Q"], ["A"])
    mixed = json.loads(json.dumps(named).replace('"1.png"', "null"))
    marked = turns("<image><image>Q", "A")
    write_records(
        runtime,
        [
            {"messages": named},
            {"messages": mixed, "images": ["1.png"]},
            {"messages": marked, "image": "", "images": ["0.png", "1.png"]},
        ],
    )
    first, *others = runtime.prepare(*VLM)
    assert len(first["pixel_values"]) == 2
    assert all(sample["pixel_values"].equal(first["pixel_values"]) for sample in others)


def test_the_index_follows_images_that_come_back_or_change_size(runtime):
    save_llava(runtime, "pixtral")
    write_records(runtime, [{"messages": with_parts([i], ["A"])} for i in (1, 9)])
    assert len(runtime.prepare(*VLM, "data.max_skipped=1")) == 1
    random_image(9, 4, 4).save(runtime.folder / "9.png")
    settings = ["data.max_skipped=1", "data.max_length=32"]
    assert len(runtime.prepare(*VLM, settings[0])) == 2
    assert len(runtime.prepare(*VLM, *settings)) == 2
    random_image(9, 24, 24).save(runtime.folder / "9.png")
    assert "1 have no answer within" in preparing_is_refused(runtime, *settings)


@pytest.mark.parametrize("change", ["image", "order", "template"])
def test_a_run_resumes_on_moved_data_but_not_on_changed_data(runtime, change):
    save_llava(runtime, "clip")
    records = [{"messages": with_parts([i], ["A"])} for i in range(3)]
    write_records(runtime, records)
    run = ["run", "exp.toml", *VLM, "train.batch_samples=1"]
    runtime(*run, "train.steps=1")
    if change == "image":
        (runtime.folder / "moved").mkdir()
        for name in ["talk.jsonl", "0.png", "1.png", "2.png"]:
            shutil.copy(runtime.folder / name, runtime.folder / "moved")
        run.append("data.path=moved/talk.jsonl")
        runtime(*run, "train.steps=2")
        random_image(7, 9, 14).save(runtime.folder / "moved/1.png")
    elif change == "order":
        write_records(runtime, records[::-1])
    else:
        template = runtime.folder / "model/chat_template.jinja"
        template.write_text("{{ '.' if add_generation_prompt }}" + template.read_text())
    assert "checkpoint.allow_changes" in runtime.refusal(*run, "train.steps=3")

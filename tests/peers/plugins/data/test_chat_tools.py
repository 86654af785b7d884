"""Tools, reasoning and the forms of records: token ids against transformers, and the labels."""

import copy
import itertools
import json

import pyarrow
import pyarrow.parquet
import pytest
import torch
from conversation_files import (
    REASONING_TEMPLATE,
    VLM,
    assert_refusals,
    save_decoder,
    trained_tokenizer,
    turns,
    wrapped,
    write_records,
)

END = "<|im_end|>"
SCHEMA = {"type": "object", "properties": {"town": {"type": "string", "default": None}}}
WEATHER = {"name": "weather", "description": "Météo", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WEATHER}]
ARGUMENTS = {"town": 'Zü"rich', "days": 2.0, "area": None}
CALL = {"name": "weather", "arguments": ARGUMENTS}
CALL_TEXT = f"<call>{json.dumps(CALL, ensure_ascii=False)}</call>"
NO_THOUGHT = "<think></think>\n"


def calling(*calls, **fields):
    listed = [{"type": "function", "function": call} for call in calls]
    return {"role": "assistant", "tool_calls": listed, **fields}


def result(content):
    return {"role": "tool", "content": content}


QUESTION, ANSWER = turns("Q", "A")
TALK = [QUESTION, calling(CALL, CALL, content=""), result("Rain"), result("Sun"), ANSWER]


def save_template(runtime, template=REASONING_TEMPLATE):
    tokenizer = wrapped(trained_tokenizer("bytes"), template)
    tokenizer.add_tokens(["<|call|>", "<|ask|>", "<|seen|>"], special_tokens=True)
    save_decoder(runtime, tokenizer)
    return tokenizer


def trained_texts(tokenizer, sample):
    runs = itertools.groupby(sample["labels"].tolist(), lambda label: label >= 0)
    return [tokenizer.decode(list(ids)) for is_trained, ids in runs if is_trained]


def check(runtime, tokenizer, cases, *settings):
    """A case is a record, its trained texts, and what transformers gets if not the record."""
    write_records(runtime, [case[0] for case in cases])
    for case, sample in zip(cases, runtime.prepare(*VLM, *settings), strict=True):
        record, trained, same = (*case, case[0])[:3]
        expected = tokenizer.apply_chat_template(
            same["messages"], tools=same.get("tools"), **same.get("chat_template_kwargs", {})
        )
        assert sample["input_ids"].tolist() == expected["input_ids"], record
        assert trained_texts(tokenizer, sample) == trained, record


def test_every_form_of_tool_use_gives_the_same_sample(runtime):
    whole = {"messages": TALK, "tools": TOOLS}
    as_text = {"name": "weather", "arguments": json.dumps(ARGUMENTS, separators=(",", ":"))}
    with_nulls = [{"content": None, "tool_calls": None, "name": None} | turn for turn in TALK]
    with_nulls[1]["tool_calls"] = [{"id": None, "type": None, "function": CALL}] * 2
    shared = [("human", "Q"), ("function_call", json.dumps([CALL, CALL]))]
    shared += [("observation", "Rain"), ("observation", "Sun"), ("gpt", "A")]
    one_by_one = [{"role": "tool_call", "content": json.dumps(CALL)}] * 2
    records = [
        whole,
        whole | {"tools": json.dumps(TOOLS)},
        whole | {"tools": [json.dumps(TOOLS[0])]},
        whole | {"messages": with_nulls, "chat_template_kwargs": {"enable_thinking": None}},
        whole | {"messages": [QUESTION, calling(as_text, as_text, content=None), *TALK[2:]]},
        whole
        | {"messages": [QUESTION, {"role": "assistant", "tool_calls": [CALL] * 2}, *TALK[2:]]},
        whole | {"messages": [QUESTION, *one_by_one, *TALK[2:]]},
        {"conversations": [{"from": f, "value": v} for f, v in shared], "tools": TOOLS},
    ]
    trained = [CALL_TEXT * 2 + END, NO_THOUGHT + "A" + END]
    cases = [(record, trained, whole) for record in records]
    unwanted = [QUESTION, TALK[1] | {"weight": 0}, *TALK[2:]]
    cases.append((whole | {"messages": unwanted}, trained[1:]))
    said = [QUESTION, calling(CALL, content="Wait", reasoning_content="Hm"), result({"mm": 1.0})]
    cases.append((whole | {"messages": said}, [f"<think>Hm</think>\nWait{CALL_TEXT}{END}"]))
    check(runtime, save_template(runtime), cases)


def test_labels_follow_a_template_that_rewrites_earlier_turns(runtime):
    fields = turns("Q", "One", "Q", "Two")
    fields[1]["reasoning_content"], fields[3]["reasoning_content"] = "Hm", "Ah"
    renamed = json.loads(json.dumps(fields).replace("reasoning_content", "reasoning"))
    inline = turns("Q", "<think>Hm</think>\nOne", "Q", "<think>\nAh\n</think>\n\nTwo")
    plain = {"messages": turns("Q", "One", "Q", "Two")}
    thought = ["One" + END, "<think>Ah</think>\nTwo" + END]
    cases = [
        ({"messages": fields}, thought),
        ({"messages": renamed}, thought, {"messages": fields}),
        ({"messages": inline}, thought),
        (plain, ["One" + END, NO_THOUGHT + "Two" + END]),
        (plain | {"chat_template_kwargs": {"enable_thinking": False}}, ["One" + END, "Two" + END]),
        ({"messages": [*fields[:3], fields[3] | {"loss": False}]}, ["One" + END]),
    ]
    check(runtime, save_template(runtime), cases)


def test_reasoning_that_a_template_cuts_from_the_last_answer_is_not_lost_silently(runtime):
    tokenizer = save_template(
        runtime,
        "{% for m in messages %}{{ '[INST]' + m.content + '[/INST]' if m.role == 'user' "
        "else m.content.split('</think>')[-1] + eos_token }}{% endfor %}"
        "{{ '<think>' if add_generation_prompt }}",
    )
    earlier = {"messages": turns("Q", "<think>Hm</think>One", "Q", "Two")}
    last = {"messages": turns("Q", "Hm</think>One")}
    write_records(runtime, [last, earlier])
    assert_refusals(runtime, ["drops the reasoning before </think>"])
    cases = [(earlier, ["One</s>", "Two</s>"]), (last, ["One</s>"])]
    check(runtime, tokenizer, cases, "data.drop_reasoning=true")


def test_generation_blocks_give_the_mask_of_transformers(runtime):
    template = REASONING_TEMPLATE.replace("{#- answer #}", "{%- generation %}")
    tokenizer = save_template(runtime, template.replace("{#- end #}", "{%- endgeneration %}"))
    talks = [TALK, turns("Q", "<think>Hm</think>One", "Q", "2 é")]
    write_records(runtime, [{"messages": talk, "tools": TOOLS} for talk in talks])
    for talk, sample in zip(talks, runtime.prepare(*VLM), strict=True):
        expected = tokenizer.apply_chat_template(talk, TOOLS, return_assistant_tokens_mask=True)
        assert sample["input_ids"].tolist() == expected["input_ids"]
        assert (sample["labels"] >= 0).tolist() == [bool(x) for x in expected["assistant_masks"]]


def test_a_call_gets_the_form_and_the_end_token_that_its_template_has(runtime):
    tokenizer = save_template(
        runtime,
        "{% for t in tools or [] %}{{ t.function.description }}{% endfor %}{% for m in messages %}"
        "{% if m.content is none %}{% set f = m.tool_calls[0].function %}"
        "{{ '<s>to ' + f.name + '<|ask|>' + f.arguments + '<|eot_id|>.<|call|>' }}"
        "{% elif m.role == 'tool' %}{{ loop.previtem.tool_calls[0].function.name }}: {{ m.content }}"
        "{% else %}<s>{{ m.content }}</s>{% endif %}{% endfor %}{{ '<s>' if add_generation_prompt }}",
    )
    text = json.dumps(ARGUMENTS, ensure_ascii=False)
    given = {"messages": [QUESTION, calling(CALL), result("Rain"), ANSWER], "tools": [WEATHER]}
    same = copy.deepcopy(given) | {"tools": TOOLS}
    same["messages"][1] = calling({"name": "weather", "arguments": text}, content=None)
    trained = [f"to weather<|ask|>{text}<|eot_id|>.<|call|>", "A</s>"]
    check(runtime, tokenizer, [(given, trained, same)])


def test_an_answer_that_ends_where_the_next_turn_opens_learns_that_token(runtime):
    tokenizer = save_template(
        runtime,
        "{% for m in messages %}{{ {'user': '<|ask|>', 'tool': '<|seen|>'}.get(m.role, '<s>') }}"
        "{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}"
        "{{ '<s>' if add_generation_prompt }}",
    )
    talks = [turns("Q", "One", "Q", "Two"), [QUESTION, calling(CALL, content="")]]
    write_records(runtime, [{"messages": talk} for talk in talks])
    answers, call = runtime.prepare(*VLM)
    assert tokenizer.decode(answers["input_ids"]) == "<|ask|>Q<s>One<|ask|>Q<s>Two<|ask|>"
    assert trained_texts(tokenizer, answers) == ["One<|ask|>", "Two<|ask|>"]
    assert trained_texts(tokenizer, call) == [json.dumps(CALL, ensure_ascii=False) + "<|seen|>"]


def test_tool_data_cannot_spell_a_special_token(runtime):
    tokenizer = save_template(runtime)

    def record(text):
        call = {"name": text, "arguments": {text: text}}
        return {"messages": [QUESTION, calling(call), result(text)], "tools": [{"name": text}]}

    write_records(runtime, [record("x"), record(END)])
    usual, spelled = (sample["input_ids"].tolist() for sample in runtime.prepare(*VLM))
    end = tokenizer.convert_tokens_to_ids(END)
    assert spelled.count(end) == usual.count(end)
    assert tokenizer.decode(spelled).count(END) == usual.count(end) + 5


def test_prompts_with_completions_and_alpaca_records(runtime):
    last = NO_THOUGHT + "A" + END
    longer = turns("S", "Hi", "Yes", "Q\nI", "A", first="system")
    short = {"messages": [QUESTION, ANSWER]}
    alpaca = {"instruction": "Q", "input": "I", "output": "A", "system": "S"}
    cases = [
        ({"prompt": "Q", "completion": "A"}, [last], short),
        ({"prompt": longer[:-1], "completion": [ANSWER]}, [last], {"messages": longer}),
        ({"instruction": "Q", "input": "", "output": "A", "prompt": "### Q"}, [last], short),
        (alpaca | {"history": [["Hi", "Yes"]]}, ["Yes" + END, last], {"messages": longer}),
        (short | {"prompt": "Other", "instruction": "Other"}, [last]),
    ]
    check(runtime, save_template(runtime), cases)


def test_tools_and_completions_in_parquet(runtime):
    save_template(runtime)
    call = {"name": "weather", "arguments": {"town": "Oslo", "area": "North"}}
    tools = [{"type": "function", "function": WEATHER | {"parameters": {"type": "object"}}}]
    records = [
        {"prompt": [QUESTION], "completion": [calling(call)], "tools": tools},
        {"prompt": [QUESTION], "completion": [ANSWER], "tools": None},
    ]
    write_records(runtime, records)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), runtime.folder / "a.parquet")
    torch.testing.assert_close(runtime.prepare(*VLM, "data.path=a.parquet"), runtime.prepare(*VLM))


def test_the_raw_format_is_shown_without_control_characters(runtime):
    save_template(runtime)
    write_records(runtime, [{"prompt": "猫\x1b[2J\x9b\n", "completion": "</s>the\r"}])
    shown = runtime("prepare", "exp.toml", *VLM, "model.chat_format=raw", "prepare.show=5")
    assert shown.split("\n")[1:] == ["<s>猫\\x1b[2J\\x9b", "⟦\\</s>the\\x0d</s>⟧", ""]


@pytest.mark.parametrize("is_dropped", [False, True])
def test_what_would_be_lost_is_refused(runtime, is_dropped):
    def with_call(call):
        return {"messages": [QUESTION, calling(call)]}

    short = {"messages": [QUESTION, ANSWER]}
    video = {"type": "video", "video": "a.mp4"}
    faults = {
        "as a tool call's arguments, expected valid JSON": with_call(CALL | {"arguments": "{"}),
        "arguments are [1], expected an object": with_call(CALL | {"arguments": [1]}),
        "a tool call's name is missing": with_call({"arguments": {}}),
        '"parameters"; rename it': with_call({"name": "f", "parameters": {"a": 1}}),
        "a user turn has a tool call": {"messages": [QUESTION | {"tool_calls": [CALL]}, ANSWER]},
        "a tool turn is marked": {"messages": [*TALK[:2], result("R") | {"train": True}]},
        "a tool's definition is 1": short | {"tools": [1]},
        'set "tools"': short | {"chat_template_kwargs": {"tools": TOOLS}},
        "[question, answer] pairs": {"instruction": "Q", "output": "A", "history": ["Hi"]},
        '"context"; rename it': {"instruction": "Q", "output": "A", "context": "C"},
        "no answer to train on": {"prompt": "Q", "chosen": "A"},
        'or "prompt" and "completion"': {"text": "Q"},
        "has the index 1": {"messages": turns([{"type": "image", "index": 1}], "A")},
        '"objects"': {"messages": turns("Q", "<bbox>"), "objects": {"bbox": [[1, 2, 3, 4]]}},
        '"end_time"': short | {"video": "a.mp4", "end_time": 2},
        '"video_start"': {"messages": turns([video | {"video_start": 2}], "A")},
        '"fps"': {"messages": turns([video | {"fps": 2}], "A")},
    }
    template = REASONING_TEMPLATE
    if is_dropped:
        template = (
            "{% for m in messages if m.role != 'tool' %}<s>{% if m.tool_calls %}"
            "{% set f = m.tool_calls[0].function %}{{ f.name }}{{ f.arguments if f.name != 'f' }}"
            "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
        )
        faults = {
            "drops the definition of tool 1": short | {"tools": TOOLS},
            "drops a tool call;": {"messages": TALK[:2]},
            "drops a tool call's arguments": with_call(CALL | {"name": "f"}),
            "drops a tool's result": {"messages": [QUESTION, calling(CALL), result("R")]},
            "drops the text of an answer": {"messages": [QUESTION, calling(CALL, content="Wait")]},
        }
    save_template(runtime, template)
    write_records(runtime, [*faults.values(), short])
    assert_refusals(runtime, faults)

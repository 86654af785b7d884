"""Records and their images, against transformers' processors."""

import io
import json
import tarfile

import pytest
import torch
from conversation_files import (
    CONVERSATIONS,
    IMAGE_CONVERSATIONS,
    PIXTRAL_TEMPLATE,
    VLM,
    processed,
    save_llava,
    turns,
    with_parts,
    write_records,
)
from inputs import random_image
from PIL import Image


@pytest.mark.parametrize("kind", ["pixtral", "clip", "padded"])
def test_pixels_and_image_tokens_are_the_processors(runtime, monkeypatch, kind):
    monkeypatch.chdir(runtime.folder)
    _, processor = save_llava(runtime, kind)
    write_records(runtime, [{"messages": talk} for talk in IMAGE_CONVERSATIONS])
    run, _ = runtime.train(*VLM, "train.steps=1")
    exported = type(processor).from_pretrained(runtime.export(run), backend="pil")
    for talk, sample in zip(IMAGE_CONVERSATIONS, runtime.prepare(*VLM), strict=True):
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
    write_records(runtime, [{"messages": talk} for talk in IMAGE_CONVERSATIONS])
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
    whole = random_image(0, 50, 21)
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


def test_truncation_keeps_images_whole_and_is_reported(runtime):
    save_llava(runtime, "pixtral")
    exif = Image.Exif()
    exif[274] = 6
    random_image(0, 21, 50).save(runtime.folder / "0.png", exif=exif)
    write_records(
        runtime,
        [{"messages": talk} for talk in [*IMAGE_CONVERSATIONS, with_parts([1], ["A"], [2], ["B"])]],
    )
    whole = runtime.prepare(*VLM)
    short = [*VLM, "data.max_length=32", "data.truncate=true"]
    cut = runtime.prepare(*short)
    assert [len(sample.get("pixel_values", [])) for sample in cut] == [1, 1, 0, 1]
    for before, after in zip(whole, cut, strict=True):
        length = len(after["input_ids"])
        assert length <= 32
        assert after["input_ids"].tolist() == before["input_ids"][:length].tolist()
    result = runtime.attempt("run", "exp.toml", *short, "train.steps=1", "train.batch_samples=4")
    assert result.returncode == 0, result.stderr
    lengths = [len(sample["input_ids"]) for sample in cut]
    shortened = sum(
        length < len(sample["input_ids"]) for length, sample in zip(lengths, whole, strict=True)
    )
    assert (
        f"{shortened} are longer than data.max_length = 32, and 1 have no answer" in result.stderr
    )
    _, metrics = runtime.train(*short, "train.steps=1", f"train.batch_tokens={sum(lengths)}")
    assert (metrics[0]["samples"], metrics[0]["tokens"]) == (4, sum(lengths))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": "x", "image": "9.png", "messages": turns("<image>", "A")}, '(id "x"): the image'),
        ({"image": "0.png", "messages": turns("Q", "A")}, "0 <image> placeholders and 1 images"),
        ({"messages": turns("<image><image>", "A")}, "2 <image> placeholders and 0 images"),
        ({"messages": turns("Q", "A", first="robot")}, 'got the role "robot"'),
        ({"messages": turns("Q", 4)}, "a turn's text is number"),
        ({"text": "Q"}, "expected a list of turns"),
        ({"video": "a.mp4", "messages": turns("Q", "A")}, "it has a video"),
        ({"messages": [{"role": "assistant", "content": "A", "weight": 2}]}, '"weight": 2'),
        (json.dumps({"notes": dict.fromkeys(range(4097))}), "over 4096 keys"),
        ('{"messages": [}', "not valid JSON"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_bad_record_is_named(runtime, line, message):
    save_llava(runtime, "clip")
    good = json.dumps({"messages": CONVERSATIONS[0]})
    (runtime.folder / "talk.jsonl").write_text(
        f"{good}\n\n{line if isinstance(line, str) else json.dumps(line)}\n{good}"
    )
    refusal = runtime.refusal("run", "exp.toml", *VLM, "train.steps=1")
    assert "talk.jsonl:3: " in refusal
    assert message in refusal
    if not isinstance(line, str):
        assert len(runtime.prepare(*VLM, "data.max_skipped=1")) == 2

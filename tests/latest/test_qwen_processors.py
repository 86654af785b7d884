"""Token ids, pixels and answers of the Qwen-VL families, against transformers' processors."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import qwen_reference as reference
import torch
from conversation_files import VLM, answers_of, turns, write_records
from inputs import random_image
from PIL import Image
from qwen_reference import FAMILIES, save_with_processor
from transformers import AutoModelForImageTextToText, AutoProcessor
from video_files import RATE, pyav_frames, write_video

FRAMES = ["1.png", "2.png", "3.png"]


def part(name):
    if isinstance(name, list) or name.endswith((".mp4", ".webm")):
        return {"type": "video", "video": name}
    return {"type": "image", "image": name} if ".png" in name else {"type": "text", "text": name}


def talk(*question, answer="The red circle"):
    return turns([part(name) for name in question], answer)


TALKS = [
    talk("wide.png", "and", "tiny.png", "ties.png"),
    talk("What is this:", "long.mp4", " or ", "wide.png", "odd.webm"),
    talk("Nothing"),
    talk("short.mp4"),
]


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    for name, size in {"wide": (90, 21), "tiny": (2, 5), "ties": (10, 14)}.items():
        random_image(0, *size).save(folder / f"{name}.png")
    for name in FRAMES:
        random_image(int(name[0]), 22, 13).save(folder / name)
    write_video(folder / "long.mp4", size=(64, 48), times=range(70))
    write_video(folder / "odd.webm", "libvpx-vp9", size=(19, 11), times=range(40))
    write_video(folder / "short.mp4", size=(16, 2), times=range(3))
    write_video(folder / "still.mp4", size=(16, 16), times=range(1))
    return folder


@pytest.fixture(autouse=True)
def in_folder(runtime, media, monkeypatch):
    shutil.copytree(media, runtime.folder, dirs_exist_ok=True)
    monkeypatch.chdir(runtime.folder)


def processed(processor, messages, frame_rate=None, **options):
    """The processor samples from all of a video's frames, as PyAV decodes them."""
    parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
    inputs = {"images": [p["image"] for p in parts if "image" in p] or None}
    if names := [p["video"] for p in parts if "video" in p]:
        if isinstance(names[0], list):
            frames = list(range(len(names[0])))
            rate = [{"fps": frame_rate, "total_num_frames": len(frames), "frames_indices": frames}]
            inputs |= {"videos": [[Image.open(name) for name in names[0]]]}
            inputs |= {"do_sample_frames": False, "video_metadata": rate}
        else:
            videos = [pyav_frames(name) for name in names]
            rates = [
                {"fps": RATE, "total_num_frames": n, "frames_indices": list(range(n))}
                for n in map(len, videos)
            ]
            inputs |= {"videos": videos, "video_metadata": rates}
    text = processor.apply_chat_template(messages, **options)
    fields = dict(processor(text=text, **inputs, return_tensors="pt"))
    for unused in ("attention_mask", "mm_token_type_ids", "video_metadata"):
        fields.pop(unused, None)
    return fields | {"input_ids": fields["input_ids"][0]}


def assert_prepared_alike(runtime, processor, talks, *settings, **options):
    samples = runtime.prepare(*VLM, *settings)
    for sample, messages in zip(samples, talks, strict=True):
        assert processor.decode(answers_of(sample)) == "The red circle<|im_end|>"
        fields = {key: value for key, value in sample.items() if key != "labels"}
        expected = processed(processor, messages, **options)
        torch.testing.assert_close(fields, expected, rtol=0, atol=1e-5, check_dtype=False)
    return samples


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_and_the_exported_processor(runtime, family):
    _, processor = save_with_processor("model", family)
    write_records(runtime, [{"messages": messages} for messages in TALKS])
    assert_prepared_alike(runtime, processor, TALKS)

    changed = ["model.image_max_pixels=150", "model.video_fps=7", "model.video_max_pixels=900"]
    run, _ = runtime.train(*VLM, *changed, "train.steps=1")
    exported = AutoProcessor.from_pretrained(runtime.export(run))
    exported.image_processor = type(processor.image_processor).from_pretrained(run / "exported")
    samples = assert_prepared_alike(runtime, exported, TALKS, *changed)
    torch.testing.assert_close(runtime.prepare(*VLM, f"model.from={run}/exported"), samples)


@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize(
    "videos",
    [
        {"do_sample_frames": False},
        {"fps": None, "num_frames": 5},
        {"max_frames": 6},
        {"fps": 0.1},
        {"cap_pixels_per_frame": True, "max_video_tokens": 14},
    ],
    ids=str,
)
def test_frame_sampling(runtime, family, videos):
    _, processor = save_with_processor("model", family, videos)
    write_records(runtime, [{"messages": talk("long.mp4")}])
    assert_prepared_alike(runtime, processor, [talk("long.mp4")])


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_lists_of_frames_and_a_single_frame(runtime, family):
    _, processor = save_with_processor("model", family)
    for rate in (None, 1.5):
        write_records(runtime, [{"messages": talk(FRAMES), "fps": rate}])
        assert_prepared_alike(runtime, processor, [talk(FRAMES)], frame_rate=rate)

    # transformers refuses a single frame, so it is given twice.
    write_records(runtime, [{"messages": talk("still.mp4")}])
    (sample,) = runtime.prepare(*VLM)
    twice = pyav_frames("still.mp4").repeat(2, 0)
    expected = processor.video_processor(twice, do_sample_frames=False, return_tensors="pt")
    torch.testing.assert_close(sample["pixel_values_videos"], expected["pixel_values_videos"])


def test_the_published_files_give_two_frames_per_second(runtime):
    _, processor = save_with_processor("model", "qwen2_5_vl")
    Path("model/processor_config.json").unlink()
    sizes = {"min_pixels": 64, "max_pixels": 300, "patch_size": reference.PATCH, "merge_size": 2}
    published = sizes | {"image_processor_type": "Qwen2VLImageProcessor"}
    Path("model/preprocessor_config.json").write_text(json.dumps(published))
    processor.video_processor = type(processor.video_processor).from_pretrained(
        "model", do_sample_frames=True, fps=2
    )
    write_records(runtime, [{"messages": talk("long.mp4")}])
    assert_prepared_alike(runtime, processor, [talk("long.mp4")])


def test_videos_in_shards_and_in_parquet(runtime):
    save_with_processor("model", "qwen3_vl")
    question = turns("<video>and <image> or <video><video>", "The red circle")
    record = {"messages": question, "images": ["wide.png"]}
    record["videos"] = ["odd.webm", FRAMES, "long.mp4"]
    write_records(runtime, [record, {"messages": turns("<image>", "A"), "video": "short.mp4"}])
    expected = runtime.prepare(*VLM)
    assert len(expected[0]["video_grid_thw"]) == 3

    Path("a.json").write_text(json.dumps(record))
    Path("b.json").write_text(json.dumps(turns("<video>", "A")))
    with tarfile.open("talks.tar", "w") as tar:
        for name in [*FRAMES, "long.mp4", "odd.webm", "wide.png"]:
            tar.add(name, f"a.{name}")
        for name, member in [("a.json", "a.json"), ("b.json", "b.json"), ("short.mp4", "b.mp4")]:
            tar.add(name, member)
    torch.testing.assert_close(runtime.prepare(*VLM, "data.path=talks.tar"), expected)

    embedded = {"bytes": Path("short.mp4").read_bytes(), "path": "clip.mp4"}
    table = pyarrow.table({"messages": [turns("<video>", "A")], "video": [embedded]})
    pyarrow.parquet.write_table(table, "talks.parquet")
    torch.testing.assert_close(runtime.prepare(*VLM, "data.path=talks.parquet"), expected[1:])


def test_the_records_and_files_of_other_trainers(runtime):
    _, processor = save_with_processor("model", "qwen2_vl")
    AutoProcessor.from_pretrained("model", min_pixels=64, max_pixels=400).save_pretrained("model")
    box = "<|box_start|>(1,2)<|box_end|>"
    said = [{"from": "human", "value": "Find <image> it"}, {"from": "gpt", "value": box}]
    records = [
        {"image": "wide.png", "conversations": said},
        {"messages": turns([{"text": "Find "}, {"image": "wide.png"}, {"text": " it"}], box)},
        {"images": ["wide.png"], "messages": turns("Find", box)},
    ]
    write_records(runtime, records)
    questions = [("Find ", "wide.png", " it")] * 2 + [("wide.png", "Find")]
    for sample, question in zip(runtime.prepare(*VLM), questions, strict=True):
        expected = processed(processor, talk(*question, answer=box))["input_ids"]
        assert sample["input_ids"].tolist() == expected.tolist()
        assert answers_of(sample) == processor.tokenizer.encode(box + "<|im_end|>")


def test_a_bad_video_is_a_damaged_sample(runtime):
    save_with_processor("model", "qwen2_5_vl", {"do_sample_frames": False})
    whole = Path("long.mp4").read_bytes()
    Path("cut.mp4").write_bytes(whole[: len(whole) // 2])
    prepare = ["prepare", "exp.toml", "--out=refused", *VLM]
    for name, settings, words in [
        ("cut.mp4", [], "cut.mp4"),
        ("gone.mp4", [], "gone.mp4 does not exist"),
        ("long.mp4", ["data.max_video_frames=69"], "69"),
        ("long.mp4", ["data.max_video_seconds=2"], "seconds"),
        ("long.mp4", ["data.max_pixels=3000"], "pixels"),
        ("long.mp4", ["model.video_max_frames=60"], "set model.video_fps"),
    ]:
        write_records(runtime, [{"messages": talk(video)} for video in ("short.mp4", name)])
        message = runtime.refusal(*prepare, *settings)
        assert "talk.jsonl:2" in message and words in message
        assert len(runtime.prepare(*VLM, *settings, "data.max_skipped=1")) == 1


@torch.no_grad()
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_batch_of_answers(runtime, family):
    """Each cached step's logits against one pass over the whole answer."""
    _, processor = save_with_processor("model", family)
    replies = ["a", "RED Circle the a", "the", "a a"]
    talks = [[m[0], *turns("", reply)[1:]] for m, reply in zip(TALKS, replies, strict=True)]
    write_records(runtime, [{"messages": messages} for messages in talks])
    run, _ = runtime.train(*VLM, "train.steps=60", "train.batch_samples=4", "optimizer.lr=0.01")
    model = AutoModelForImageTextToText.from_pretrained(runtime.export(run))
    sample = ["sample", "exp.toml", "--out=said", *VLM, f"model.from={run}/exported"]
    printed = runtime(*sample, "sample.conversation=talk.jsonl", "sample.save_logits=true")
    assert printed.splitlines() == replies
    for i, line in enumerate(Path("said/answers.jsonl").read_text().splitlines()):
        ids = json.loads(line)["ids"]
        inputs = processed(processor, talks[i][:1], add_generation_prompt=True)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor(ids[:-1])])
        expected = reference.logits_of(model, inputs)[-len(ids) :]
        got = torch.tensor(np.load(f"said/answer-{i:06}.logits.npy"))
        assert (got - expected).norm() < 1e-4 * expected.norm()
    assert runtime(*sample, "sample.prompt=<video>", "sample.video=short.mp4") == "a a\n"


def test_a_template_for_plain_text_encloses_images_and_videos(runtime):
    save_with_processor("model", "qwen3_vl")
    talks = [talk("wide.png", "tiny.png", "long.mp4", "Why?")]
    write_records(runtime, [{"messages": messages} for messages in talks])
    run, _ = runtime.train(*VLM, "model.chat_format=chatml", "train.steps=0")
    exported = AutoProcessor.from_pretrained(runtime.export(run))
    (sample,) = runtime.prepare(*VLM, "model.chat_format=chatml")
    assert sample["input_ids"].tolist() == processed(exported, talks[0])["input_ids"].tolist()

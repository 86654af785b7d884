"""Parquet in the layouts of Hugging Face datasets gives the samples of the same JSON or tar."""

import datetime
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conversation_files import VLM, save_llava, turns, with_parts, write_records
from test_data_storage import SHORT
from test_image_pairs import PREPARE, SETTINGS, decoded, encoded, prepared_images, write_tar

CHATS = ["prepare", "exp.toml", "--out=made", *VLM]


def write(runtime, name, rows, features=None, **options):
    """Writes a table, or rows that may each lack some of the columns."""
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_struct_array(pa.array(rows))
    if features:
        metadata = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": metadata})
    (runtime.folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, runtime.folder / name, **options)
    return f"data.path={name}"


def embedded(runtime, number):
    return {"bytes": (runtime.folder / f"{number}.png").read_bytes(), "path": "gone.png"}


def pair(seed):
    """A row of fill50k."""
    image, control = ({"bytes": encoded(seed + i, "png"), "path": None} for i in (0, 50))
    return {"image": image, "conditioning_image": control, "text": "a"}


def pixels(*seeds):
    return decoded({f"{seed + i}": encoded(seed + i, "png") for seed in seeds for i in (0, 50)})


def assert_same(samples, expected):
    torch.testing.assert_close(samples, expected, rtol=0, atol=0)


def test_every_layout_of_a_chat_gives_the_samples_of_json_lines(runtime):
    save_llava(runtime, "pixtral")
    shown = [[1, 0], [], [2]]
    talks = [
        with_parts([*numbers, f"Q{i}"], ["A"], ["And"], ["B"]) for i, numbers in enumerate(shown)
    ]

    def with_images(change):
        return [
            [
                turn | {"content": [change(p) if "image" in p else p for p in turn["content"]]}
                for turn in talk
            ]
            for talk in talks
        ]

    def as_lists(items):
        return {key: [item.get(key) for item in items] for key in {k for i in items for k in i}}

    def rows(column, values):
        images = [[embedded(runtime, number) for number in numbers] for numbers in shown]
        return [{column: v, "images": i} for v, i in zip(values, images, strict=True)]

    inline = with_images(lambda part: part | {"image": embedded(runtime, part["image"][0])})
    paths = with_images(lambda part: part | {"image": {"bytes": None, "path": part["image"]}})
    indexes = (index for numbers in shown for index in range(len(numbers)))
    bare = with_images(lambda _: {"type": "image", "index": next(indexes)})
    sequences = [as_lists([t | {"content": as_lists(t["content"])} for t in talk]) for talk in bare]
    texts = [
        [{"user": f"Q{i}", "assistant": "A", "source": "x"}, {"user": "And", "assistant": "B"}]
        for i in range(3)
    ]
    large = pa.table(
        {
            "messages": pa.array([list(map(json.dumps, talk)) for talk in bare]).cast(
                pa.large_list(pa.json_())
            ),
            "images": pa.array(
                [[embedded(runtime, n)["bytes"] for n in numbers] for numbers in shown],
                pa.large_list(pa.large_binary()),
            ),
        }
    )
    small_pages = {"data_page_size": 1, "write_batch_size": 1, "use_dictionary": False}
    layouts = [
        ([{"messages": talk} for talk in inline], small_pages),
        ([{"messages": talk} for talk in paths], {"use_compliant_nested_type": False}),
        (rows("messages", inline), {"data_page_version": "2.0"}),
        (rows("messages", bare), {"row_group_size": 2, "compression": "zstd"}),
        (rows("messages", sequences), {}),
        (rows("texts", texts), {}),
        (large, {"compression": "none"}),
    ]
    for number, (table, options) in enumerate(layouts):
        write(runtime, f"{number}.parquet", table, **options)
    write_records(runtime, [{"messages": talk} for talk in talks] * len(layouts))
    assert_same(runtime.prepare(*VLM, "data.path=?.parquet"), runtime.prepare(*VLM))


def test_a_run_moves_between_formats_but_not_to_other_images(runtime):
    save_llava(runtime, "clip")
    talk = turns("<image>Q", "A")
    write_records(runtime, [{"image": f"{i}.png", "messages": talk} for i in (0, 1)])
    members = {f"{i}.png": embedded(runtime, i)["bytes"] for i in (0, 1)}
    members |= {f"{i}.json": json.dumps(talk).encode() for i in (0, 1)}
    write_tar(runtime.folder / "a.tar", members)

    def table(*numbers):
        rows = [{"image": embedded(runtime, number), "messages": talk} for number in numbers]
        return write(runtime, "a.parquet", rows)

    run = ["run", "exp.toml", "run.dir=run", *VLM, *SHORT]
    runtime(*run, table(0, 1), "--nproc=2", "--strategy=ddp")
    (copy,) = runtime.folder.glob("cache/runtime/embedded-*.index")
    written = copy.stat().st_mtime_ns
    runtime.prepare(*VLM, "data.path=a.parquet", "data.max_length=99")
    assert list(runtime.folder.glob("cache/runtime/embedded-*.index")) == [copy]
    assert copy.stat().st_mtime_ns == written
    for path in ("talk.jsonl", "a.tar"):
        runtime(*run, f"data.path={path}")
    assert "allow_changes" in runtime.refusal(*run, table(0, 2))


def test_a_template_sees_the_values_of_the_same_json(runtime):
    save_llava(runtime, "clip")
    (runtime.folder / "model/chat_template.jinja").write_text(
        "{% for m in messages %}{% if m.role == 'user' %}[INST]{{ m.content }}"
        "{% for key in m.extra | list %}{% set value = m.extra[key] %} {{ key }}="
        "{% if key == 'real' %}{{ value == m.extra.half }}"
        "{% elif key == 'grid' %}{% for row in value %}({{ row if row is none else row | join }})"
        "{% endfor %}"
        "{% elif value is mapping %}{% for k in value | list %}{{ k }}{{ value[k] }}{% endfor %}"
        "{% elif key == 'kinds' %}{{ value | join }}"
        "{% elif key != 'half' %}{{ value }}{% endif %}"
        "{% endfor %}[/INST]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    moment = datetime.datetime(1969, 7, 20, 20, 17, 40, 5000, datetime.UTC)
    fields = {
        "whole": (pa.uint32(), 2**32 - 1, 2**32 - 1),
        "real": (pa.float32(), 0.5, 0.5),
        "half": (pa.float64(), 0.5, 0.5),
        "flag": (pa.bool_(), False, False),
        "grid": (pa.list_(pa.list_(pa.int8())), *[[[-1, None], [], None, [2]]] * 2),
        "coded": (pa.dictionary(pa.int8(), pa.string()), "é", "é"),
        "unmarked": (pa.binary(), b"text", "text"),
        "map": (pa.map_(pa.string(), pa.int64()), [("z", 1), ("a", 2)], {"z": 1, "a": 2}),
        "day": (pa.date32(), moment.date(), "1969-07-20"),
        "moment": (pa.timestamp("ms"), moment, "1969-07-20T20:17:40.005"),
        "kinds": (pa.list_(pa.int64()), [1, 0], ["dog", "cat"]),
        "absent": (pa.string(), None, None),
        "missing": (pa.float64(), float("nan"), None),
    }
    plain = {name: value for name, (_, _, value) in fields.items() if value is not None}
    stored = {name: value for name, (_, value, _) in fields.items()}
    extra = pa.struct({name: kind for name, (kind, _, _) in fields.items()})
    turn = pa.struct({"role": pa.int64(), "content": pa.large_string(), "extra": extra})
    question, answer = turns("Q", "A")
    talk = [question | {"role": 1, "extra": stored}, answer | {"role": 0}]
    kinds = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    roles = {"_type": "ClassLabel", "names": ["assistant", "user"]}
    features = {"messages": [{"role": roles, "extra": {"kinds": kinds}}]}
    table = pa.table({"messages": pa.array([talk], pa.list_(turn))})
    write_records(runtime, [{"messages": [question | {"extra": plain}, answer]}])
    expected = runtime.prepare(*VLM)
    assert len(expected[0]["input_ids"]) > 50
    assert_same(runtime.prepare(*VLM, write(runtime, "a.parquet", table, features)), expected)


def test_a_bad_row_is_named_and_may_be_skipped(runtime):
    save_llava(runtime, "pixtral")
    talk = json.dumps(turns("<image>Q", "A"))

    def table(second_talk=talk, second_image=None):
        images = [embedded(runtime, 0), second_image or embedded(runtime, 1), embedded(runtime, 2)]
        talks = pa.array([talk, second_talk, talk], pa.json_())
        return write(runtime, "a.parquet", pa.table({"image": images, "messages": talks}))

    first, _, last = runtime.prepare(*VLM, table())
    for damage, cause in [
        ({"second_talk": "[{"}, 'its "messages" has the type JSON, but is not valid'),
        ({"second_image": {"bytes": b"no image"}}, "embedded:image/1"),
        ({"second_image": {"path": "gone.png"}}, "gone.png does not exist"),
    ]:
        message = runtime.refusal(*CHATS, table(**damage))
        assert "a.parquet: row 1 (from 0): " in message
        assert cause in message
        assert_same(runtime.prepare(*VLM, table(**damage), "data.max_skipped=1"), [first, last])
    for rows, cause in [
        ([{"messages": turns(b"\xff", b"A")}], "expected text in UTF-8"),
        ([{"messages": {"role": ["user"], "content": []}}], '1 values of "role" and 0'),
    ]:
        assert cause in runtime.refusal(*CHATS, write(runtime, "a.parquet", rows))


def test_pairs_are_embedded_or_beside_the_file(runtime):
    rows = [pair(0), pair(1), pair(2)]
    rows[1]["image"] = {"bytes": None, "path": "one.png"}
    path = write(runtime, "set/a.parquet", rows, row_group_size=2)
    assert "a.parquet: row 1 (from 0): the image" in runtime.refusal(*PREPARE, path)
    (runtime.folder / "set/one.png").write_bytes(encoded(1, "png"))
    assert prepared_images(runtime, path) == pixels(0, 1, 2)
    rows[0]["conditioning_image"]["bytes"] = encoded(50, "png")[:60]
    path = write(runtime, "set/a.parquet", rows)
    assert "row 0 (from 0): embedded:conditioning_image/2.png" in runtime.refusal(*PREPARE, path)
    assert prepared_images(runtime, path, "data.max_skipped=1") == pixels(1, 2)
    assert "data.control_column" in runtime.refusal(*PREPARE, path, "data.control_column=edges")


def test_a_damaged_or_oversized_file_is_refused_even_if_samples_may_be_skipped(runtime):
    options = {"write_page_checksum": True, "compression": "none", "row_group_size": 1}
    run = [*PREPARE, write(runtime, "a.parquet", [pair(0), pair(1)], **options)]
    run.append("data.max_skipped=9")
    whole = (file := runtime.folder / "a.parquet").read_bytes()
    file.write_bytes(whole.replace(image := encoded(1, "png"), image[::-1]))
    assert '(in "image", at row 1 from 0)' in runtime.refusal(*run)
    file.write_bytes(whole[:-9])
    assert "a.parquet: cannot read it as Parquet" in runtime.refusal(*run)
    write(runtime, "a.parquet", pa.table({"image": pa.array([], pa.string())}))
    assert "no row" in runtime.refusal(*run)
    write(runtime, "a.parquet", [{"image": "x" * 2**26}], compression="zstd")
    assert "row 0 (from 0): it has over 67108864 bytes" in runtime.refusal(*run)


@pytest.mark.parametrize(
    "names",
    [
        [f"data/train-0000{i}-of-00002-5c.parquet" for i in (0, 1)]
        + [f"data/{split}-00000-of-00001.parquet" for split in ("validation", "test")],
        ["en/train/0.parquet", "en/train/1.parquet", "en/dev/0.parquet", "en/test/0.parquet"],
        ["a.parquet", "b.parquet", "my_val.parquet", "test1.parquet"],
    ],
)
def test_only_the_chosen_split_is_read(runtime, names):
    for seed, name in enumerate(names):
        write(runtime, f"set/{name}", [pair(seed)])
    for name in ("README.md", "dataset_info.json", ".gitattributes"):
        (runtime.folder / "set" / name).write_text("{}")
    assert prepared_images(runtime, "data.path=set") == pixels(0, 1)
    assert prepared_images(runtime, "data.path=set", "data.split=val") == pixels(2)
    pattern = "data.path=set/" + "*/" * names[0].count("/") + "*.parquet"
    assert "splits test, train, validation" in runtime.refusal(*PREPARE, pattern)
    both = prepared_images(runtime, pattern, "data.split=train+test")
    assert sorted(both) == sorted(pixels(0, 1, 3))
    assert prepared_images(runtime, f"data.path=set/{names[3]}") == pixels(3)


def test_validation_takes_another_split_of_the_folder(runtime):
    for split, seeds in [("train_sft", [0, 1]), ("test_sft", [2, 3, 4]), ("train_gen", [5])]:
        write(runtime, f"set/data/{split}-00000-of-00001.parquet", list(map(pair, seeds)))
    settings = [*SETTINGS, *SHORT, "data.path=set"]
    assert "one of: test_sft, train_gen, train_sft" in runtime.refusal("run", "exp.toml", *settings)
    _, metrics = runtime.train(*settings, "data.split=train_sft", "validation.split=test_sft")
    assert metrics[-1]["val_samples"] == 3


def test_a_folder_is_refused_if_its_samples_are_in_doubt(runtime):
    card = "---\nconfigs:\n- data_files:\n  - split: train\n  - split: held\n---\n"
    for names, cause in [
        (["test-00000-of-00001.parquet"], 'no split "train"'),
        (["train-00000-of-00002.parquet"], "one of 2 files, but there are 1"),
        (["a/train.parquet", "b/train.parquet"], "different subsets"),
        (["train.parquet", "held.parquet"], "held.parquet names no split"),
        (["data/a.parquet", "data/b.jsonl"], "b.jsonl may hold samples"),
        (["a.parquet", "b.parquet.part"], "b.parquet.part may hold samples"),
        (["a.parquet", "b.parquet"], "declares the splits held, train"),
    ]:
        shutil.rmtree(runtime.folder / "set", ignore_errors=True)
        for name in names:
            write(runtime, f"set/{name}", [pair(0)])
        (runtime.folder / "set/README.md").write_text(card if "declares" in cause else "")
        assert cause in runtime.refusal(*PREPARE, "data.path=set")

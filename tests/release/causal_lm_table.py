"""Trains every causal language model of the installed transformers at a tiny size, and compares.

Usage: causal_lm_table.py [MODEL_TYPE...]

It prints the table of docs/transformers-models.md. It fails if a model is accepted but trains
differently, or if fewer than 70% of the dense ones match.
"""

import copy
import io
import json
import logging
import multiprocessing
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import redirect_stderr
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [
    str(ROOT / path)
    for path in ("tests", "tests/peers/harness", "plugins/models/transformers/tracer")
]

import causal_lms
import torch
import transformers
from conftest import Runtime
from runtime_tracer.export import first_line
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vlm_reference import SGD

MATCHES, LIMITED, REFUSED, UNTRIED, WRONG = VERDICTS = (
    "matches",
    "matches with limits",
    "refused",
    "not tried",
    "accepted, but wrong",
)
MAX_PARAMETERS = 100_000_000


def has_experts(config):
    values = config.get_text_config().to_dict()
    counts = [v for key, v in values.items() if re.fullmatch(r"(moe_)?(num|n)_\w*experts", key)]
    switches = [v for key, v in values.items() if key in ("is_moe", "enable_moe_block")]
    return "ffn_config" in values or (any(counts) and all(switches))


def tiny_model(kind):
    config = causal_lms.tiny_config(kind)
    with torch.device("meta"):
        counted = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
    if counted.num_parameters() > MAX_PARAMETERS:
        raise ValueError("it stays large")
    model = causal_lms.random_model(config)
    model(input_ids=torch.arange(3, 33)[None], use_cache=False)
    return model


def limits_of(graph):
    segments = {segment[1] for p in graph["parameters"] for segment in p["segments"]}
    limits = []
    if graph["mixes_rows"]:
        has_own = any("softmax" in s["op"] for unit in graph["units"] for s in unit["steps"])
        limits.append("sample by sample" + (", with its own attention" if has_own else ""))
    elif "heads" not in segments:
        limits.append("`tp` does not split its heads")
    if graph["head"] is None:
        limits.append("no fused loss")
    return "; ".join(limits)


def judge(kind):
    """Returns whether the model is dense, the verdict, and its details."""
    is_dense = True
    try:
        is_dense = not has_experts(transformers.AutoConfig.for_model(kind))
        model = tiny_model(kind)
    except Exception as error:  # noqa: BLE001, since a model may raise anything
        return is_dense, UNTRIED, first_line(error)
    with tempfile.TemporaryDirectory() as folder:
        runtime = Runtime(Path(folder), None)
        try:
            reference = causal_lms.Reference(runtime, model)
        except causal_lms.Refused as refusal:
            return is_dense, REFUSED, str(refusal)
        layouts = [["--nproc=2", "--strategy=fsdp", "train.micro_batch_samples=1"]]
        if not reference.graph["mixes_rows"]:
            layouts.append(["--nproc=4", "--strategy=tp=2,cp=2"])
        in_bf16 = [*causal_lms.TRACED, *SGD, "precision.compute=bf16", "run.dir=bf16"]
        started = runtime.attempt("run", "exp.toml", *in_bf16)
        if started.returncode == 2:
            return (
                is_dense,
                REFUSED,
                " ".join(started.stderr.split("error:")[-1].replace(folder, "").split()),
            )
        try:
            layout = "bf16"
            assert started.returncode == 0, started.stderr
            first = json.loads((runtime.folder / "bf16/metrics.jsonl").read_text().splitlines()[0])
            assert abs(first["loss"] / reference.metrics[0][0] - 1) < 0.02
            for layout in layouts:
                reference.assert_trains_alike(*layout)
        except Exception as error:  # noqa: BLE001, since a model may raise anything
            return is_dense, WRONG, f"{layout}: {error!r}"
    limits = limits_of(reference.graph)
    return is_dense, LIMITED if limits else MATCHES, limits


def judge_aloud(kind):
    with redirect_stderr(io.StringIO()):  # torch.export prints each graph that it cannot finish.
        result = judge(kind)
    print(kind, *result, sep=" | ", file=sys.stderr, flush=True)
    return result


def general(reason):
    """Leaves out the module, so that models with one reason share a row."""
    reason = re.sub(r"^(the computation \w+ )?(the model|[\w.]+) ", "", reason)
    return re.split(r" \(|;| unless ", reason)[0]


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    kinds = sys.argv[1:] or list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=8) as pool:
        results = dict(zip(kinds, pool.map(judge_aloud, kinds, chunksize=1), strict=True))
    rows = defaultdict(list)
    for kind, (is_dense, verdict, details) in results.items():
        details = {REFUSED: general(details), UNTRIED: "no tiny config runs"}.get(verdict, details)
        rows[VERDICTS.index(verdict), details].append(f"`{kind}`" + ("" if is_dense else "†"))
    print("| result | details | `model_type` |\n|---|---|---|")
    for (verdict, details), names in sorted(rows.items()):
        print(f"| {VERDICTS[verdict]} | {details} | {', '.join(names)} |")
    dense = [verdict for is_dense, verdict, _ in results.values() if is_dense]
    matching = dense.count(MATCHES) + dense.count(LIMITED)
    print(
        f"\ntransformers {transformers.__version__}: {matching} of {len(dense)} dense models match."
    )
    is_any_wrong = any(verdict == WRONG for _, verdict, _ in results.values())
    return is_any_wrong or matching < 0.7 * len(dense)


if __name__ == "__main__":
    sys.exit(main())

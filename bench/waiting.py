"""Measures the fraction of a step that two ranks spend waiting for data from real files."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

from files import GARMENTS, write_codes, write_shards
from report import print_table
from sides import Run
from turns import Case, in_turns
from workloads import ROOT, SMALL_VLM, Workload, workloads


def reading(workload: Workload, dataset: str, data: Path, *settings: str) -> Case:
    """The warm-up uses up the three batches that the loader prepares before the first step."""
    workload = replace(workload, dataset=dataset, warmup_steps=3, timed_steps=5)
    return Case(replace(workload, settings=("data.shuffle=true", *settings)), data=data)


def average(rounds: list[Run], key: str) -> float:
    """A median over the steps would hide a rare long wait."""
    return median(mean(step[key] for step in run.steps) for run in rounds)


def measure(arguments: Namespace, folder: Path) -> None:
    known = workloads("cpu")
    cases = {"`esm2`, FASTA": reading(known["esm2"], "proteins", ROOT / "data/uniprot-2k.fasta.gz")}
    if arguments.proteins is None:
        print("\nParquet: skipped, since --proteins names no file")
    elif arguments.proteins.exists():
        cases["`esm2`, Parquet"] = reading(known["esm2"], "proteins", arguments.proteins)
    else:
        print(f"\nParquet: skipped, since {arguments.proteins} is absent; see --proteins")
    # Fewer layers make the benchmark shorter, and give the loader less time per step.
    cases["`gpt_c2i`, `.npy` folders"] = reading(
        known["gpt_c2i"], "image_codes", write_codes(folder / "codes", 1000), "model.n_layer=1"
    )
    cases["`vlm`, JPEG in tar shards"] = reading(
        replace(known["vlm"], model=replace(SMALL_VLM, tokenizer=GARMENTS)),
        "conversations",
        write_shards(folder / "shards", 2),
        "model.num_hidden_layers=2",
    )
    runs = in_turns(list(cases.values()), arguments, folder)
    step = {name: average(runs[case], "step_seconds") for name, case in cases.items()}
    wait = {name: average(runs[case], "data_seconds") for name, case in cases.items()}
    columns = {
        "s a step": {name: f"{step[name]:.3g}" for name in cases},
        "ms waiting": {name: f"{1000 * wait[name]:.3f}" for name in cases},
        "of the step": {name: f"{wait[name] / step[name]:.3%}" for name in cases},
    }
    print_table("data: waiting for a batch, on 2 ranks", columns, {name: name for name in cases})

"""Measures how time and memory grow with ten times the samples, the layers or the batch size."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from files import write_fasta
from models.esm2 import END_TOKENS, Esm2
from report import final, first_step_seconds, print_table, typical
from sides import Run
from turns import Case, in_turns
from workloads import Workload

FACTOR, SAMPLES = 10, 100_000
MODEL = Esm2("small", 128)
BASE = Workload(
    "growth", "cpu", MODEL, 4, 2, 8, "none", dataset="proteins", settings=("data.shuffle=true",)
)


def measure(arguments: Namespace, folder: Path) -> None:
    few, many = (
        write_fasta(folder / f"{count}.fasta", count, MODEL.max_length - END_TOKENS)
        for count in (SAMPLES, FACTOR * SAMPLES)
    )
    layers, batch = MODEL.config()["num_hidden_layers"], BASE.batch_samples
    deep = replace(BASE, settings=(*BASE.settings, f"model.num_hidden_layers={FACTOR * layers}"))
    wide = replace(BASE, batch_samples=FACTOR * batch)
    base = Case(BASE, data=few)
    grown = {
        f"{FACTOR} × the samples": Case(BASE, data=many),
        f"{FACTOR} × the layers": Case(deep, data=few),
        f"{FACTOR} × the batch": Case(wide, data=few),
    }
    runs = in_turns([base, *grown.values()], arguments, folder)
    columns = {}
    figures: list[tuple[str, Callable[[list[Run]], float], float, str]] = [
        ("first step", first_step_seconds, 1, "s"),
        ("step", partial(typical, BASE, key="step_seconds"), 1000, "ms"),
        ("peak memory", partial(final, key="peak_memory_bytes"), 2**-20, "MiB"),
        ("of it in tensors", partial(final, key="peak_tensor_bytes"), 2**-20, "MiB"),
    ]
    for heading, figure, scale, unit in figures:
        value = figure(runs[base])
        ratios = {name: f"{figure(runs[case]) / value:.2f} ×" for name, case in grown.items()}
        columns[heading] = {"base": f"{value * scale:.3g} {unit}", **ratios}
    title = (
        f"growth: ESM-2 on one rank, from {SAMPLES:,} samples, {layers} layers "
        f"and a batch of {batch} × {MODEL.max_length} tokens"
    )
    print_table(title, columns, {name: name for name in ["base", *grown]})

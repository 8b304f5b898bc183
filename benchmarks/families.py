"""Times each model type and feature selection method on a synthetic table and on one ten times as long."""

import argparse
import importlib
import multiprocessing
import resource
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import torch
from rich.console import Console
from rich.table import Column, Table
from threadpoolctl import threadpool_limits

from benchmarks.encoding import fit_encoder
from idscore.api.model import CANDIDATE_NAMES, FeatureSelectionSettings, ModelTemplate, SelectionMethod
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN
from idscore.features.labelled_examples import LabelledExamples
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.models.base import TrainingTask, import_estimator
from idscore.models.feature_selection.registry import select_masked_features

CLASSES = ["benign", "common", "occasional", "rare"]
NUMERIC_COLUMN_COUNT, INFORMATIVE_COLUMN_COUNT, TOKEN_COUNT = 40, 12, 4000
REDUCED_WIDTHS = {"cnn": {"widthPercent": 5}, "lstm": {"widthPercent": 25}}
"""At the papers' widths, these two would take most of an hour."""
SCORED_ROWS = 10_000

_tasks: list[TrainingTask] = []
"""The warm-up, small and large tasks. Forked processes inherit them."""


def generate_records(row_count: int) -> pa.RecordBatch:
    """Generate overlapping classes with numeric columns, a category, and a payload of 32 four-byte tokens."""
    rng = np.random.default_rng(0)
    centroids = rng.normal(0, 0.8, (len(CLASSES), NUMERIC_COLUMN_COUNT)) * (
        np.arange(NUMERIC_COLUMN_COUNT) < INFORMATIVE_COLUMN_COUNT
    )
    tokens = rng.integers(2**32, size=TOKEN_COUNT, dtype=np.uint32)
    classes = rng.choice(len(CLASSES), row_count, p=[0.7, 0.2, 0.08, 0.02])
    token_indices = (
        rng.zipf(1.3, (row_count, 32)) + classes[:, None] * (rng.random((row_count, 32)) < 0.05)
    ) % TOKEN_COUNT
    columns = {f"x{index}": column for index, column in enumerate(rng.lognormal(centroids[classes]).T)}
    columns["service"] = np.char.add("s", ((rng.zipf(1.5, row_count) + classes) % 50).astype(str))
    columns |= {
        "src_payload": [row.tobytes() for row in tokens[token_indices]],
        "label": np.array(CLASSES)[classes],
    }
    return pa.record_batch(
        columns
        | {COUNT_COLUMN: np.ones(row_count, np.int64), KEY_COLUMN: np.arange(row_count, dtype=np.uint64)}
    )


def build_tasks(row_count: int, budget: int) -> list[TrainingTask]:
    """Return the warm-up task, a task of `row_count` rows, and a task ten times as large."""
    table = generate_records(12 * row_count)
    base_encoder = fit_encoder(
        table[:row_count].drop_columns([COUNT_COLUMN, KEY_COLUMN]), [NgramSpec("src_payload", 3)], TOKEN_COUNT
    )
    encoder = replace(base_encoder, includes_payload_prefixes=True)
    examples = LabelledExamples.encode([pa.table(table)], encoder, CLASSES)
    spec = ModelTemplate.model_validate({"budget": budget, **REDUCED_WIDTHS})

    def build_task(size: int, multiply_adds: float) -> TrainingTask:
        train, validation = np.arange(size), len(table) - 1 - np.arange(size // 5)
        return TrainingTask(
            examples.take(train), examples.take(validation), encoder, len(CLASSES), spec, multiply_adds
        )

    return [
        build_task(200, 5e9),
        build_task(row_count, budget * 1e9),
        build_task(10 * row_count, budget * 1e9),
    ]


def measure_cpu_time(function: Callable[[Any], Any], argument: Any) -> tuple[float, Any]:
    """Return the CPU seconds and the result of `function(argument)`."""
    start_time = time.process_time()
    result = function(argument)
    return time.process_time() - start_time, result


def get_peak_rss_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_method(name: str) -> list[str]:
    """Return the table row of the model type or selection method `name`."""
    tasks, is_model_type = _tasks, name in CANDIDATE_NAMES
    if not is_model_type:
        spec = tasks[0].spec.model_copy(
            update={"selection": FeatureSelectionSettings.model_validate({"method": name})}
        )
        tasks = [replace(build_task, spec=spec) for build_task in tasks]
    fit = import_estimator(name).fit_model if is_model_type else select_masked_features
    fit(tasks[0])
    initial_peak_mib, cells, peak_rss_cells = get_peak_rss_mib(), [name], []
    for build_task in tasks[1:]:
        seconds, model = measure_cpu_time(fit, build_task)
        cells.append(f"{seconds:.1f}")
        peak_rss_cells.append(f"{get_peak_rss_mib() - initial_peak_mib:,.0f}")
    if not is_model_type:
        return [*cells, *peak_rss_cells]
    rows = tasks[-1].train.rows
    model.predict_logits(single_row := rows.take(np.arange(1)))
    cells += [
        *peak_rss_cells,
        f"{np.median([measure_cpu_time(model.predict_logits, single_row)[0] for _ in range(21)]) * 1e6:,.0f}",
    ]
    for size in (SCORED_ROWS // 10, SCORED_ROWS):
        seconds, _ = measure_cpu_time(model.predict_logits, rows.take(np.arange(size) % len(rows)))
        cells.append(f"{seconds / size * 1e6:.1f}")
    return cells


def main() -> None:
    names = [*CANDIDATE_NAMES, *(method for method in get_args(SelectionMethod) if method != "all")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.families", description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--rows", type=int, default=5000, help="of the small table (default 5,000)")
    parser.add_argument("--budget", type=int, default=20, help="billions of multiply-adds (default 20)")
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # Matches the idscore command.
    # These imports take seconds, so they run once, before the fork.
    torch.optim.AdamW([torch.zeros(1)])
    importlib.import_module("lightgbm")
    _tasks.extend(build_tasks(arguments.rows, arguments.budget))
    sizes = [f"{len(build_task.train):,}" for build_task in _tasks[1:]]
    headings = [f"{metric}\n{size}" for metric in ("Fit, s", "Fit, MiB") for size in sizes]
    headings += [f"µs a row\nof {size:,}" for size in (1, SCORED_ROWS // 10, SCORED_ROWS)]
    caption = "CPU time, and memory beyond the encoded rows, by the number of rows"
    table = Table("", *(Column(heading, justify="right") for heading in headings), caption=caption, box=None)
    # One process per method, because peak RSS cannot be reset.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for cells in pool.imap(measure_method, arguments.names):
            table.add_row(*cells)
    Console(highlight=False, width=100).print(table)


if __name__ == "__main__":
    main()

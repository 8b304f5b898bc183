"""The `idscore evaluate` command."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from idscore.cli.arguments import LabelledPathsArgument, ModelArgument, open_model, split_label
from idscore.cli.import_gc import pause_garbage_collection
from idscore.errors import InputError


def evaluate_detector(
    model: ModelArgument,
    paths: LabelledPathsArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    compare: Annotated[
        bool,
        typer.Option(
            "--compare",
            help="Also test the pipeline against a decision tree, an SVM, one network and LightGBM, "
            "by the combined 5x2 CV F test. This trains each of them ten times on these records.",
        ),
    ] = False,
) -> None:
    """Evaluate a detector on labelled records that it was not trained on."""
    with pause_garbage_collection():
        from idscore.cli.console import print_read_statistics, show_progress_bars
        from idscore.cli.metrics_output import print_comparison, print_metrics
        from idscore.records.read_statistics import ReadStatistics
        from idscore.sdk import evaluation
        from idscore.storage.router import Storage

    storage, statistics = Storage.from_environment(), ReadStatistics()
    bundle = open_model(storage, model, paths)
    with show_progress_bars():
        batches = evaluation.read_labelled_batches(
            storage, [split_label(path) for path in paths], bundle.reader_settings, statistics
        )
        buffered_batches = list(batches) if compare else []
        metrics = evaluation.evaluate_batches(bundle, (batch for _, batch in buffered_batches or batches))
    print_read_statistics(statistics)
    if not metrics:
        raise InputError("no record has a label. Pass LABEL=PATH, or tables with a label column")
    result = evaluation.build_evaluation_json(bundle, statistics, metrics)
    if not as_json:
        print_metrics(metrics)
    if compare:
        from idscore.artifacts.repository import Artifact
        from idscore.stages.baseline_comparison import compare_methods

        with show_progress_bars():
            comparison = compare_methods(Artifact.open(storage, model), buffered_batches)
        result["comparison"] = asdict(comparison)
        if not as_json:
            print_comparison(comparison)
    if as_json:
        print(json.dumps(result, allow_nan=False))

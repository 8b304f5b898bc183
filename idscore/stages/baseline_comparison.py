"""Comparison of the pipeline with baseline methods, by five replications of two-fold cross-validation."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.manifests import DEFAULT_NAME, Manifests
from idscore.api.tree import TreeSpec
from idscore.artifacts.repository import Artifact, to_parquet
from idscore.detection.bundle import Bundle
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.evaluation.f_test import REPLICATIONS, run_combined_f_test
from idscore.evaluation.loss_and_threshold import compute_threshold
from idscore.evaluation.predictions import LabelledPredictions
from idscore.features.deduplication import compute_row_keys
from idscore.features.encoder import Encoder
from idscore.features.labelled_examples import LabelledExamples, get_attack_mask
from idscore.features.splitting import FREQUENT, HOLDOUT, TRAIN, VALIDATION
from idscore.models.base import TrainingTask
from idscore.models.baselines import BASELINES
from idscore.progress import track_progress
from idscore.records.arrow_conversion import is_string_type, to_single_batch
from idscore.records.schema import BENIGN, LABEL
from idscore.stages.dataset.partition_reader import read_split
from idscore.stages.detector.build import weight_benign_scores
from idscore.stages.detector.report_builder import SETTINGS_FILE
from idscore.stages.pipeline import run_pipeline

PIPELINE_METHOD = "pipeline"
SIGNIFICANCE_LEVEL = 0.05
MIN_DISTINCT_ROWS = 100
"""The minimum count of distinct benign rows, and also of distinct attacks."""
_STREAM_COLUMN = "row_stream"
_BATCH_ROWS = 32_768


@dataclass(frozen=True)
class MethodResult:
    """One method's mean metrics over all folds. The field names are keys of `idscore evaluate --json`."""

    recall: float
    false_positive_rate: float
    fold_recalls: list[list[float]]
    """Shape (replications, 2 folds)."""
    f_statistic: float | None = None
    """The statistic of the combined F-test of this method's recall against the pipeline's."""
    p_value: float | None = None
    verdict: str | None = None


@dataclass(frozen=True)
class MethodComparison:
    """The results by method name. The field names are keys of `idscore evaluate --json`."""

    false_positive_rate: float
    """The target rate of every method's threshold."""
    methods: dict[str, MethodResult]


def assign_folds(keys: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the records in fold 1, stratified by `labels`. Equal `keys` get the same fold."""
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first_indices)), labels[first_indices]))
    return (order.argsort() % 2 == 1)[inverse_indices]


def _concatenate_records(batches: Sequence[tuple[int, pa.RecordBatch]], columns: list[str]) -> pa.Table:
    """Return a table of `columns`, labels, stream indices and, if all batches have them, start times.

    Addresses are dropped because host windows were already computed on complete streams. The split needs
    the start times.
    """
    time_columns = ["start"] if all("start" in batch.schema.names for _, batch in batches) else []
    tables = []
    for stream_index, batch in batches:
        arrays = {
            name: batch[name].cast(pa.string()) if is_string_type(batch[name].type) else batch[name]
            for name in [*columns, *time_columns, LABEL]
        }
        tables.append(pa.table(arrays | {_STREAM_COLUMN: np.full(len(batch), stream_index)}))
    table = pa.concat_tables(tables, promote_options="permissive")
    return table.sort_by("start") if time_columns else table


def _build_fold_manifests(detector: Artifact, rows: pa.Table, directory: Path) -> Manifests:
    """Write `rows` to `directory`, and return manifests that train on them with `detector`'s settings."""
    settings, parent_ref, sources = json.loads(detector.read(SETTINGS_FILE)), {"name": DEFAULT_NAME}, []
    stream_indices = rows[_STREAM_COLUMN].to_numpy()
    for stream_index in np.unique(stream_indices):
        path = directory / f"stream-{stream_index}.parquet"
        path.write_bytes(to_parquet(rows.filter(stream_indices == stream_index).drop_columns(_STREAM_COLUMN)))
        sources.append({"url": str(path)})
    dataset_overrides = {
        # A custom layout prevents a built-in layout from renaming or scaling the columns a second time.
        "layouts": [{"name": "fold", "recognisedBy": [LABEL]}],
        "categories": [
            field.name for field in rows.schema if is_string_type(field.type) and field.name != LABEL
        ],
        "storage": {"url": str(directory / "store")},
        "sources": sources,
    }
    tree_overrides = {"datasetRef": parent_ref, "modelTemplate": settings["model"]}
    return Manifests(
        {DEFAULT_NAME: DatasetSpec.model_validate(settings["dataset"] | dataset_overrides)},
        {DEFAULT_NAME: TreeSpec.model_validate(settings["tree"] | tree_overrides)},
        {DEFAULT_NAME: DetectorSpec.model_validate(detector.manifest["spec"] | {"treeRef": parent_ref})},
    )


def _predict_fold_alerts(manifests: Manifests, test_rows: pa.Table) -> dict[str, np.ndarray]:
    """Train the pipeline and each baseline, and return their alert masks for `test_rows` by method name.

    Baselines use the pipeline's dataset and its procedure for setting the threshold.
    """
    artifacts = run_pipeline(manifests, LocalEngine())
    dataset, bundle = artifacts.datasets[DEFAULT_NAME], Bundle.load(artifacts.detectors[DEFAULT_NAME].read)
    batches = test_rows.combine_chunks().to_batches(_BATCH_ROWS)
    alerts = {PIPELINE_METHOD: np.concatenate([bundle.score(batch).alert for batch in batches])}

    encoder, template = Encoder.load(dataset.read), manifests.trees[DEFAULT_NAME].model_template
    train, validation, *threshold_examples = (
        LabelledExamples.encode(read_split(dataset, split), encoder, bundle.classes)
        for split in (TRAIN, VALIDATION, HOLDOUT, FREQUENT)
    )
    combined = LabelledExamples.concatenate([train, validation])
    task = TrainingTask(
        combined, combined.take(np.arange(0)), encoder, len(bundle.classes), template, template.budget * 1e9
    )
    target_rate = manifests.detectors[DEFAULT_NAME].false_positive_rate
    encoded_batches = list(map(encoder.encode, batches))

    def predict_baseline_alerts(name: str) -> np.ndarray:
        score_rows = BASELINES[name](task)
        holdout, frequent = (
            LabelledPredictions(
                score_rows(examples.rows) if len(examples) else np.zeros(0),
                examples.classes,
                examples.classes,
                examples.counts,
            )
            for examples in threshold_examples
        )
        benign_scores, weights = weight_benign_scores(holdout, frequent, dataset.details["records"][BENIGN])
        test_scores = np.concatenate([score_rows(rows) for rows in encoded_batches])
        return test_scores > compute_threshold(benign_scores, target_rate, weights)

    baseline_alerts = LocalEngine().map("Training the baselines", predict_baseline_alerts, list(BASELINES))
    return alerts | dict(zip(BASELINES, baseline_alerts, strict=True))


def _summarize_method(metrics: np.ndarray, pipeline_metrics: np.ndarray | None) -> MethodResult:
    """Average `metrics`, and test their recall against `pipeline_metrics` unless that is None.

    Both have shape (replications, folds, 2), where the last axis is recall and false-positive rate.
    """
    (mean_recall, mean_rate), recalls = metrics.mean(axis=(0, 1)).tolist(), metrics[..., 0]
    if pipeline_metrics is None:
        return MethodResult(mean_recall, mean_rate, recalls.tolist())
    differences = pipeline_metrics[..., 0] - recalls
    statistic, p_value = run_combined_f_test(differences)
    conclusion = "no significant difference"
    if p_value is not None and p_value < SIGNIFICANCE_LEVEL:
        conclusion = f"the pipeline misses {'fewer' if differences.mean() > 0 else 'more'}"
    return MethodResult(mean_recall, mean_rate, recalls.tolist(), statistic, p_value, conclusion)


def compare_methods(detector: Artifact, batches: Sequence[tuple[int, pa.RecordBatch]]) -> MethodComparison:
    """Cross-validate the pipeline and the baselines on `batches` of (stream index, labelled records).

    Every fold is trained from scratch: `detector` provides only the settings.
    """
    if SETTINGS_FILE not in detector.list_files():
        raise InputError(f"{detector.directory}: has no {SETTINGS_FILE}; retrain the model to compare it")
    columns, spec = Encoder.load(detector.read).columns, detector.manifest["spec"]
    table = _concatenate_records(batches, columns)
    rows = to_single_batch(table)
    keys, is_attack = compute_row_keys(rows, columns, 0), get_attack_mask(rows)
    labels = rows[LABEL].dictionary_encode().indices.to_numpy()
    benign_count, attack_count = (len(np.unique(keys[mask])) for mask in (~is_attack, is_attack))
    if min(benign_count, attack_count) < MIN_DISTINCT_ROWS:
        raise InputError(
            f"a comparison needs at least {MIN_DISTINCT_ROWS} distinct benign records and as many attacks, "
            f"and found {benign_count:,} and {attack_count:,}"
        )
    metrics = {name: np.zeros((REPLICATIONS, 2, 2)) for name in (PIPELINE_METHOD, *BASELINES)}
    with track_progress("Comparing over ten folds", 2 * REPLICATIONS) as advance:
        for replication, fold in np.ndindex(REPLICATIONS, 2):
            is_test = assign_folds(keys, labels, spec["seed"] + replication) == fold
            with tempfile.TemporaryDirectory(prefix="idscore-") as directory:
                manifests = _build_fold_manifests(detector, table.filter(~is_test), Path(directory))
                alerts = _predict_fold_alerts(manifests, table.filter(is_test))
            is_test_attack = is_attack[is_test]
            for name, is_alert in alerts.items():
                recall, rate = is_alert[is_test_attack].mean(), is_alert[~is_test_attack].mean()
                metrics[name][replication, fold] = recall, rate
            advance(1)
    results = {
        name: _summarize_method(method_metrics, None if name == PIPELINE_METHOD else metrics[PIPELINE_METHOD])
        for name, method_metrics in metrics.items()
    }
    return MethodComparison(spec["falsePositiveRate"], results)

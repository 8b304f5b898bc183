"""Evaluation of a detector on labelled inputs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.detection.bundle import Bundle
from idscore.errors import InputError
from idscore.evaluation.classification_metrics import ClassificationMetrics, compute_metrics
from idscore.evaluation.predictions import LabelledPredictions
from idscore.ingest.sources.listing import InMemoryTable, resolve_inputs
from idscore.progress import track_progress
from idscore.reader.record_reader import read_batches
from idscore.records.arrow_conversion import count_distinct_values, to_category_codes, to_numpy
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import LABEL
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

UNLABELLED_REASON = "records without a label"


def read_labelled_batches(
    storage: Storage,
    inputs: Sequence[tuple[str | None, str | InMemoryTable]],
    reader_settings: ReaderSettings,
    statistics: ReadStatistics,
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield (stream index, batch) for the labelled records of `inputs`, which are (label, input) pairs.

    Each input with a label is one stream, and all inputs without a label form one more. Records without a
    label are skipped and counted in `statistics`.
    """
    streams: list[tuple[str | None, list[FileEntry]]] = [
        (label, resolve_inputs(storage, [path])) for label, path in inputs if label
    ]
    if unlabelled_paths := [path for label, path in inputs if not label]:
        streams.append((None, resolve_inputs(storage, unlabelled_paths)))
    labels_by_url: dict[str, str | None] = {}
    for label, entries in streams:
        for entry in entries:
            if labels_by_url.setdefault(entry.url, label) != label:
                raise InputError(f"{entry.url}: is listed twice, with different labels")
    total_bytes = sum(entry.size for _, entries in streams for entry in entries)
    with track_progress("Reading", total_bytes or None) as advance:
        for stream_index, (label, entries) in enumerate(streams):
            source = SourceSpec(url=entries[0].url, label=label)
            for batch in read_batches(storage, entries, reader_settings, statistics, source, advance):
                if batch[LABEL].null_count:
                    statistics.skipped[UNLABELLED_REASON] += batch[LABEL].null_count
                    batch = batch.filter(batch[LABEL].is_valid())
                if len(batch):
                    yield stream_index, batch


def evaluate_batches(bundle: Bundle, batches: Iterable[pa.RecordBatch]) -> ClassificationMetrics | None:
    """Score the labelled `batches` with `bundle` and return the metrics, or None if there are no records."""
    class_indices, batch_predictions = {name: index for index, name in enumerate(bundle.classes)}, []
    for batch in batches:
        predictions = bundle.score(batch)
        for label in count_distinct_values(batch[LABEL]):
            class_indices.setdefault(label, len(class_indices))
        predicted, actual = (
            to_numpy(predictions.family.indices, 0),
            to_category_codes(batch[LABEL], class_indices, 0),
        )
        batch_predictions.append(
            LabelledPredictions(predictions.score, predicted, actual, np.ones(len(batch), np.uint8))
        )
    if not batch_predictions:
        return None
    return compute_metrics(
        LabelledPredictions.concatenate(batch_predictions),
        bundle.threshold,
        list(class_indices),
        len(bundle.classes),
    )


def build_evaluation_json(
    bundle: Bundle, statistics: ReadStatistics, metrics: ClassificationMetrics
) -> dict[str, Any]:
    """Return the JSON object that `idscore evaluate --json` prints."""
    counts = {"records": statistics.record_count, "unlabelled": statistics.skipped[UNLABELLED_REASON]}
    return {"model": bundle.version, "threshold": bundle.threshold, **counts, **metrics.to_dict()}

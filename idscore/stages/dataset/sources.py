"""Listing of a dataset's source files, and selection of the columns that all sources have."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import ArtifactRepository, BuildAttempt
from idscore.engines.base import Engine, split_into_batches
from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.errors import InputError
from idscore.feedback.rules import DatasetFeedback
from idscore.ingest.sources.listing import list_inputs, resolve_label_files
from idscore.ingest.tables import layouts
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import PAYLOADS
from idscore.records.storage_schema import ColumnTypes, get_model_columns
from idscore.stages.dataset.chunks import read_sources
from idscore.stages.dataset.partitioning import PartitionResult, partition_chunks
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage, join_url

_ASSUMED_BENIGN_WARNING = (
    "No record has a label, so the traffic is assumed to be mostly benign. Attacks in it will rarely "
    "alert: train without the traffic that you suspect."
)


def list_streams(spec: DatasetSpec, repository: ArtifactRepository) -> list[list[FileEntry]]:
    """Return the files of each of `spec.sources`.

    Raise InputError if a source contains the store or a cases directory, or a file gets two labels.
    """
    for source in spec.sources:
        source_prefix = join_url(source.url, "")
        if join_url(repository.url, "").startswith(source_prefix):
            raise InputError(
                f"{source.url}: contains the store {repository.url}; keep artifacts outside the sources"
            )
        for directory in spec.cases:
            if join_url(directory.url, "").startswith(source_prefix):
                raise InputError(
                    f"{source.url}: contains the cases directory {directory.url}; move it outside the sources"
                )
    streams = [list_inputs(repository.storage, [source.url]) for source in spec.sources]
    labels_by_url: dict[str, str | None] = {}
    for source, entries in zip(spec.sources, streams, strict=True):
        for entry in entries:
            if labels_by_url.setdefault(entry.url, source.label) != source.label:
                raise InputError(
                    f"{entry.url}: is in two sources, whose labels differ: "
                    f"{labels_by_url[entry.url]!r} and {source.label!r}"
                )
    return streams


def fingerprint_sources(spec: DatasetSpec, streams: Sequence[list[FileEntry]], storage: Storage) -> list[Any]:
    """Return [URL, size, ETag] of each source's data and label files, as inputs of the artifact id.

    An entry of size 0 may be a pipe, whose content is not repeatable, so it gets a random ETag.
    """
    return [
        [
            [entry.url, entry.size, entry.etag if entry.size else uuid.uuid4().hex]
            for entry in [*entries, *resolve_label_files(storage, source)]
        ]
        for source, entries in zip(spec.sources, streams, strict=True)
    ]


def _get_excluded_columns(spec: DatasetSpec, names: list[str], is_shuffled: bool) -> set[str]:
    """Return columns that `spec.features` or `spec.keep_to` exclude, and host windows if `is_shuffled`."""
    excluded_names = set(HOST_COLUMNS if is_shuffled else ())
    if spec.features != "both":
        excluded_names |= {name for name in names if (name in PAYLOADS) != (spec.features == "content")}
    if spec.keep_to:
        excluded_names |= set(names) - layouts.get_meter_features(spec.keep_to)
    return excluded_names


def _intersect_columns(
    spec: DatasetSpec, schemas: list[ColumnTypes], is_shuffled: bool
) -> tuple[ColumnTypes, list[str]]:
    """Return the allowed columns that all `schemas` have, and the names of those that some schema lacks."""
    names = sorted({name for schema in schemas for name in get_model_columns(schema)})
    excluded_names = _get_excluded_columns(spec, names, is_shuffled)
    common_columns = {
        name: data_type
        for name, data_type in schemas[0].items()
        if name not in excluded_names and all(schema.get(name) == data_type for schema in schemas)
    }
    return common_columns, [
        name for name in names if name not in common_columns and name not in excluded_names
    ]


def partition_sources(
    attempt: BuildAttempt,
    spec: DatasetSpec,
    streams: list[list[FileEntry]],
    feedback: DatasetFeedback | None,
    engine: Engine,
) -> tuple[list[PartitionResult], ColumnTypes, ReadStatistics, bool]:
    """Read `streams` and spill their labelled rows by key.

    Return the tasks' results, the sources' common columns, the read statistics, and True if no record had a
    label, so that all were assumed to be benign.
    """
    chunks, statistics = read_sources(attempt, spec, streams, engine)
    labelled_schemas = [chunk.columns for chunk in chunks if chunk.has_labels]
    if is_assumed_benign := not labelled_schemas:
        statistics.warnings.insert(0, _ASSUMED_BENIGN_WARNING)

    def run_partitioning(columns: ColumnTypes) -> list[PartitionResult]:
        step = partial(partition_chunks, attempt, spec.seed, feedback, is_assumed_benign, columns)
        return engine.map("Hashing rows", step, list(enumerate(split_into_batches(chunks))))

    expected_schemas = labelled_schemas or [chunk.columns for chunk in chunks]
    expected_columns, _ = _intersect_columns(spec, expected_schemas, statistics.is_shuffled)
    results = run_partitioning(expected_columns)
    for result in results:
        statistics.merge(result.statistics)
    if not (schemas := [schema for result in results for schema in result.schemas]):
        raise InputError("every record belongs to an uncleared incident; add benign traffic")
    common_columns, dropped_names = _intersect_columns(spec, schemas, statistics.is_shuffled)
    if not (model_columns := get_model_columns(common_columns)):
        raise InputError(
            "the sources have no feature column in common among those that the spec allows. "
            "Check for a file of another type, such as a label table in a directory of captures"
        )
    if dropped_names:
        statistics.warnings.append(
            f"The sources share {len(model_columns)} columns: {', '.join(model_columns)}. "
            f"Dropped, as not every source has them: {', '.join(dropped_names)}."
        )
    # Feedback changes the common columns if it labels an unlabelled source or excludes an entire source.
    if common_columns != expected_columns:
        results = run_partitioning(common_columns)
    return results, common_columns, statistics, is_assumed_benign

"""The first step of a dataset: reads each source in order, and stores its records in chunks.

Open flows and host windows span a whole stream, so one task reads it and leaves other work to later steps.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import BuildAttempt
from idscore.engines.base import Engine
from idscore.engines.shuffle import SCRATCH_DIRECTORY, deserialize_batches
from idscore.errors import InputError
from idscore.progress import track_progress
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import LABEL
from idscore.records.storage_schema import ColumnTypes, cast_to_storage_types, get_storage_types
from idscore.stages.dataset.file_compaction import (
    PackedStorage,
    PackIndex,
    order_stream_files,
    pack_small_files,
)
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

CHUNK_BYTES = 128 << 20


@dataclass(frozen=True)
class RecordChunk:
    """A temporary file of Arrow batches that have one schema and come from one source."""

    source_index: int
    url: str
    columns: ColumnTypes
    has_labels: bool

    def read(self, storage: Storage) -> Iterator[pa.RecordBatch]:
        return deserialize_batches(storage.read(self.url), pa.schema(self.columns))


def _group_into_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    for batch in filter(len, batches):
        batch = cast_to_storage_types(batch, get_storage_types(batch.schema))
        if pending and (pending_bytes > CHUNK_BYTES or batch.schema != pending[0].schema):
            yield pending
            pending, pending_bytes = [], 0
        pending.append(batch)
        pending_bytes += batch.nbytes
    if pending:
        yield pending


def _read_source(
    attempt: BuildAttempt, spec: DatasetSpec, task: tuple[int, list[FileEntry], PackIndex]
) -> tuple[list[RecordChunk], ReadStatistics]:
    source_index, entries, pack_index = task
    storage = PackedStorage(**vars(attempt.storage), pack_index=pack_index)
    source, statistics, chunks = spec.sources[source_index], ReadStatistics(), list[RecordChunk]()
    name = source.url.rstrip("/").rsplit("/", 1)[-1]
    with track_progress(f"Reading {name}", sum(map(storage.get_content_size, entries))) as advance:
        for batches in _group_into_chunks(read_batches(storage, entries, spec, statistics, source, advance)):
            url = attempt.get_file_url(f"{SCRATCH_DIRECTORY}/chunk-{source_index}-{len(chunks)}.arrow")
            storage.write(url, b"".join(batch.serialize() for batch in batches))
            has_labels = any(batch[LABEL].null_count < len(batch) for batch in batches)
            chunks.append(RecordChunk(source_index, url, get_storage_types(batches[0].schema), has_labels))
    if not statistics.record_count:
        skipped = "".join(f". Not used: {count:,} {reason}" for reason, count in statistics.skipped.items())
        raise InputError(f"{source.url}: contains no records to train on{skipped}")
    return chunks, statistics


def read_sources(
    attempt: BuildAttempt, spec: DatasetSpec, streams: list[list[FileEntry]], engine: Engine
) -> tuple[list[RecordChunk], ReadStatistics]:
    """Read each source's files in `streams`, and return the chunks in source order with the statistics."""
    streams = [order_stream_files(attempt.storage, entries, engine) for entries in streams]
    tasks = [
        (index, entries, pack_small_files(attempt, index, entries, engine))
        for index, entries in enumerate(streams)
    ]
    chunks, statistics = [], ReadStatistics()
    for source_chunks, source_statistics in engine.map(
        "Reading sources", partial(_read_source, attempt, spec), tasks
    ):
        chunks += source_chunks
        statistics.merge(source_statistics)
    return chunks, statistics

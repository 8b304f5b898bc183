"""Decodes and enriches one stream's chunks. Training and detection both read through this module."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.enrichment.base import Enricher
from idscore.enrichment.host_window_enricher import HostWindowEnricher
from idscore.enrichment.source_file_enricher import SourceFileEnricher
from idscore.errors import InputError
from idscore.ingest.decoders.base import DecoderContext
from idscore.ingest.decoders.registry import DECODER_CLASSES
from idscore.ingest.files.decompression import ProgressCallback, is_archive
from idscore.ingest.host.trace_batching import batch_traces
from idscore.ingest.sources.base import BytesChunk, Chunk, Segment
from idscore.ingest.sources.file_chunks import iter_chunks
from idscore.labels.label_enricher import LabelEnricher
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import Records
from idscore.records.snapshots import Arrays, collect_snapshots, restore_snapshots
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage


class RecordReader:
    """Reads one stream. Open flows and host windows continue from each chunk into the next.

    `source` supplies labels, and `storage` is where its labelsFrom is read.
    """

    def __init__(
        self,
        storage: Storage,
        settings: ReaderSettings,
        statistics: ReadStatistics,
        source: SourceSpec | None = None,
    ) -> None:
        self._statistics, self._context = statistics, DecoderContext(settings, statistics)
        self._decoders = [decoder_class(self._context) for decoder_class in DECODER_CLASSES]
        self._source_file = SourceFileEnricher()
        self._enrichers: list[Enricher] = [HostWindowEnricher()] if settings.host_windows else []
        self._enrichers += [self._source_file, LabelEnricher(storage, source, settings, statistics)]

    def read(self, chunks: Iterable[Chunk], on_bytes: ProgressCallback | None = None) -> Iterator[Records]:
        """Yield the records of the stream's next chunks. `on_bytes` receives counts of stored bytes."""
        segments = (
            segment for chunk in chunks for segment in chunk.open_segments(self._statistics, on_bytes)
        )
        return batch_traces(records for segment in segments for records in self._read_segment(segment))

    def finish(self) -> Iterator[Records]:
        """End the stream, and yield its open flows. Raise InputError if labelsFrom matched nothing."""
        for decoder in self._decoders:
            yield from map(self._enrich_records, decoder.finish())
        for enricher in self._enrichers:
            enricher.finish()

    def take_snapshot(self) -> Arrays:
        """Return the state that a new reader needs to continue with the stream's next chunk."""
        notes = json.dumps({"file": self._source_file.file_name, "kinds": self._context.column_types})
        arrays = collect_snapshots([*self._decoders, *self._enrichers])
        return {"notes": np.frombuffer(notes.encode(), np.uint8)} | arrays

    def restore(self, snapshot: Arrays) -> None:
        """Load a result of `take_snapshot` into a new reader."""
        notes = json.loads(snapshot["notes"].tobytes())
        self._source_file.file_name = notes["file"]
        self._context.column_types.update(notes["kinds"])
        restore_snapshots([*self._decoders, *self._enrichers], snapshot)

    def _read_segment(self, segment: Segment) -> Iterator[Records]:
        # An archive in a request, or in another archive, could expand past any limit on its size.
        if is_archive(segment.content_prefix):
            raise InputError(f"{segment.name}: an archive cannot be read here. Unpack it first")
        self._statistics.file_count += 1
        self._source_file.file_name = segment.name
        decoder = next(decoder for decoder in self._decoders if decoder.can_decode(segment))
        return map(self._enrich_records, decoder.decode(segment))

    def _enrich_records(self, records: Records) -> Records:
        self._statistics.record_count += len(records.batch)
        for enricher in self._enrichers:
            records = enricher.enrich(records)
        return records


def read_batches(
    storage: Storage,
    entries: Sequence[FileEntry],
    settings: ReaderSettings,
    statistics: ReadStatistics,
    source: SourceSpec | None = None,
    on_bytes: ProgressCallback | None = None,
) -> Iterator[pa.RecordBatch]:
    """Read `entries` as one complete stream, and yield its batches without metadata columns."""
    reader = RecordReader(storage, settings, statistics, source)
    for records in chain(reader.read(iter_chunks(storage, entries), on_bytes), reader.finish()):
        yield records.drop_metadata()


def decode_bytes(
    data: bytes, name: str, settings: ReaderSettings, statistics: ReadStatistics
) -> Iterator[pa.RecordBatch]:
    """Like `read_batches`, for the content of one file. `name` is used in messages and `source_file`."""
    reader = RecordReader(Storage(), settings, statistics)
    for records in chain(reader.read([BytesChunk(name, data)]), reader.finish()):
        yield records.drop_metadata()

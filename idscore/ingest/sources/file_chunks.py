"""Opens listed files, pipes and tables as chunks."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from typing import BinaryIO

from idscore.ingest.files.archives import iter_archive_members
from idscore.ingest.files.decompression import ProgressCallback, is_archive, open_decompressed
from idscore.ingest.files.non_data_files import NON_DATA_FILE_REASON, is_non_data_file
from idscore.ingest.files.ordering import iter_members_by_time
from idscore.ingest.files.sensor_files import SENSOR_FILE_REASON, find_sensor_files, is_auxiliary_file
from idscore.ingest.sources.base import Chunk, Segment, SourceContext
from idscore.ingest.sources.listing import STDIN, InMemoryTable, NonDataFile, SensorFile
from idscore.ingest.sources.registry import find_source_class
from idscore.meter.pcap_headers import is_capture
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage


class FileChunk:
    """One listed entry. An archive has a segment for each member, and anything else has one."""

    def __init__(self, storage: Storage, entry: FileEntry) -> None:
        self.storage, self.entry, self.name = storage, entry, entry.url

    def open_segments(
        self, statistics: ReadStatistics, on_bytes: ProgressCallback | None
    ) -> Iterator[Segment]:
        entry = self.entry
        if isinstance(entry, InMemoryTable):
            yield Segment(entry.url, table=entry.table)
            return
        is_sensor_file = isinstance(entry, SensorFile)
        if is_sensor_file and is_auxiliary_file(entry.url):
            statistics.skipped[SENSOR_FILE_REASON] += 1
            return
        with nullcontext(sys.stdin.buffer) if entry.url == STDIN else self.storage.open(entry.url) as stream:
            content_prefix, content = open_decompressed(stream, entry.url, on_bytes)
            if is_archive(content_prefix):
                yield from self._open_members(content, statistics)
            elif isinstance(entry, NonDataFile) and not is_capture(content_prefix):
                statistics.skipped[NON_DATA_FILE_REASON] += 1
            else:
                yield Segment(entry.url, content_prefix, content, is_sensor_file=lambda: is_sensor_file)

    def _open_members(self, archive: BinaryIO, statistics: ReadStatistics) -> Iterator[Segment]:
        members = iter_archive_members(archive, self.name, statistics)
        for content_prefix, content, name in iter_members_by_time(self.storage, self.entry, members):
            if is_non_data_file(name) and not is_capture(content_prefix):
                statistics.skipped[NON_DATA_FILE_REASON] += 1
            elif is_auxiliary_file(name) and self._is_sensor_member(name):
                statistics.skipped[SENSOR_FILE_REASON] += 1
            else:
                yield Segment(
                    name, content_prefix, content, is_sensor_file=partial(self._is_sensor_member, name)
                )

    def _is_sensor_member(self, name: str) -> bool:
        return name in self._sensor_members

    @cached_property
    def _sensor_members(self) -> set[str]:
        """This takes another pass over the archive, so it is computed only if a member needs it."""
        if not self.entry.size:  # A pipe cannot be read twice.
            return set()
        with self.storage.open(self.name) as stream:
            members = iter_archive_members(
                open_decompressed(stream, self.name)[1], self.name, ReadStatistics()
            )
            return find_sensor_files(name for _, name in members)


def iter_chunks(storage: Storage, entries: Iterable[FileEntry]) -> Iterator[Chunk]:
    """Yield a chunk for each entry, and for a registered source's URL, all the chunks that it has now."""
    for entry in entries:
        if source_class := find_source_class(entry.url):
            source, cursor = source_class(entry.url, SourceContext(storage), time.time()), None
            while chunk := source.fetch(cursor):
                yield chunk
                cursor = chunk.cursor
        else:
            yield FileChunk(storage, entry)

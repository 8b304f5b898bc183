"""Compaction of a stream's small files into packs.

A stream has one reader, which would incur the storage latency of every file. Parallel tasks therefore open,
decompress and concatenate small files in advance.
"""

import io
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

from idscore.artifacts.repository import BuildAttempt
from idscore.engines.base import Engine, split_into_batches
from idscore.engines.shuffle import SCRATCH_DIRECTORY
from idscore.errors import InputError
from idscore.ingest.files.decompression import CODECS_BY_MAGIC, open_decompressed
from idscore.ingest.files.ordering import read_capture_start_time, sort_by_start_times, sort_captures_by_time
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

FILES_PER_TASK = 128
"""Minimum files per task. A stream with no more files than this is not compacted."""
SMALL_FILE_BYTES = 4 << 20
PACK_BYTES = 32 << 20

PackIndex = dict[str, tuple[str, int, int]]
"""Maps a file's URL to its pack's URL and the start and stop byte offsets of its content."""


@dataclass(frozen=True)
class PackedStorage(Storage):
    """A Storage that reads the files in `pack_index` from packs. Access is sequential, so it caches one."""

    pack_index: PackIndex = field(default_factory=dict)
    _cached_pack: dict[str, bytes] = field(default_factory=dict)

    def get_content_size(self, entry: FileEntry) -> int:
        """Return the number of bytes that `open` provides for `entry`."""
        _, start, stop = self.pack_index.get(entry.url, ("", 0, entry.size))
        return stop - start

    def open(self, url: str) -> BinaryIO:
        """Open the decompressed copy of `url` if it is in a pack, else the original file."""
        if url not in self.pack_index:
            return super().open(url)
        pack_url, start, stop = self.pack_index[url]
        if pack_url not in self._cached_pack:
            self._cached_pack.clear()
            self._cached_pack[pack_url] = self.read(pack_url)
        return io.BytesIO(self._cached_pack[pack_url][start:stop])


def _read_start_times(storage: Storage, entries: list[FileEntry]) -> list[float | None]:
    return [read_capture_start_time(storage, entry) for entry in entries]


def order_stream_files(storage: Storage, entries: list[FileEntry], engine: Engine) -> list[FileEntry]:
    """Return `entries` with captures sorted by start time. Read the times on `engine` if there are many."""
    if len(entries) <= FILES_PER_TASK:
        return sort_captures_by_time(storage, entries)
    tasks = split_into_batches(entries, FILES_PER_TASK)
    results = engine.map("Ordering files", partial(_read_start_times, storage), tasks)
    return sort_by_start_times(entries, [start_time for start_times in results for start_time in start_times])


def _read_small_file(storage: Storage, entry: FileEntry) -> bytes | None:
    """Return the decompressed content of `entry`, or None if it is too large, compressed twice or invalid.

    The stream's reader opens such a file directly, and reports any error.
    """
    with suppress(InputError), storage.open(entry.url) as stream:
        content = open_decompressed(stream, entry.url)[1].read(PACK_BYTES)
        if len(content) < PACK_BYTES and not content.startswith(tuple(CODECS_BY_MAGIC)):
            return content
    return None


def _write_packs(attempt: BuildAttempt, source_index: int, task: tuple[int, list[FileEntry]]) -> PackIndex:
    """Concatenate the files of `task`, which is (task index, entries), into packs of about PACK_BYTES."""
    task_index, entries = task
    pack_index, buffer, pack_count = PackIndex(), bytearray(), 0
    for file_count, entry in enumerate(entries, 1):
        pack_url = attempt.get_file_url(f"{SCRATCH_DIRECTORY}/pack-{source_index}-{task_index}-{pack_count}")
        if content := _read_small_file(attempt.storage, entry):
            pack_index[entry.url] = pack_url, len(buffer), len(buffer) + len(content)
            buffer += content
        if len(buffer) >= PACK_BYTES or file_count == len(entries):
            attempt.storage.write(pack_url, bytes(buffer))
            buffer, pack_count = bytearray(), pack_count + 1
    return pack_index


def pack_small_files(
    attempt: BuildAttempt, source_index: int, entries: list[FileEntry], engine: Engine
) -> PackIndex:
    """Pack the small files among `entries`, if there are more than FILES_PER_TASK, and return the index."""
    small_entries = [entry for entry in entries if 0 < entry.size <= SMALL_FILE_BYTES]
    pack_index = PackIndex()
    if len(small_entries) > FILES_PER_TASK:
        tasks = list(enumerate(split_into_batches(small_entries, FILES_PER_TASK)))
        for result in engine.map("Packing small files", partial(_write_packs, attempt, source_index), tasks):
            pack_index |= result
    return pack_index

"""Orders the files of a stream. Modification times are not used, because copying a file changes them."""

import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from idscore.errors import InputError
from idscore.ingest.files.archives import iter_archive_members
from idscore.ingest.files.decompression import open_decompressed
from idscore.meter.pcap_headers import is_capture, read_first_packet_time
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

_CAPTURE_PREFIX_BYTES = 1 << 16


def get_name_sort_key(url: str) -> tuple[list[str | int], int]:
    """Return a natural sort key that also orders logrotate's files oldest first: x.log.2, x.log.1, x.log."""
    name = re.sub(r"\.(gz|zst|xz)$", "", url)
    match = re.fullmatch(r"(.*(?:\.json|[._]log|syslog|messages|secure))\.(\d{1,3})", name)
    name, rotation_count = (match[1], int(match[2])) if match else (name, 0)
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], -rotation_count


def _read_start_time(stream: BinaryIO, url: str) -> float | None:
    return read_first_packet_time(open_decompressed(stream, url)[1].read(_CAPTURE_PREFIX_BYTES))


def read_capture_start_time(storage: Storage, entry: FileEntry) -> float | None:
    """Return the time of the first packet, or None if `entry` is a pipe, is invalid or is not a capture."""
    # A pipe has size 0 and must not be read twice. The reader reports input errors later.
    with suppress(InputError):
        if entry.size:
            with storage.open(entry.url) as stream:
                return _read_start_time(stream, entry.url)
    return None


def sort_captures_by_time(storage: Storage, entries: list[FileEntry]) -> list[FileEntry]:
    """Sort the captures in `entries` by the time of their first packet. Other files keep their index."""
    if len(entries) < 2:
        return entries
    return sort_by_start_times(entries, [read_capture_start_time(storage, entry) for entry in entries])


def sort_by_start_times(entries: list[FileEntry], start_times: list[float | None]) -> list[FileEntry]:
    """Sort `entries` by `start_times`, then by name. An entry whose time is None keeps its index."""
    sort_keys = {
        index: (time, get_name_sort_key(entries[index].url))
        for index, time in enumerate(start_times)
        if time is not None
    }
    sorted_indices = iter(sorted(sort_keys, key=sort_keys.__getitem__))
    return [entries[next(sorted_indices) if index in sort_keys else index] for index in range(len(entries))]


def _read_capture_order(storage: Storage, archive: FileEntry) -> deque[int]:
    """Return the member indices of the captures in `archive`, sorted by the time of their first packet."""
    sort_keys = {}
    # The reader reports input errors later.
    with suppress(InputError), storage.open(archive.url) as stream:
        _, content = open_decompressed(stream, archive.url)
        for index, (member, url) in enumerate(iter_archive_members(content, archive.url, ReadStatistics())):
            if (time := _read_start_time(member, url)) is not None:
                sort_keys[index] = time, get_name_sort_key(url)
    return deque(sorted(sort_keys, key=sort_keys.__getitem__))


def iter_members_by_time(
    storage: Storage, archive: FileEntry, members: Iterable[tuple[BinaryIO, str]]
) -> Iterator[tuple[bytes, Any, str]]:
    """Yield the prefix, decompressed stream and URL of each of `members`, with captures in time order.

    A capture that is stored before an earlier capture is spooled to a temporary file.
    """
    pending_indices, spool_directory, spooled_urls = None, "", dict[int, str]()
    with ExitStack() as stack:
        for index, (member, url) in enumerate(members):
            prefix, content = open_decompressed(member, url)
            if pending_indices is None and is_capture(prefix):
                pending_indices = _read_capture_order(storage, archive)
            if not (pending_indices and is_capture(prefix) and index in pending_indices):
                yield prefix, content, url
            elif index == pending_indices[0]:
                pending_indices.popleft()
                yield prefix, content, url
            else:
                if not spool_directory:
                    spool_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="idscore-"))
                try:
                    with Path(spool_directory, str(index)).open("wb") as spool_file:
                        shutil.copyfileobj(content, spool_file)
                except OSError as error:
                    raise InputError(f"{url}: cannot be spooled to {spool_directory}: {error}") from error
                spooled_urls[index] = url
            while pending_indices and pending_indices[0] in spooled_urls:
                next_index = pending_indices.popleft()
                path, url = Path(spool_directory, str(next_index)), spooled_urls.pop(next_index)
                with path.open("rb") as spooled_capture:
                    yield *open_decompressed(spooled_capture, url), url
                path.unlink()

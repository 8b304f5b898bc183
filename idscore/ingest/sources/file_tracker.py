"""Tracks which files of a followed stream are complete enough to read, and whether the stream is idle."""

import hashlib
import heapq
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from idscore.ingest.sources.base import MIN_IDLE_SECONDS, Backlog
from idscore.storage.base import FileEntry

SETTLE_SECONDS = 5
"""How long a local file must be unmodified before it is read, once a newer file exists."""

MAX_ROTATION_SECONDS = 3900
"""Sensors rotate at least hourly, so a longer interval between files is a pause."""
_RECENT_FILE_COUNT = 6

MISSING_FILE_RETENTION_SECONDS = 600
"""How long a file stays marked as read after it leaves the listing, in case the listing was incomplete."""


def compute_digest(data: bytes) -> str:
    """Return a hash of 20 hexadecimal digits. Checkpoints store these, so the function must not change."""
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def get_file_version(entry: FileEntry) -> str:
    """Return a digest that differs for each file, and whenever a file changes."""
    return compute_digest(ascii((entry.url, entry.size, entry.etag)).encode())


@dataclass
class _UnreadFile:
    entry: FileEntry
    last_change_time: float
    retry_time: float = 0


class FileTracker:
    """Compares successive listings of one stream. All times are Unix seconds."""

    def __init__(self, flush_after: int | None, now: float) -> None:
        self._flush_after = flush_after
        self._recent_mtimes: dict[str, float] = {}
        """By URL, newest first. It includes files that have since been removed."""
        self._unread_files: dict[str, _UnreadFile] = {}
        self._missing_since: dict[str, float] = {}
        self._newest_entry: FileEntry | None = None
        self._last_change_time = self._last_poll_time = now

    def update_listing(
        self, entries: list[FileEntry], read_versions: Collection[str], now: float
    ) -> list[str]:
        """Take a new listing, sorted by name. Return the URLs of the files that were removed unread."""
        previous_files, self._unread_files, self._last_poll_time = self._unread_files, {}, now
        entries_by_version = {get_file_version(entry): entry for entry in entries}
        for version, entry in entries_by_version.items():
            if version not in read_versions:
                file = previous_files.pop(entry.url, None)
                if not file or file.entry != entry:
                    file, self._last_change_time = _UnreadFile(entry, now), now
                self._unread_files[entry.url] = file
        self._newest_entry = max(reversed(entries), key=lambda entry: entry.modified_time, default=None)
        mtimes = self._recent_mtimes | {entry.url: entry.modified_time for entry in entries}
        self._recent_mtimes = dict(
            heapq.nlargest(_RECENT_FILE_COUNT, mtimes.items(), key=lambda item: item[1])
        )
        self._missing_since = {
            version: self._missing_since.get(version, now)
            for version in read_versions
            if version not in entries_by_version
        }
        return list(previous_files)

    def iter_ready_files(self) -> Iterator[FileEntry]:
        for file in self._unread_files.values():
            if max(file.retry_time, self._get_ready_time(file)) <= self._last_poll_time:
                yield file.entry

    def get_backlog(self) -> Backlog:
        times = [self._get_ready_time(file) for file in self._unread_files.values() if not file.retry_time]
        return Backlog(len(times), len(self._unread_files) - len(times), min(times, default=math.inf))

    def _get_ready_time(self, file: _UnreadFile) -> float:
        """An object in a store appears complete. A local file may still be open, above all the newest."""
        if "://" in file.entry.url:
            return file.last_change_time
        delay = self._flush_after or MIN_IDLE_SECONDS
        return file.last_change_time + (
            delay if file.entry == self._newest_entry else min(SETTLE_SECONDS, delay)
        )

    def reset_idle_timer(self, now: float) -> None:
        self._last_change_time = now

    def is_unread(self, entry: FileEntry) -> bool:
        return entry.url in self._unread_files and self._unread_files[entry.url].entry == entry

    def mark_read(self, url: str) -> None:
        del self._unread_files[url]

    def defer_file(self, url: str, delay_seconds: float) -> None:
        self._unread_files[url].retry_time = self._last_poll_time + delay_seconds

    def is_idle(self) -> bool:
        """Return True if no file is pending and none has changed for the idle timeout."""
        has_pending_files = any(not file.retry_time for file in self._unread_files.values())
        idle_seconds = self._last_poll_time - self._last_change_time
        return not has_pending_files and idle_seconds >= self._get_idle_timeout()

    def _get_idle_timeout(self) -> float:
        """Return `flush_after` if set, else 1.5 rotation intervals and at least MIN_IDLE_SECONDS."""
        intervals = (newer - older for newer, older in pairwise(self._recent_mtimes.values()))
        rotation_seconds = max((value for value in intervals if value <= MAX_ROTATION_SECONDS), default=0)
        return self._flush_after or max(MIN_IDLE_SECONDS, 1.5 * rotation_seconds)

    def get_expired_versions(self) -> set[str]:
        """Return the versions of read files that have been missing for MISSING_FILE_RETENTION_SECONDS."""
        cutoff = self._last_poll_time - MISSING_FILE_RETENTION_SECONDS
        return {version for version, since in self._missing_since.items() if since <= cutoff}

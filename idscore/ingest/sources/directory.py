"""The source that follows a directory, or a prefix in a store, as a sensor adds files to it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Self

from idscore.api.common import ApiModel
from idscore.errors import IdscoreError, UnavailableError
from idscore.ingest.files.ordering import get_name_sort_key, sort_captures_by_time
from idscore.ingest.sources.base import Backlog, Cursor, ResumableChunk, Source, SourceContext
from idscore.ingest.sources.file_chunks import FileChunk
from idscore.ingest.sources.file_tracker import FileTracker, compute_digest, get_file_version
from idscore.ingest.sources.listing import mark_sensor_files
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage, join_url

_PARTIAL_FILE_SUFFIXES = (".part", ".partial", ".filepart", ".tmp")
_FINGERPRINT_BYTES = 65_536
_MAX_SORTED_FILES = 1000
"""The files of a backlog that are sorted together. Sorting captures opens each of them."""


def list_streams(storage: Storage, url: str, excluded_urls: Sequence[str]) -> dict[str, list[FileEntry]]:
    """Return the files below `url` by stream: one for its top-level files, and one for each subdirectory.

    Files below any of `excluded_urls` that is itself below `url` are omitted.
    """
    excluded_prefixes = tuple(f"{other}/" for other in excluded_urls if other.startswith(f"{url}/"))
    streams = defaultdict(list)
    for entry in sorted(mark_sensor_files(storage.list(url)), key=lambda entry: get_name_sort_key(entry.url)):
        # An empty file is a marker, or a capture that has just been opened.
        is_complete = entry.size and not entry.url.endswith(_PARTIAL_FILE_SUFFIXES)
        if is_complete and not entry.url.startswith(excluded_prefixes):
            subdirectory, separator, _ = entry.url[len(url) + 1 :].partition("/")
            streams[join_url(url, subdirectory) if separator else url].append(entry)
    return streams


class _FileFingerprint(ApiModel):
    """Identifies a file by its URL and first bytes, so that it is recognised after it has grown."""

    size: int
    head_size: int
    fingerprint: str

    @classmethod
    def from_content_prefix(cls, entry: FileEntry, content_prefix: bytes) -> Self:
        digest = compute_digest(ascii(entry.url).encode() + content_prefix)
        return cls(size=entry.size, head_size=len(content_prefix), fingerprint=digest)

    def is_prefix_of(self, entry: FileEntry, content_prefix: bytes) -> bool:
        fingerprint = self.from_content_prefix(entry, content_prefix[: self.head_size]).fingerprint
        return entry.size >= self.size and fingerprint == self.fingerprint


class _DirectoryCursor(ApiModel):
    files: frozenset[str] = frozenset()
    """The versions of the files that were read and are still listed."""
    last: _FileFingerprint | None = None


def _parse_cursor(cursor: Cursor) -> _DirectoryCursor:
    return _DirectoryCursor.model_validate(cursor or {})


class _FollowedFile(FileChunk):
    def __init__(self, storage: Storage, entry: FileEntry, previous_cursor: _DirectoryCursor) -> None:
        super().__init__(storage, entry)
        self._previous_cursor = previous_cursor

    @cached_property
    def _content_prefix(self) -> bytes:
        return self.storage.read(self.name, 0, _FINGERPRINT_BYTES)

    @property
    def cursor(self) -> Cursor:
        files = self._previous_cursor.files | {get_file_version(self.entry)}
        last = _FileFingerprint.from_content_prefix(self.entry, self._content_prefix)
        return self._previous_cursor.model_copy(update={"files": files, "last": last})

    @property
    def replaces_previous(self) -> bool:
        content_prefix, last = self._content_prefix, self._previous_cursor.last
        return bool(last and last.is_prefix_of(self.entry, content_prefix))


class DirectorySource(Source):
    """Yields a chunk for each new file. Before each `poll`, set `entries` from `list_streams`."""

    def __init__(self, url: str, context: SourceContext, now: float) -> None:
        super().__init__(url, context, now)
        self.entries: list[FileEntry] = []
        self._tracker = FileTracker(context.flush_after, now)
        self._queue: list[FileEntry] = []

    def poll(self, cursor: Cursor, now: float, after_outage: bool) -> Cursor:
        if after_outage:
            self._tracker.reset_idle_timer(now)
        position = _parse_cursor(cursor)
        for url in self._tracker.update_listing(self.entries, position.files, now):
            self.context.on_data_lost(url)
        expired = self._tracker.get_expired_versions()
        return position.model_copy(update={"files": position.files - expired}) if expired else cursor

    def fetch(self, cursor: Cursor) -> ResumableChunk | None:
        self._queue = list(filter(self._tracker.is_unread, self._queue)) or self._sort_ready_files()
        return (
            _FollowedFile(self.context.storage, self._queue[0], _parse_cursor(cursor))
            if self._queue
            else None
        )

    def _sort_ready_files(self) -> list[FileEntry]:
        entries = list(islice(self._tracker.iter_ready_files(), _MAX_SORTED_FILES))
        try:
            return sort_captures_by_time(self.context.storage, entries)
        except UnavailableError:
            raise
        except IdscoreError:
            return entries  # One of them cannot be opened, which is reported when it is read.

    def commit(self, chunk: ResumableChunk) -> None:
        self._tracker.mark_read(chunk.name)

    def defer(self, chunk: ResumableChunk, delay_seconds: float) -> None:
        self._tracker.defer_file(chunk.name, delay_seconds)
        self._queue.pop(0)

    def is_idle(self) -> bool:
        return self._tracker.is_idle()

    def get_backlog(self) -> Backlog:
        return self._tracker.get_backlog()

"""The interface of a source, and the units of data that it yields."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from idscore.ingest.files.decompression import ProgressCallback, open_decompressed
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage

MIN_IDLE_SECONDS = 90

type Cursor = Any
"""A source's position in its stream, or None at the start. A checkpoint stores it as JSON."""


@dataclass
class Segment:
    """Data that a decoder reads from its start: a file, an archive's member, a pipe or a table in memory."""

    name: str
    content_prefix: bytes = b""
    """The first decompressed bytes, which identify the format."""
    content: Any = None
    """A stream of the decompressed bytes, `content_prefix` included."""
    table: pa.Table | None = None
    """Set in place of `content` for a table in memory."""
    is_sensor_file: Callable[[], bool] = lambda: False
    """Returns whether a Zeek conn log or an EVE file is in the same directory."""
    line_blocks: tuple[bytes, Iterator[bytes]] | None = None
    """The first block of lines and the remaining blocks, once a decoder has inspected `content` as text."""

    @classmethod
    def from_stream(cls, stream: BinaryIO, name: str, on_bytes: ProgressCallback | None = None) -> Segment:
        """Return the segment for a stream of stored bytes, which may be compressed."""
        return cls(name, *open_decompressed(stream, name, on_bytes))


class Chunk(Protocol):
    """The unit of progress: after a failure, a chunk is read again from its start."""

    @property
    def name(self) -> str: ...

    def open_segments(
        self, statistics: ReadStatistics, on_bytes: ProgressCallback | None
    ) -> Iterator[Segment]:
        """Yield the segments in order, and count what is skipped. `on_bytes` receives stored byte counts."""


class ResumableChunk(Chunk, Protocol):
    """A chunk of a source. Its properties may read from the source, and raise as `open_segments` does."""

    @property
    def cursor(self) -> Cursor:
        """The source's position after this chunk."""

    @property
    def replaces_previous(self) -> bool:
        """True if this chunk is a longer version of the previous one, whose records must not count twice."""


@dataclass(frozen=True)
class BytesChunk:
    """A chunk in memory, in any format that a file may have."""

    name: str
    data: bytes
    cursor: Cursor = None
    replaces_previous: bool = False

    def open_segments(
        self, statistics: ReadStatistics, on_bytes: ProgressCallback | None
    ) -> Iterator[Segment]:
        yield Segment.from_stream(io.BytesIO(self.data), self.name, on_bytes)


@dataclass(frozen=True)
class Backlog:
    """The chunks that a source has discovered and that have not been read."""

    pending_count: int = 0
    deferred_count: int = 0
    earliest_ready_time: float = math.inf


@dataclass(frozen=True)
class SourceContext:
    """The services and settings that a source may use."""

    storage: Storage
    flush_after: int | None = None
    """The idle timeout in seconds, or None for the source's default."""
    on_data_lost: Callable[[str], None] = lambda name: None
    """Called with the name of each chunk that was removed before it could be read."""


class Source:
    """One stream, read a chunk at a time. A subclass implements `fetch`; this class has no data.

    The caller stores the cursor, and passes it back after a restart. All times are Unix seconds.
    """

    def __init__(self, url: str, context: SourceContext, now: float) -> None:
        self.url, self.context = url, context
        self._last_change_time = self._last_poll_time = now
        self._retry_time = 0.0

    def fetch(self, cursor: Cursor) -> ResumableChunk | None:
        """Return the chunk that follows `cursor`, or None if there is none yet."""
        return None

    def poll(self, cursor: Cursor, now: float, after_outage: bool) -> Cursor:
        """Start a polling cycle, and return `cursor` or an equivalent one that is smaller.

        `after_outage` restarts the idle timeout, because the sensor needs time to catch up too.
        """
        self._last_poll_time = now
        if after_outage:
            self._last_change_time = now
        return cursor

    def get_next_chunk(self, cursor: Cursor) -> ResumableChunk | None:
        """Return the result of `fetch`, unless the source is waiting to retry."""
        return self.fetch(cursor) if self._retry_time <= self._last_poll_time else None

    def commit(self, chunk: ResumableChunk) -> None:
        """Record that `chunk` was processed."""
        self._last_change_time = self._last_poll_time

    def defer(self, chunk: ResumableChunk, delay_seconds: float) -> None:
        """Record that `chunk` failed, and do not return it for `delay_seconds`."""
        self._retry_time = self._last_poll_time + delay_seconds

    def is_idle(self) -> bool:
        """Return True if no data has arrived for the idle timeout, so that open flows should end."""
        idle_seconds = self._last_poll_time - self._last_change_time
        return idle_seconds >= (self.context.flush_after or MIN_IDLE_SECONDS)

    def get_backlog(self) -> Backlog:
        return Backlog()

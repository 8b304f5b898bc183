"""The interface that every storage backend implements."""

from dataclasses import dataclass
from typing import BinaryIO, Protocol

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
FILE_REPLACED_MESSAGE = "the file was replaced while it was being read; try again"


@dataclass(frozen=True, order=True)
class FileEntry:
    """A listed file. `size` is in bytes, `modified_time` in Unix seconds; `etag` identifies the version."""

    url: str
    size: int
    etag: str
    modified_time: float


def is_listed(relative_path: str) -> bool:
    """Return False for directory markers, and for hidden files, which FilesystemBackend also omits."""
    segments = relative_path.split("/")
    return bool(segments[-1]) and not any(segment.startswith(".") for segment in segments)


class StorageBackend(Protocol):
    """File operations on complete URLs.

    Methods raise NotFoundError, UnavailableError or IdscoreError, with the URL in the message.
    """

    def list(self, url: str) -> list[FileEntry]:
        """Return the file at `url`, or every file under it, sorted by URL. Return [] if none exists."""

    def open(self, url: str) -> BinaryIO:
        """Open a stream at the first byte. The stream may not be seekable, and the caller must close it."""

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        """Return up to `length` bytes from byte offset `start`. A `length` of None reads to the end."""

    def write(self, url: str, data: bytes) -> None:
        """Write `data` atomically: readers never see a partial file."""

    def delete(self, url: str) -> None:
        """Delete the file at `url`, if it exists."""

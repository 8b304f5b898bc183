"""Opens a stream as decompressed bytes with a buffered prefix. No operation seeks, so pipes are supported."""

import io
import lzma
import os
import select
import stat
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from idscore.errors import InputError, UnavailableError

PIPE_PREFIX_BYTES = 24
_TAR_MAGIC_OFFSET, _TAR_MAGICS = 257, (b"ustar\x0000", b"ustar  \0")
CODECS_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
PIPE_READ_TIMEOUT_SECONDS = 0.1
"""How long a pipe read waits for more data: long enough for large batches, too short to delay an alert."""

ProgressCallback = Callable[[int], None]
"""Receives the number of bytes consumed since the previous call."""


def _is_pipe(stream: Any) -> bool:
    raw_stream = getattr(stream, "raw", None)
    return isinstance(raw_stream, io.FileIO) and not stat.S_ISREG(os.fstat(raw_stream.fileno()).st_mode)


def _read_pipe(pipe: io.BufferedReader, size: int) -> bytes:
    """Block until data arrives, then read up to `size` bytes within PIPE_READ_TIMEOUT_SECONDS."""
    data = bytearray(pipe.read1(size))
    deadline = time.monotonic() + PIPE_READ_TIMEOUT_SECONDS
    while 0 < len(data) < size and (timeout := deadline - time.monotonic()) > 0:
        if not (select.select([pipe], [], [], timeout)[0] and (chunk := pipe.read1(size - len(data)))):
            break
        data += chunk
    return bytes(data)


class _PeekableStream(io.BufferedIOBase):
    """A stream that exposes its first bytes as `prefix` without consuming them."""

    def __init__(self, stream: Any, url: str, on_bytes: ProgressCallback | None) -> None:
        self._stream, self._url, self._on_bytes = stream, url, on_bytes
        self._is_pipe = _is_pipe(stream)
        self._buffer = b""
        self.prefix = self._buffer = self.read(PIPE_PREFIX_BYTES if self._is_pipe else tarfile.BLOCKSIZE)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        """Return the file descriptor of a pipe, so that a reader can poll it."""
        return self._stream.fileno() if self._is_pipe else super().fileno()

    def read1(self, size: int = -1) -> bytes:
        """Read `size` bytes, or fewer at the end of the stream or if a pipe would block."""
        size = io.DEFAULT_BUFFER_SIZE if size < 0 else size
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        if len(data) == size or (data and self._is_pipe):
            return data
        with self._translate_errors():
            chunk = _read_pipe(self._stream, size) if self._is_pipe else self._stream.read(size - len(data))
        if self._on_bytes:
            self._on_bytes(len(chunk))
        return data + chunk

    def readinto1(self, buffer: Any) -> int:
        """Read into `buffer`. For a regular file, this avoids the base class's copy."""
        if self._buffer or self._is_pipe:
            return super().readinto1(buffer)
        with self._translate_errors():
            byte_count = self._stream.readinto(buffer)
        if self._on_bytes:
            self._on_bytes(byte_count)
        return byte_count

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, lzma.LZMAError, tarfile.TarError) as error:
            # System errors have an errno and may be transient. Decompression errors are permanent.
            error_class = UnavailableError if getattr(error, "errno", None) else InputError
            raise error_class(f"{self._url}: cannot be read to its end: {error}") from error

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read1(1 << 20), b""))
        chunks = []
        while size and (chunk := self.read1(size)):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)


def is_archive(prefix: bytes) -> bool:
    """Return True if `prefix`, the first bytes of a file, contains the tar magic number."""
    return prefix.startswith(_TAR_MAGICS, _TAR_MAGIC_OFFSET)


def open_decompressed(
    stream: BinaryIO, url: str, on_bytes: ProgressCallback | None = None
) -> tuple[bytes, Any]:
    """Return the first bytes of the decompressed content, and a stream of all of it from offset 0.

    The codec is detected by its magic number. `on_bytes` counts bytes before decompression.
    """
    content: Any = _PeekableStream(stream, url, on_bytes)
    for magic, codec in CODECS_BY_MAGIC.items():
        if content.prefix.startswith(magic):
            decoder = lzma.LZMAFile(content) if codec == "xz" else pa.CompressedInputStream(content, codec)  # noqa: SIM115
            content = _PeekableStream(decoder, url, None)
            break
    return content.prefix, content

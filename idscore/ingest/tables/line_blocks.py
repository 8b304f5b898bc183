"""Reads a text file as blocks of complete lines in valid UTF-8."""

import codecs
import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from idscore.errors import InputError
from idscore.records.arrow_conversion import build_binary_array
from idscore.records.read_statistics import ReadStatistics

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 16 << 20
KNOWN_FORMATS = (
    "idscore reads pcap, pcapng, CSV, ARFF, Parquet, JSON Lines, system-call traces, "
    "and the logs of Zeek, Suricata, Argus, syslog and web servers"
)


def report_truncated_row(url: str, statistics: ReadStatistics) -> None:
    """Count the truncated last row of `url` as skipped, and add a warning."""
    statistics.skipped["last rows cut short"] += 1
    statistics.warnings.append(f"{url}: the last row is truncated")


def count_line_breaks(block: bytes) -> int:
    """Count the line feeds in `block`, or its carriage returns if it has no line feed."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")


def _sanitize_utf8(block: bytes) -> bytes:
    """Replace invalid UTF-8 with U+FFFD, and remove byte-order marks."""
    if block.isascii():
        return block
    try:
        # Arrow validates several times as fast as Python decodes.
        build_binary_array(np.array([0, len(block)]), np.frombuffer(block, np.uint8)).cast(pa.string())
    except pa.ArrowInvalid:
        block = block.decode(errors="replace").encode()
    return block.replace(codecs.BOM_UTF8, b"")


def _iter_line_blocks(stream: io.BufferedIOBase, url: str) -> Iterator[bytes]:
    remainder = b""
    while data := stream.read1(BLOCK_BYTES):
        # A CR in the last byte may be the first half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield _sanitize_utf8(b"".join([remainder, memoryview(data)[:end]]))
        remainder = data[end:] if end else remainder + data
        if len(remainder) > MAX_LINE_BYTES:
            raise InputError(f"{url}: has a line longer than {MAX_LINE_BYTES >> 20} MiB. {KNOWN_FORMATS}")
    if remainder:
        yield _sanitize_utf8(remainder)


def read_line_blocks(prefix: bytes, stream: io.BufferedIOBase, url: str) -> tuple[bytes, Iterator[bytes]]:
    """Return the first block of `stream`, whose first bytes are `prefix`, and an iterator over the others.

    A pipe may deliver a header alone, so the first block is extended until it contains data rows.
    Raise InputError if the file is empty, UTF-16 or binary.
    """
    if not prefix:
        raise InputError(f"{url}: the file is empty")
    if prefix.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{url}: the encoding is UTF-16. Save the file as UTF-8")
    first_block, blocks = b"", _iter_line_blocks(stream, url)
    for block in blocks:
        first_block += block
        if b"\0" in first_block[:4096]:
            raise InputError(
                f"{url}: unrecognized file format. {KNOWN_FORMATS}, uncompressed or in gzip, zstd, xz or tar"
            )
        if len(first_block) >= 1 << 20:
            break
        first_bytes = [line.strip()[:1] for line in first_block.splitlines()]
        if b"{" in first_bytes or sum(byte not in b"#@%" for byte in first_bytes) > 2:
            break
    return first_block, blocks

"""Service load generated from one capture: a sequence of sensor files, and requests in each format."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from idscore.api.sources import ReaderSettings
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.service.http.scoring import ARROW_MEDIA_TYPE, JSON_MEDIA_TYPE
from idscore.storage.router import Storage
from idscore.writers.table_writer import write_table

_FILE_HEADER, _RECORD_HEADER = 24, 16
_SOURCE_OFFSET, _DESTINATION_OFFSET = 26, 30


class CaptureReplayer:
    """Replays a little-endian pcap of IPv4 in Ethernet with shifted timestamps and addresses."""

    def __init__(self, path: Path) -> None:
        self._data, record_offsets = path.read_bytes(), [_FILE_HEADER]
        while record_offsets[-1] < len(self._data):
            record_offsets.append(
                record_offsets[-1]
                + _RECORD_HEADER
                + struct.unpack_from("<I", self._data, record_offsets[-1] + 8)[0]
            )
        self._record_offsets = np.array(record_offsets[:-1])

    def generate_capture(self, index: int) -> bytes:
        """Return replay number `index` as a pcap file."""
        data = np.frombuffer(self._data, np.uint8).copy()
        timestamp_offsets = self._record_offsets[:, None] + np.arange(4)
        seconds = data[timestamp_offsets].view("<u4")
        data[timestamp_offsets] = (seconds + np.uint32(index) * (np.ptp(seconds) + 1)).view(np.uint8)
        for address_offset in (_SOURCE_OFFSET, _DESTINATION_OFFSET):
            data[self._record_offsets + _RECORD_HEADER + address_offset + 1] ^= index % 256
            data[self._record_offsets + _RECORD_HEADER + address_offset + 2] ^= index // 256 % 256
        return data.tobytes()

    def get_first_packet(self) -> bytes:
        return self._data[: self._record_offsets[1]]


@dataclass(frozen=True)
class ScoreRequestBody:
    """The body of a request to /v1/score, with its title in the result table."""

    title: str
    media_type: str
    content: bytes


def to_arrow_stream(rows: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, rows.schema) as writer:
        writer.write_table(rows)
    return buffer.getvalue().to_pybytes()


def build_request_bodies(capture: Path, temporary_directory: Path) -> list[ScoreRequestBody]:
    """Return a single-flow body in each format, then a body of the whole `capture` in each format."""
    batches = list(
        read_batches(Storage(), resolve_inputs(Storage(), [str(capture)]), ReaderSettings(), ReadStatistics())
    )
    table, lines = pa.Table.from_batches(batches), temporary_directory / "flows.jsonl"
    write_table(Storage(), str(lines), batches, table.schema)
    rows = [json.loads(line) for line in lines.read_bytes().splitlines()]
    return [
        ScoreRequestBody("JSON", JSON_MEDIA_TYPE, json.dumps(rows[:1]).encode()),
        ScoreRequestBody("Arrow", ARROW_MEDIA_TYPE, to_arrow_stream(table[:1])),
        ScoreRequestBody("capture", "application/octet-stream", CaptureReplayer(capture).get_first_packet()),
        ScoreRequestBody("JSON", JSON_MEDIA_TYPE, json.dumps(rows).encode()),
        ScoreRequestBody("Arrow", ARROW_MEDIA_TYPE, to_arrow_stream(table)),
        ScoreRequestBody("capture", "application/octet-stream", capture.read_bytes()),
    ]

"""The synthetic live capture as a sensor would rotate it, and helpers that read its alerts."""

import json
import struct
import subprocess
import sys
from functools import cache
from itertools import pairwise

import pyarrow as pa

IDSCORE_COMMAND = [sys.executable, "-m", "idscore"]
_FILE_HEADER_BYTES, _RECORD_HEADER_BYTES = 24, 16


@cache
def rotate_capture(capture, part_count):
    return split_capture(capture.read_bytes(), part_count)


def split_capture(data, part_count):
    """Split a capture into `part_count` captures at packet boundaries."""
    packet_offsets = [_FILE_HEADER_BYTES]
    while packet_offsets[-1] < len(data):
        packet_offsets.append(
            packet_offsets[-1]
            + _RECORD_HEADER_BYTES
            + struct.unpack_from("<I", data, packet_offsets[-1] + 8)[0]
        )
    boundaries = [packet_offsets[(len(packet_offsets) - 1) * n // part_count] for n in range(part_count + 1)]
    return [data[:_FILE_HEADER_BYTES] + data[start:stop] for start, stop in pairwise(boundaries)]


def serialize_arrow_stream(table, **options):
    output = pa.BufferOutputStream()
    with pa.ipc.new_stream(output, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return output.getvalue().to_pybytes()


def run_detect(*arguments, **options):
    return subprocess.run([*IDSCORE_COMMAND, "detect", *map(str, arguments)], capture_output=True, **options)


def read_alert_lines(storage, url):
    return [line for entry in storage.list(str(url)) for line in storage.read(entry.url).splitlines()]


def get_metadata(line, name):
    return json.loads(line)["alert"]["metadata"][name][0]


def drop_metadata(lines, *names):
    """Return the alerts sorted, without these metadata keys."""
    events = [json.loads(line) for line in lines]
    for event in events:
        for name in names:
            del event["alert"]["metadata"][name]
    return sorted(map(json.dumps, events))

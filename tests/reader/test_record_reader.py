import gzip
import os
import struct
import subprocess
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.errors import NotFoundError
from idscore.ingest.sources.base import BytesChunk
from idscore.ingest.sources.listing import resolve_inputs, resolve_label_files
from idscore.meter.pcap_headers import read_first_packet_time
from idscore.reader.record_reader import RecordReader, read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from tests.ingest.reading import CUSTOM_CSV
from tests.meter import crafting

PACKET = bytes.fromhex("4500001c 00000000 40110000 0a000001 0a000002 9c400035 00080000")


def build_pcap(*seconds):
    header = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)
    return header + b"".join(struct.pack("<4I", second, 0, 28, 28) + PACKET for second in seconds)


def build_nanosecond_pcapng(second):
    section = struct.pack(">IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)
    interface = struct.pack(">IIHHIHHB3xI", 1, 28, 101, 0, 0, 9, 1, 9, 28)
    return section + interface + struct.pack(">IIIQII28sI", 6, 60, 0, second * 10**9, 28, 28, PACKET, 60)


def write_and_resolve_inputs(directory, files, paths=("",)):
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return [
        os.path.basename(entry.url)
        for entry in resolve_inputs(Storage(), [str(directory / path) for path in paths])
    ]


def test_captures_are_sorted_by_first_packet_regardless_of_name(tmp_path):
    files = {
        "x.pcap2": build_pcap(10),
        "x.pcap10": build_nanosecond_pcapng(20),
        "x.pcap": gzip.compress(build_pcap(30)),
    }
    assert (
        write_and_resolve_inputs(tmp_path, files)
        == write_and_resolve_inputs(tmp_path, files, sorted(files))
        == list(files)
    )


def test_every_capture_format_is_sorted_by_time(tmp_path):
    interface_with_offset = crafting.build_interface_block(options=struct.pack("<HHq", 14, 8, 25))
    files = {
        "d": struct.pack("<IHH4I4I8x", 0xA1B2CD34, 2, 4, 0, 0, 65535, 101, 10, 0, 28, 28) + PACKET,
        "c": build_pcap(20),
        "b": crafting.build_section_block()
        + interface_with_offset
        + crafting.build_packet_block(5 * 10**6, PACKET),
        "a": build_pcap(40),
    }
    assert write_and_resolve_inputs(tmp_path, files) == list(files)


def test_truncated_capture_has_no_first_packet_time():
    for capture, end in ((build_pcap(7), 32), (build_nanosecond_pcapng(7), 76)):
        times = [read_first_packet_time(capture[:size]) for size in range(end + 1)]
        assert times == [None] * end + [7]


def test_tables_are_sorted_by_name_in_a_directory_and_otherwise_in_argument_order(tmp_path):
    names = ["conn.log.10.gz", "conn.log.2", "conn.log", "day2.csv", "day10.csv"]
    files = dict.fromkeys(names, CUSTOM_CSV.encode()) | {"_SUCCESS": b""}
    assert write_and_resolve_inputs(tmp_path, files) == names
    assert write_and_resolve_inputs(tmp_path, files, names[::-1]) == names[::-1]


def test_missing_path_raises_not_found(tmp_path):
    with pytest.raises(NotFoundError, match="absent"):
        resolve_label_files(Storage(), SourceSpec(url="x", labels_from=str(tmp_path / "absent")))


def test_files_records_and_stored_bytes_are_counted(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(CUSTOM_CSV.encode()))
    (tmp_path / "b").write_text(CUSTOM_CSV)
    entries, statistics, byte_counts = resolve_inputs(Storage(), [str(tmp_path)]), ReadStatistics(), []
    table = pa.Table.from_batches(
        read_batches(Storage(), entries, ReaderSettings(), statistics, on_bytes=byte_counts.append)
    )
    assert (statistics.file_count, statistics.record_count, sum(byte_counts)) == (
        2,
        6,
        sum(entry.size for entry in entries),
    )
    assert table["source_file"].to_pylist() == [entry.url for entry in entries for _ in range(3)]
    assert table["host_src_flows"].to_pylist() == [1, 2, 1, 3, 4, 2]


def test_snapshot_restores_open_flows_and_host_windows():
    reader, restored_reader = (RecordReader(Storage(), ReaderSettings(), ReadStatistics()) for _ in range(2))
    batches = list(reader.read([BytesChunk("a", build_pcap(1000, 2000, 3000))]))
    restored_reader.restore(reader.take_snapshot())
    batches += [*restored_reader.read([BytesChunk("b", build_pcap(3001))]), *restored_reader.finish()]
    table = pa.Table.from_batches(records.batch for records in batches)
    assert table["src_packets"].to_pylist() == [1, 1, 2]
    assert table["host_src_flows"].to_pylist() == [1, 2, 3]


def test_open_pipe_yields_rows_before_it_closes(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as pipe, open(write_descriptor, "wb", buffering=0) as writer:
        writer.write(CUSTOM_CSV.encode())
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe))
        batches = read_batches(
            Storage(), resolve_inputs(Storage(), ["-"]), ReaderSettings(), ReadStatistics()
        )
        assert next(batches).num_rows == 3
        writer.write(CUSTOM_CSV.splitlines(keepends=True)[1].encode())
        assert next(batches).num_rows == 1


def test_reading_a_table_does_not_import_pandas():
    script = (
        "import sys; from idscore.reader.record_reader import *; "
        "from idscore.ingest.sources.listing import resolve_inputs; "
        "settings = ReaderSettings(host_windows=False); "
        "list(read_batches(Storage(), resolve_inputs(Storage(), ['-']), settings, ReadStatistics())); "
        "print(sorted(sys.modules.keys() & {'pandas', 'numba', 'pyarrow'}))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=CUSTOM_CSV, capture_output=True, text=True, check=True
    )
    assert result.stdout == "['numba', 'pyarrow']\n"

"""An input for each reader, of about the requested size before compression."""

import gzip
import io
import lzma
import re
import struct
import tarfile
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

InputWriter = Callable[[Path, int, Path], object]
"""Takes the public data directory, a size in bytes, and the path to write."""

NSL, ZEEK, ARGUS = (
    "benchmarks/nsl-kdd/KDDTrain+.txt.gz",
    "tables/zeek-conn.tsv.log",
    "benchmarks/ctu13/train.binetflow.gz",
)
_SYSLOG = "Jul  1 10:{m:02}:{s:02} gate sshd[{n}]: Failed password for u{n} from 10.{m}.{s}.7 port {n} ssh2\n"
_ACCESS = (
    '10.{m}.{s}.7 - - [01/Jul/2024:10:{m:02}:{s:02} +0000] "GET /shop/item.php?id={n}&q=red%20hat HTTP/1.1" '
    '200 {n} "https://www.example.com/shop" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0"\n'
)


def _read_decompressed(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _concatenate_to_size(chunks: Iterator[bytes], size: int) -> bytes:
    buffer = bytearray()
    while len(buffer) < size:
        buffer += next(chunks)
    return bytes(buffer[: buffer.index(b"\n", size - 1) + 1])


def _tile_table(data_directory: Path, name: str, size: int, header_line_count: int = 0) -> bytes:
    """Repeat a table with new times and addresses, because readers convert each distinct string once."""
    lines = [line + b"\n" for line in _read_decompressed(data_directory / name).splitlines()]
    body = b"".join(line for line in lines[header_line_count:] if line.strip() and not line.startswith(b"#"))

    def vary_tile(index: int) -> bytes:
        content = re.sub(rb":\d\d:\d\d(?![:\w])", b":%02d:%02d" % divmod(index % 3600, 60), body)
        return re.sub(rb"\.\d+\.(?=\d+\.\d)", b".%d." % (index % 256), content) if index else body

    def shift_timestamps(index: int) -> bytes:
        return (
            re.sub(rb'(?m)^({"ts":)?1\d{5}', rb"\g<1>%d" % (160_000 + index), vary_tile(index))
            if index
            else body
        )

    return b"".join(lines[:header_line_count]) + _concatenate_to_size(map(shift_timestamps, count()), size)


def _build_table_writer(
    name: str, header_line_count: int = 0, transform: Callable[[bytes], bytes] = bytes
) -> InputWriter:
    return lambda data_directory, size, output_path: output_path.write_bytes(
        transform(_tile_table(data_directory, name, size, header_line_count))
    )


def _build_sparse_transform(transform: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    """Return a function that applies `transform` to one line in 5,000."""
    return lambda content: b"".join(
        transform(line) if index % 5000 == 4999 else line
        for index, line in enumerate(content.splitlines(keepends=True))
    )


def _quote_fields(content: bytes) -> bytes:
    return b'"' + content.replace(b",", b'","').replace(b"\n", b'"\n"')[:-1]


def _convert_to_parquet(content: bytes) -> bytes:
    buffer = io.BytesIO()
    parquet.write_table(csv.read_csv(io.BytesIO(content)), buffer)
    return buffer.getvalue()


def _build_log_writer(template: str) -> InputWriter:
    def generate_lines() -> Iterator[bytes]:
        return (template.format(n=n % 65521, m=n // 60 % 60, s=n % 60).encode() for n in count())

    return lambda data_directory, size, output_path: output_path.write_bytes(
        _concatenate_to_size(generate_lines(), size)
    )


def _write_netflow(data_directory: Path, size: int, output_path: Path) -> None:
    header = (
        "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS"
    )
    _build_log_writer("10.{m}.{s}.7,{n},10.0.0.{s},443,6,{n},{s},{n},{m},{n},1719828{m:02}{s:02}00\n")(
        data_directory, size, output_path
    )
    output_path.write_bytes(
        f"{header},FLOW_DURATION_MILLISECONDS,FLOW_START_MILLISECONDS\n".encode() + output_path.read_bytes()
    )


def _write_traces(data_directory: Path, size: int, output_path: Path) -> None:
    """Write a tar archive with one trace per 6 kB of `size`."""
    with (
        tarfile.open(data_directory / "benchmarks/adfa-ld/ADFA-LD.tar.xz") as source,
        tarfile.open(output_path, "w") as archive,
    ):
        traces = (member for member in source if member.isfile() and "_Master/" in member.name)
        files = ((member, source.extractfile(member).read()) for member in traces)  # type: ignore[union-attr]
        for member, content in islice(cycle(files), size // 6000):
            archive.addfile(member, io.BytesIO(content))


def _write_small_logs(data_directory: Path, size: int, output_path: Path) -> None:
    """Write one 20-row log per 30 kB of `size`, to measure the per-file overhead."""
    lines = _tile_table(data_directory, ZEEK, size // 5, 8).splitlines(keepends=True)
    output_path.mkdir()
    for index in range(size // 30_000):
        (output_path / f"conn.{index}.log").write_bytes(
            b"".join(lines[:8] + lines[8 + 20 * index : 28 + 20 * index])
        )


def _build_capture_writer(as_pcapng: bool) -> InputWriter:
    def pack_block(block_type: int, body: bytes) -> bytes:
        length = struct.pack("<I", 12 + len(body) + -len(body) % 4)
        return struct.pack("<I", block_type) + length + body + bytes(-len(body) % 4) + length

    def write_capture(data_directory: Path, size: int, output_path: Path) -> None:
        pcap, offset, vary_tile = (
            _read_decompressed(data_directory / "captures/mixed/ndpi-1kxun.pcap.gz"),
            24,
            0,
        )
        section = pack_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
        buffer = bytearray(section + pack_block(1, struct.pack("<HHI", 1, 0, 0)) if as_pcapng else pcap[:24])
        for base_time in count(1_600_000_000_000_000, 10_000):
            captured_length, length = struct.unpack_from("<II", pcap, offset + 8)
            packet, timestamp = (
                pcap[offset + 16 : offset + 16 + captured_length],
                base_time + vary_tile * 3600_000_000,
            )
            if as_pcapng:
                buffer += pack_block(
                    6, struct.pack("<5I", 0, *divmod(timestamp, 1 << 32), captured_length, length) + packet
                )
            else:
                buffer += struct.pack("<4I", *divmod(timestamp, 1_000_000), captured_length, length) + packet
            offset, vary_tile = (
                (offset + 16 + captured_length, vary_tile)
                if offset + 16 + captured_length < len(pcap)
                else (24, vary_tile + 1)
            )
            if len(buffer) >= size:
                break
        output_path.write_bytes(buffer)

    return write_capture


# The suffix of a name selects the pyarrow baseline reader, if there is one.
INPUTS: dict[str, InputWriter] = {
    "nsl-kdd.csv": _build_table_writer(NSL),
    "nsl-kdd-quoted.csv": _build_table_writer(NSL, 0, _quote_fields),
    "nsl-kdd-decimal-commas": _build_table_writer(
        NSL, 0, lambda content: content.replace(b",", b";").replace(b".", b",")
    ),
    "nsl-kdd-some-dirt": _build_table_writer(
        NSL, 0, _build_sparse_transform(lambda line: b"# again\n?" + line[line.index(b",") :])
    ),
    "nsl-kdd.csv.gz": _build_table_writer(NSL, 0, lambda content: gzip.compress(content, 1)),
    "nsl-kdd.csv.zst": _build_table_writer(
        NSL, 0, lambda content: pa.compress(content, "zstd", asbytes=True)
    ),
    "nsl-kdd-xz": _build_table_writer(NSL, 0, lambda content: lzma.compress(content, preset=0)),
    "cicflowmeter.csv": _build_table_writer("tables/cicids2017-labelled-flows.csv", 1),
    "cicflowmeter-corrected.csv": _build_table_writer("benchmarks/cicids2017/train.csv.gz", 1),
    "unsw-nb15.csv": _build_table_writer("tables/unsw-nb15-raw.csv"),
    "netflow.csv": _write_netflow,
    "argus.csv": _build_table_writer(ARGUS, 1),
    "argus.parquet": _build_table_writer(ARGUS, 1, _convert_to_parquet),
    "argus-labelsFrom": _build_table_writer(ARGUS, 1),
    "zeek.tsv": _build_table_writer(ZEEK, 8),
    "iot-23.tsv": _build_table_writer("tables/iot23-34-1.conn.log.labeled.gz", 8),
    "zeek.jsonl": _build_table_writer("tables/zeek-conn.json.log"),
    "zeek-empty-lines.jsonl": _build_table_writer(
        "tables/zeek-conn.json.log", 0, _build_sparse_transform(lambda line: line + b"\n")
    ),
    "suricata.jsonl": _build_table_writer("tables/suricata-eve.json"),
    "zeek-small-files": _write_small_logs,
    "syslog": _build_log_writer(_SYSLOG),
    "web-access-log": _build_log_writer(_ACCESS),
    "traces-tar": _write_traces,
    "pcap": _build_capture_writer(as_pcapng=False),
    "pcapng": _build_capture_writer(as_pcapng=True),
}

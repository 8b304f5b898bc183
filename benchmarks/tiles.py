"""Large timing inputs, made of copies of small real ones.

python -m benchmarks.tiles DIRECTORY_OF_GZIPPED_CAPTURES OUT.pcap MEGABYTES
"""

import gzip
import heapq
import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from operator import itemgetter
from pathlib import Path

import dpkt

Packet = tuple[int, bytes]
"""Microseconds, and an Ethernet frame."""

SECOND = 1_000_000
FIRST_TILE_TIME = 1_735_689_600 * SECOND
TILE_INTERVAL = 10 * SECOND  # Far shorter than a tile, so that many tiles' flows are open at once.
MAX_PACKET_GAP = 60 * SECOND  # One sample joins captures taken years apart.

_RECORD = struct.Struct("<IIII")
_WORDS = struct.Struct("!HH")
_ADDRESS_SUFFIX_OFFSETS = {
    b"\x08\x00": (12, 16),
    b"\x86\xdd": (20, 36),
}  # The last four bytes of each IP address.
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8")


def _read_rebased_packets(path: Path) -> Iterator[Packet]:
    with gzip.open(path) as file:
        packets = [(round(time * SECOND), frame) for time, frame in dpkt.pcap.UniversalReader(file)]
    elapsed_microseconds, previous_time = 0, packets[0][0]
    for time, frame in packets:
        elapsed_microseconds += min(max(time - previous_time, 0), MAX_PACKET_GAP)
        previous_time = time
        yield elapsed_microseconds, frame


def shift_addresses(frame: bytes, delta: int) -> bytes:
    """Add `delta` to one 16-bit word of each IP address and subtract it from the next, keeping checksums."""
    header_length = 14
    while frame[header_length - 2 : header_length] in _VLAN_TAGS:
        header_length += 4
    shifted = bytearray(frame)
    for offset in _ADDRESS_SUFFIX_OFFSETS.get(frame[header_length - 2 : header_length], ()):
        if header_length + offset + 4 <= len(frame):
            high, low = _WORDS.unpack_from(frame, header_length + offset)
            if not high == low == 0xFFFF:
                _WORDS.pack_into(
                    shifted, header_length + offset, (high + delta) % 0xFFFF, (low - delta) % 0xFFFF
                )
    return bytes(shifted)


def _generate_tile(packets: list[Packet], index: int) -> Iterator[Packet]:
    start = FIRST_TILE_TIME + index * TILE_INTERVAL
    return ((start + time, shift_addresses(frame, index)) for time, frame in packets)


def tile_captures(captures: Sequence[Path], output_path: Path, byte_count: int, first_tile: int = 0) -> None:
    """Write about `byte_count` bytes of complete tiles in time order. Each tile contains every capture."""
    packets = list(heapq.merge(*map(_read_rebased_packets, captures), key=itemgetter(0)))
    tile_count = max(1, round(byte_count / sum(_RECORD.size + len(frame) for _, frame in packets)))
    tiles = (_generate_tile(packets, index) for index in range(first_tile, first_tile + tile_count))
    _write_pcap(heapq.merge(*tiles, key=itemgetter(0)), output_path)


def truncate_capture(capture: Path, output_path: Path, fraction: float) -> None:
    """Write the first `fraction` of a capture's packets, shifted to end at FIRST_TILE_TIME."""
    packets = list(_read_rebased_packets(capture))
    selected_packets = packets[: max(1, round(fraction * len(packets)))]
    _write_pcap(
        ((FIRST_TILE_TIME - selected_packets[-1][0] + time, frame) for time, frame in selected_packets),
        output_path,
    )


def _write_pcap(packets: Iterator[Packet], output_path: Path) -> None:
    with output_path.open("wb", buffering=1 << 20) as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, 1))
        for time, frame in packets:
            file.write(_RECORD.pack(*divmod(time, SECOND), len(frame), len(frame)) + frame)


def tile_rows(tables: Sequence[Path], output_path: Path, row_count: int) -> None:
    """Write `row_count` lines by repeating the lines of gzipped, headerless `tables`."""
    lines = [line + b"\n" for table in tables for line in gzip.decompress(table.read_bytes()).splitlines()]
    with output_path.open("wb") as file:
        file.writelines(islice(cycle(lines), row_count))


if __name__ == "__main__":
    directory, target, megabytes = sys.argv[1:]
    tile_captures(sorted(Path(directory).glob("*.gz")), Path(target), int(megabytes) * 10**6)

"""Parses pcap and pcapng headers. They are rare, so this is Python; `pcap_records` parses the packets."""

import struct
from contextlib import suppress

import numpy as np

from idscore.meter.dtypes import INTERFACE, SECTION

SECTION_BLOCK, INTERFACE_BLOCK, ENHANCED_PACKET_BLOCK = 0x0A0D0D0A, 1, 6
PCAP_HEADER_BYTES = 24
MAX_PACKET_BYTES = 1 << 20
MAX_BLOCK_BYTES = 64 << 20
MAX_INTERFACES = 65_536

_PCAP_LAYOUTS = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
"""Magic number to (timestamp units per second, record header length in bytes)."""
PCAP_MAGICS = tuple(_PCAP_LAYOUTS)
_PCAP_FORMATS = {
    struct.pack(f"{byte_order}I", magic): (byte_order, *layout)
    for magic, layout in _PCAP_LAYOUTS.items()
    for byte_order in "<>"
}
_PCAPNG_MAGIC = SECTION_BLOCK.to_bytes(4)
_PCAPNG_BYTE_ORDERS = {struct.pack(f"{byte_order}I", 0x1A2B3C4D): byte_order for byte_order in "<>"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14


class CorruptCaptureError(Exception):
    """A capture is malformed. The message is the cause; FlowMeter adds the file name and byte offset."""


def is_capture(prefix: bytes) -> bool:
    """Return True if `prefix`, the first 12 or more bytes of a file, starts a pcap or pcapng capture."""
    return prefix[:4] in _PCAP_FORMATS or (
        prefix[:4] == _PCAPNG_MAGIC and prefix[8:12] in _PCAPNG_BYTE_ORDERS
    )


class CaptureHeaderParser:
    """Tracks the byte order and interfaces of the current section. A pcap file has one interface."""

    def __init__(self) -> None:
        self.section = np.zeros(1, SECTION)
        self.interfaces = np.zeros(4, INTERFACE)
        self.byte_order = ""

    @property
    def has_section(self) -> bool:
        """Whether a file header or section header has been parsed."""
        return bool(self.byte_order)

    def parse_header(self, data: memoryview) -> int:
        """Parse the header at the start of `data`, and return its length in bytes.

        If the result exceeds `len(data)`, nothing was parsed: call again with at least that many bytes.
        """
        if len(data) < 12:
            return 12
        prefix = bytes(data[:12])
        if prefix[:4] in _PCAP_FORMATS:
            if len(data) >= PCAP_HEADER_BYTES:
                byte_order, units_per_second, record_header_length = _PCAP_FORMATS[prefix[:4]]
                snap_length, link_type = struct.unpack_from(f"{byte_order}II", data, 16)
                self._start_section(byte_order, record_header_length)
                self._add_interface(link_type & 0xFFFF, snap_length, units_per_second, 0)
            return PCAP_HEADER_BYTES
        is_section_header = is_capture(prefix)
        if not is_section_header and (not self.has_section or prefix[:4] == _PCAPNG_MAGIC):
            raise CorruptCaptureError("no pcap or pcapng header")
        byte_order = _PCAPNG_BYTE_ORDERS[prefix[8:]] if is_section_header else self.byte_order
        (length,) = struct.unpack_from(f"{byte_order}I", prefix, 4)
        if not 20 <= length <= MAX_BLOCK_BYTES or length % 4:
            raise CorruptCaptureError(
                f"a header block has length {length:,}, "
                f"expected a multiple of 4 from 20 to {MAX_BLOCK_BYTES:,}"
            )
        if len(data) >= length:
            if is_section_header:
                self._start_section(byte_order, 0)
            else:
                self._parse_interface(data[8 : length - 4])
        return length

    def _start_section(self, byte_order: str, record_header_length: int) -> None:
        self.byte_order = byte_order
        self.section["big_endian"] = byte_order == ">"
        self.section["is_pcapng"] = not record_header_length
        self.section["record_header_length"] = record_header_length
        self.section["interface_count"] = 0

    def _parse_interface(self, body: memoryview) -> None:
        link_type, _, snap_length = struct.unpack_from(f"{self.byte_order}HHI", body)
        units_per_second, offset_seconds, offset = 10**6, 0, 8
        while offset + 4 <= len(body):
            option_code, length = struct.unpack_from(f"{self.byte_order}HH", body, offset)
            value = body[offset + 4 : offset + 4 + length]
            if option_code == 0:
                break
            if option_code == _RESOLUTION_OPTION and len(value) == 1:
                units_per_second = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif option_code == _OFFSET_OPTION and len(value) == 8:
                (offset_seconds,) = struct.unpack(f"{self.byte_order}q", value)
            offset += 4 + length + -length % 4
        self._add_interface(
            link_type, snap_length, min(units_per_second, 2**62), max(-(2**40), min(offset_seconds, 2**40))
        )

    def _add_interface(
        self, link_type: int, snap_length: int, units_per_second: int, offset_seconds: int
    ) -> None:
        interface_count = int(self.section["interface_count"][0])
        if interface_count == MAX_INTERFACES:
            raise CorruptCaptureError(f"a section has more than {MAX_INTERFACES:,} interfaces")
        if interface_count == len(self.interfaces):
            self.interfaces = np.resize(self.interfaces, 2 * interface_count)
        self.interfaces[interface_count] = link_type, snap_length, units_per_second, offset_seconds
        self.section["interface_count"] = interface_count + 1


def read_first_packet_time(prefix: bytes) -> float | None:
    """Return the Unix time in seconds of the first packet in `prefix`, the first bytes of a file.

    Return None if the file is not a capture, or if `prefix` ends before that timestamp.
    """
    parser, data = CaptureHeaderParser(), memoryview(prefix)
    with suppress(CorruptCaptureError, struct.error):
        offset = parser.parse_header(data)
        while parser.has_section:
            if not parser.section["is_pcapng"][0]:
                seconds, fraction = struct.unpack_from(f"{parser.byte_order}II", data, offset)
                return seconds + fraction / int(parser.interfaces["units_per_second"][0])
            block_type, length, interface_index, timestamp_high, timestamp_low = struct.unpack_from(
                f"{parser.byte_order}5I", data, offset
            )
            if block_type in (SECTION_BLOCK, INTERFACE_BLOCK):
                length = parser.parse_header(data[offset:])
            elif (
                block_type == ENHANCED_PACKET_BLOCK and interface_index < parser.section["interface_count"][0]
            ):
                _, _, units_per_second, offset_seconds = parser.interfaces[interface_index].tolist()
                return offset_seconds + (timestamp_high << 32 | timestamp_low) / units_per_second
            offset += max(length, 12)
    return None

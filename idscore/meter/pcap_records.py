"""Iterates over the packet records of a pcap or pcapng file, in compiled code."""

import numpy as np

from idscore.jit.primitives import (
    StructuredRecord,
    compile_inline,
    read_be16,
    read_be32,
    read_le16,
    read_le32,
)
from idscore.meter.dtypes import AT_HEADER, BAD_INTERFACE, BAD_LENGTH, NEEDS_BYTES, PACKET_FOUND, SECOND
from idscore.meter.pcap_headers import (
    ENHANCED_PACKET_BLOCK,
    INTERFACE_BLOCK,
    MAX_BLOCK_BYTES,
    MAX_PACKET_BYTES,
    PCAP_MAGICS,
    SECTION_BLOCK,
)

OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK = 2, 3
NON_PACKET_FRAME_BLOCKS = (9, 0xBAD, 0x40000BAD)
"""Journal entries and custom blocks. Wireshark numbers them as frames, so they count as empty packets."""
MAX_TIMESTAMP_SECONDS = 9_000_000_000
"""In the year 2255. Later times are clamped to it, because int64 nanosecond timestamps overflow in 2262."""


@compile_inline
def read_next_packet(
    data: np.ndarray, data_length: int, section: StructuredRecord, interfaces: np.ndarray
) -> int:
    """Parse the next packet record in `data[:data_length]` into `section`, and advance `section.offset`.

    Return PACKET_FOUND, or the stop reason if there is no complete, valid packet record.
    """
    if section.is_pcapng:
        return _read_next_block(data, data_length, section, interfaces)
    offset = section.offset
    section.record_length = section.record_header_length
    if data_length - offset < section.record_length:
        return NEEDS_BYTES
    captured_length = _read_u32(data, offset + 8, section)
    if captured_length == 0 and (
        read_be32(data, offset) in PCAP_MAGICS or read_le32(data, offset) in PCAP_MAGICS
    ):
        return AT_HEADER  # The header of a concatenated file.
    section.record_length += captured_length
    if captured_length > MAX_PACKET_BYTES:
        return BAD_LENGTH
    if data_length - offset < section.record_length:
        return NEEDS_BYTES
    interface = interfaces[0]
    fraction = _read_u32(data, offset + 4, section)
    section.time = _read_u32(data, offset, section) * SECOND + (
        fraction if interface.units_per_second == SECOND else fraction // 1000
    )
    return _accept_packet(
        section,
        interface,
        offset + section.record_header_length,
        captured_length,
        _read_u32(data, offset + 12, section),
    )


@compile_inline
def _read_next_block(
    data: np.ndarray, data_length: int, section: StructuredRecord, interfaces: np.ndarray
) -> int:
    while True:
        offset = section.offset
        section.record_length = 12
        if data_length - offset < section.record_length:
            return NEEDS_BYTES
        block_type, length = _read_u32(data, offset, section), _read_u32(data, offset + 4, section)
        if block_type in (SECTION_BLOCK, INTERFACE_BLOCK):
            return AT_HEADER
        section.record_length = length
        if length < 12 or length > MAX_BLOCK_BYTES or length % 4:
            return BAD_LENGTH
        if data_length - offset < length:
            return NEEDS_BYTES
        if _read_u32(data, offset + length - 4, section) != length:
            return BAD_LENGTH
        if block_type in (ENHANCED_PACKET_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK):
            break
        if block_type in NON_PACKET_FRAME_BLOCKS:
            section.frame_offset = section.captured_length = section.wire_length = section.link_type = 0
            section.offset += length
            return PACKET_FOUND
        section.offset += length

    max_frame_length = length - (16 if block_type == SIMPLE_PACKET_BLOCK else 32)
    if max_frame_length < 0:
        return BAD_LENGTH
    interface_index = 0
    if block_type == ENHANCED_PACKET_BLOCK:
        interface_index = _read_u32(data, offset + 8, section)
    elif block_type == OBSOLETE_PACKET_BLOCK:
        interface_index = read_be16(data, offset + 8) if section.big_endian else read_le16(data, offset + 8)
    if interface_index >= section.interface_count:
        return BAD_INTERFACE
    interface = interfaces[interface_index]
    if block_type == SIMPLE_PACKET_BLOCK:  # No timestamp: the previous packet's is reused.
        wire_length = _read_u32(data, offset + 8, section)
        captured_length = min(
            wire_length,
            max_frame_length,
            interface.snap_length if interface.snap_length else max_frame_length,
        )
        return _accept_packet(section, interface, offset + 12, captured_length, wire_length)
    captured_length = _read_u32(data, offset + 20, section)
    if captured_length > max_frame_length:
        return BAD_LENGTH
    timestamp = min(_read_u32(data, offset + 12, section), 0x7FFFFFFF) << 32 | _read_u32(
        data, offset + 16, section
    )
    section.time = _to_microseconds(timestamp, interface)
    return _accept_packet(
        section, interface, offset + 28, captured_length, _read_u32(data, offset + 24, section)
    )


@compile_inline
def _accept_packet(
    section: StructuredRecord,
    interface: StructuredRecord,
    frame_offset: int,
    captured_length: int,
    wire_length: int,
) -> int:
    """Record the frame in `section`, advance past its record, and return PACKET_FOUND."""
    section.frame_offset = frame_offset
    section.captured_length = captured_length
    section.wire_length = max(wire_length, captured_length)
    section.link_type = interface.link_type
    section.offset += section.record_length
    return PACKET_FOUND


@compile_inline
def _to_microseconds(timestamp: int, interface: StructuredRecord) -> int:
    """Convert a pcapng `timestamp`, in the units of `interface`, to microseconds since 1970."""
    units_per_second = interface.units_per_second
    seconds, remainder = timestamp // units_per_second, timestamp % units_per_second
    fraction = (
        remainder * SECOND // units_per_second
        if units_per_second < 1 << 42
        else remainder // (units_per_second // SECOND)
    )
    return (
        max(0, min(min(seconds, 1 << 41) + interface.offset_seconds, MAX_TIMESTAMP_SECONDS)) * SECOND
        + fraction
    )


@compile_inline
def _read_u32(data: np.ndarray, offset: int, section: StructuredRecord) -> int:
    return read_be32(data, offset) if section.big_endian else read_le32(data, offset)

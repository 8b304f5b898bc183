"""Decodes the innermost IP and transport headers of a packet into a PACKET. Checksums are ignored.

`offset` is the position in `data` of the header to parse, `end` is the end of the captured bytes, and
`wire_end` is where the packet would end if it had been captured in full.
"""

import numpy as np

from idscore.jit.primitives import (
    StructuredRecord,
    compile_helper,
    compile_inline,
    read_be16,
    read_be32,
    read_be64,
    read_u8,
)
from idscore.meter.link_layer import NOT_IP, find_ip_header, is_tunnel_port, parse_tunnel_header
from idscore.records.protocol_constants import (
    AUTHENTICATION,
    DESTINATION_OPTIONS,
    FRAGMENT,
    GRE,
    HOP_BY_HOP,
    ICMP,
    ICMP6,
    ICMP_COUNTERPART,
    IP6IP,
    IPIP,
    NO_NEXT_HEADER,
    ROUTING,
    SCTP,
    TCP,
    UDP,
)

AFTER_IP = -1
"""A pseudo-layer: the addresses and protocol are already decoded, and `offset` is after the IP header."""

DECODED, WITHOUT_IP, TRUNCATED_IP_HEADER = range(3)


@compile_helper
def decode_packet(
    data: np.ndarray, offset: int, end: int, wire_end: int, layer: int, packet: StructuredRecord
) -> int:
    """Decode from `layer` into `packet`. Return DECODED, WITHOUT_IP or TRUNCATED_IP_HEADER.

    Tunnels are decapsulated while they contain an IP packet, so a tunnel that carries ARP is itself a flow.
    """
    result = WITHOUT_IP
    packet.is_fragment = packet.is_truncated = False
    while True:
        if layer != AFTER_IP:
            version, offset = find_ip_header(data, offset, end, layer)
            if version == 0 or offset + (20 if version == 4 else 40) > end:
                packet.is_truncated = offset + 40 > end
                return TRUNCATED_IP_HEADER if version and result == WITHOUT_IP else result
            ip_offset = offset
            offset = (
                _parse_ipv4_header(data, offset, wire_end, packet)
                if version == 4
                else _parse_ipv6_header(data, offset, wire_end, packet)
            )
            wire_end = ip_offset + packet.ip_length
            end = min(end, wire_end)  # Excludes link-layer padding and checksum.
        result = DECODED
        if _has_extension_header(packet):
            offset = _skip_extension_headers(data, offset, end, packet)
        offset = _parse_transport_header(data, offset, end, wire_end, packet)
        protocol = packet.protocol
        is_tunnel = is_tunnel_port(packet.dst_port) if protocol == UDP else protocol in (IPIP, IP6IP, GRE)
        if packet.is_fragment or not is_tunnel:
            return DECODED
        layer, offset = parse_tunnel_header(data, offset, end, protocol, packet.dst_port)
        if layer == NOT_IP:
            return DECODED


@compile_inline
def _parse_ipv4_header(data: np.ndarray, offset: int, wire_end: int, packet: StructuredRecord) -> int:
    packet.version = 4
    packet.src_high = packet.dst_high = 0
    packet.src_low, packet.dst_low = read_be32(data, offset + 12), read_be32(data, offset + 16)
    packet.protocol = read_u8(data, offset + 9)
    length = read_be16(data, offset + 2)
    packet.ip_length = length if length else wire_end - offset  # 0 with segmentation offload.
    fragment_field = read_be16(data, offset + 6)
    if fragment_field & 0x3FFF:
        packet.is_fragment = True
        packet.fragment_id, packet.fragment_offset = (
            read_be16(data, offset + 4),
            (fragment_field & 0x1FFF) * 8,
        )
    header_length = (read_u8(data, offset) & 15) * 4
    return offset + (header_length if header_length >= 20 else packet.ip_length)


@compile_inline
def _parse_ipv6_header(data: np.ndarray, offset: int, wire_end: int, packet: StructuredRecord) -> int:
    packet.version = 6
    packet.src_high, packet.src_low = read_be64(data, offset + 8), read_be64(data, offset + 16)
    packet.dst_high, packet.dst_low = read_be64(data, offset + 24), read_be64(data, offset + 32)
    packet.protocol = read_u8(data, offset + 6)
    length = read_be16(data, offset + 4)
    packet.ip_length = 40 + length if length or packet.protocol == NO_NEXT_HEADER else wire_end - offset
    return offset + 40


@compile_inline
def _has_extension_header(packet: StructuredRecord) -> bool:
    if packet.is_fragment:
        return False
    return packet.protocol == AUTHENTICATION or (
        packet.version == 6 and packet.protocol in (HOP_BY_HOP, ROUTING, FRAGMENT, DESTINATION_OPTIONS)
    )


@compile_helper
def _skip_extension_headers(data: np.ndarray, offset: int, end: int, packet: StructuredRecord) -> int:
    while _has_extension_header(packet):
        if offset + 8 > end:
            packet.is_truncated = True
            break
        length = 8 + 8 * read_u8(data, offset + 1)
        if packet.protocol == AUTHENTICATION:
            length = 8 + 4 * read_u8(data, offset + 1)
        elif packet.protocol == FRAGMENT:
            length, fragment_field = 8, read_be16(data, offset + 2)
            packet.is_fragment = fragment_field & 0xFFF9 != 0
            packet.fragment_id, packet.fragment_offset = read_be32(data, offset + 4), fragment_field & 0xFFF8
        packet.protocol = read_u8(data, offset)
        offset += length
    return offset


@compile_inline
def _parse_transport_header(
    data: np.ndarray, offset: int, end: int, wire_end: int, packet: StructuredRecord
) -> int:
    """Parse the captured part of the transport header, and return the payload offset."""
    packet.src_port = packet.dst_port = packet.flags = 0
    packet.has_sequence = packet.is_one_way = False
    protocol, header_length, remaining_bytes = packet.protocol, 0, end - offset
    if packet.is_fragment:
        pass
    elif protocol in (TCP, UDP, SCTP):
        header_length = 20 if protocol == TCP else 8 if protocol == UDP else 12
        if remaining_bytes >= 4:
            packet.src_port, packet.dst_port = read_be16(data, offset), read_be16(data, offset + 2)
        if protocol == TCP and remaining_bytes >= 14:
            packet.has_sequence = True
            packet.seq, packet.ack = read_be32(data, offset + 4), read_be32(data, offset + 8)
            header_length = max(20, (read_u8(data, offset + 12) >> 4) * 4)
            packet.flags = read_u8(data, offset + 13)
            packet.window = read_be16(data, offset + 14) if remaining_bytes >= 16 else 0
    elif protocol in (ICMP, ICMP6):
        header_length = 8
        if remaining_bytes >= 2:
            packet.src_port = read_u8(data, offset)
            counterpart = ICMP_COUNTERPART[int(protocol == ICMP6), packet.src_port]
            packet.is_one_way = counterpart < 0
            packet.dst_port = read_u8(data, offset + 1) if packet.is_one_way else counterpart
    packet.is_truncated |= remaining_bytes < min(header_length, 16)
    offset += header_length
    packet.payload_offset = offset
    packet.payload_length = max(0, wire_end - offset)
    packet.captured_length = max(0, end - offset)
    return offset

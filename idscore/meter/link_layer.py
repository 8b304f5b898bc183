"""Locates the IP header in a link-layer frame or in a tunnel payload.

A `layer` is an EtherType; layers without one have a number above 0xFFFF. `offset` is the position in `data`
of the header to parse, and `end` is the end of the captured bytes.
"""

import numpy as np

from idscore.jit.primitives import compile_helper, compile_inline, read_be16, read_be32, read_le16, read_u8
from idscore.records.protocol_constants import GRE, IP6IP, IPIP

IPV4, IPV6, ETHERNET, PPP, PPPOE, MPLS, MPLS_MULTICAST = (
    0x0800,
    0x86DD,
    0x6558,
    0x880B,
    0x8864,
    0x8847,
    0x8848,
)
VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200)
ERSPAN, ERSPAN_III, VN_TAG, BACKBONE_TAG = 0x88BE, 0x22EB, 0x8926, 0x88E7
LLC, MAX_802_3_LENGTH = 4, 1500
"""An EtherType field of at most 1500 is an 802.3 length, and an LLC header follows."""
ANY_IP, NOT_IP, UNKNOWN_LINK = 0x10000, 0x10001, 0x10002

VXLAN_PORTS, VXLAN_GPE_PORT, GENEVE_PORT, GTP_PORT = (4789, 8472), 4790, 6081, 2152


@compile_inline
def parse_link_header(data: np.ndarray, offset: int, end: int, link_type: int) -> tuple[int, int]:
    """Return the first layer of a frame and its offset. `link_type` is a tcpdump.org LINKTYPE value."""
    if link_type == 1:
        return ETHERNET, offset
    return _parse_non_ethernet_header(data, offset, end, link_type)


@compile_helper
def _parse_non_ethernet_header(data: np.ndarray, offset: int, end: int, link_type: int) -> tuple[int, int]:
    if link_type in (12, 14, 101, 228, 229):  # Raw IP.
        return ANY_IP, offset
    if link_type in (9, 50):
        return PPP, offset
    if link_type == 51:
        return PPPOE, offset
    if link_type not in (0, 104, 105, 108, 113, 117, 127, 239, 276):
        return UNKNOWN_LINK, offset
    if end - offset < 20:
        return NOT_IP, offset
    if link_type == 113:  # Linux cooked.
        return read_be16(data, offset + 14), offset + 16
    if link_type == 276:  # Linux cooked, version 2.
        return read_be16(data, offset), offset + 20
    if link_type == 104:  # Cisco HDLC.
        return read_be16(data, offset + 2), offset + 4
    if link_type == 117:  # pflog.
        return ANY_IP, offset + (read_u8(data, offset) + 3 & ~3)
    if link_type == 239:
        return _parse_nflog_header(data, offset + 4, end)
    if link_type in (105, 127):  # Wi-Fi, bare or after a radiotap header.
        return _parse_wifi_header(
            data, offset + (read_le16(data, offset + 2) if link_type == 127 else 0), end
        )
    return ANY_IP, offset + 4  # BSD loopback, whose address family numbers are system-dependent.


@compile_helper
def _parse_nflog_header(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    while offset + 4 <= end:
        is_little_endian = read_le16(data, offset + 2) < read_be16(data, offset + 2)
        if min(read_le16(data, offset + 2), read_be16(data, offset + 2)) == 9:  # NFULA_PAYLOAD.
            return ANY_IP, offset + 4
        offset += max(4, (read_le16(data, offset) if is_little_endian else read_be16(data, offset)) + 3 & ~3)
    return NOT_IP, offset


@compile_helper
def _parse_wifi_header(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    # Skip frames that are too short, are not data frames, or are encrypted.
    if offset + 36 > end or read_u8(data, offset) & 0x4C != 0x08 or read_u8(data, offset + 1) & 0x40:
        return NOT_IP, offset
    flags, header_length = read_u8(data, offset + 1), 24
    if flags & 3 == 3:
        header_length += 6
    if read_u8(data, offset) & 0x80:
        header_length += 6 if flags & 0x80 else 2
    # Some drivers pad the header.
    if offset + header_length < end and read_u8(data, offset + header_length) != 0xAA:
        header_length = header_length + 3 & ~3
    return LLC, offset + header_length


@compile_inline
def find_ip_header(data: np.ndarray, offset: int, end: int, layer: int) -> tuple[int, int]:
    """Return the IP version and the offset of the IP header. The version is 0 if there is no IP header."""
    if layer == ETHERNET and offset + 14 <= end:
        layer, offset = read_be16(data, offset + 12), offset + 14
    if layer not in (IPV4, IPV6):
        offset = _skip_shim_headers(data, offset, end, layer)
    version = read_u8(data, offset) >> 4 if offset < end else 0
    return (version if version in (4, 6) else 0), offset


@compile_helper
def _skip_shim_headers(data: np.ndarray, offset: int, end: int, layer: int) -> int:
    """Return the offset after all VLAN, MPLS, PPP and similar headers, or `end` if no IP header follows."""
    while layer not in (IPV4, IPV6, ANY_IP):
        if offset + 14 > end:  # No shim header exceeds 14 bytes, and no IP header fits in fewer.
            return end
        if layer == ETHERNET:
            layer, offset = read_be16(data, offset + 12), offset + 14
        elif layer in VLAN_TAGS:
            layer, offset = read_be16(data, offset + 2), offset + 4
        elif layer == VN_TAG:
            layer, offset = read_be16(data, offset + 4), offset + 6
        elif layer == BACKBONE_TAG:
            layer, offset = ETHERNET, offset + 4
        elif layer in (MPLS, MPLS_MULTICAST):
            if read_u8(data, offset + 2) & 1:  # Bottom of stack: only the next byte identifies the payload.
                version = read_u8(data, offset + 4) >> 4
                layer = ANY_IP if version in (4, 6) else ETHERNET
                if version == 0 and not _is_ethernet(data, offset + 4, end):  # A control word.
                    offset += 4
            offset += 4
        elif layer == PPPOE:
            layer, offset = PPP, offset + 6
        elif layer == PPP:
            layer, offset = _parse_ppp_header(data, offset)
        elif (
            layer <= MAX_802_3_LENGTH
            and read_be32(data, offset) == 0xAAAA0300
            and read_be16(data, offset + 4) in (0, 0xF8)
        ):
            layer, offset = read_be16(data, offset + 6), offset + 8
        else:
            return end
    return offset


@compile_helper
def _is_ethernet(data: np.ndarray, offset: int, end: int) -> bool:
    return offset + 14 <= end and read_be16(data, offset + 12) in (IPV4, IPV6, 0x8100)


@compile_helper
def _parse_ppp_header(data: np.ndarray, offset: int) -> tuple[int, int]:
    if read_be16(data, offset) == 0xFF03:
        offset += 2
    protocol, offset = (
        (read_u8(data, offset), offset + 1)
        if read_u8(data, offset) & 1
        else (read_be16(data, offset), offset + 2)
    )
    return (ANY_IP if protocol in (0x21, 0x57) else MPLS if protocol == 0x281 else NOT_IP), offset


@compile_inline
def is_tunnel_port(port: int) -> bool:
    """Return True if UDP `port` is assigned to VXLAN, VXLAN-GPE, Geneve or GTP-U."""
    return port in VXLAN_PORTS or port in (VXLAN_GPE_PORT, GENEVE_PORT, GTP_PORT)


@compile_helper
def parse_tunnel_header(
    data: np.ndarray, offset: int, end: int, protocol: int, dst_port: int
) -> tuple[int, int]:
    """Return the encapsulated layer and its offset. For UDP, `offset` is after the UDP header."""
    if protocol in (IPIP, IP6IP):
        return ANY_IP, offset
    if offset + 20 > end:
        return ANY_IP, end
    first_byte = read_u8(data, offset)
    if protocol == GRE:
        return _parse_gre_header(data, offset, end)
    if dst_port in VXLAN_PORTS and first_byte & 0x08:
        return ETHERNET, offset + 8
    if dst_port == VXLAN_GPE_PORT and 1 <= read_u8(data, offset + 3) <= 3:
        return (ETHERNET if read_u8(data, offset + 3) == 3 else ANY_IP), offset + 8
    if dst_port == GENEVE_PORT and first_byte >> 6 == 0:
        return read_be16(data, offset + 2), offset + 8 + 4 * first_byte
    if dst_port == GTP_PORT and first_byte >> 4 == 3 and read_u8(data, offset + 1) == 255:
        offset += 12 if first_byte & 7 else 8
        # Each extension ends with the type of the next.
        while first_byte & 4 and offset < end and read_u8(data, offset - 1):
            offset += 4 * max(1, read_u8(data, offset))
        return ANY_IP, offset
    return NOT_IP, offset


@compile_helper
def _parse_gre_header(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    flags, layer = read_be16(data, offset), read_be16(data, offset + 2)
    has_sequence = flags >> 12 & 1
    has_ack = flags >> 7 & flags & 1  # In version 1 only.
    offset += 4 * (1 + (flags >> 15) + (flags >> 13 & 1) + has_sequence + has_ack)
    if layer == ERSPAN:  # Type I has no ERSPAN header and no sequence number.
        return ETHERNET, offset + 8 * has_sequence
    if layer == ERSPAN_III and offset + 12 <= end:
        carries_ip = read_u8(data, offset + 10) >> 2 & 0x1F == 2
        return (ANY_IP if carries_ip else ETHERNET), offset + (20 if read_u8(data, offset + 11) & 1 else 12)
    return layer, offset

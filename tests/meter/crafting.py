"""Builds packets and capture files. Every checksum is zero, as with checksum offload.

The capture builders accept packets as bytes, spaced 1 ms apart, or as (seconds after EPOCH, bytes).
"""

import ipaddress
import struct

CLIENT, SERVER = "192.0.2.9", "192.0.2.1"
CLIENT6, SERVER6 = "2001:db8::9", "2001:db8::1"
EPOCH = 1_700_000_000


def build_ip_packet(
    protocol, body, src=CLIENT, dst=SERVER, *, length=None, identification=0, fragment_field=0
):
    src_address, dst_address = ipaddress.ip_address(src).packed, ipaddress.ip_address(dst).packed
    if len(src_address) == 16:
        return (
            struct.pack("!IHBB", 6 << 28, len(body) if length is None else length, protocol, 64)
            + src_address
            + dst_address
            + body
        )
    length = 20 + len(body) if length is None else length
    return (
        struct.pack("!BBHHHBBH", 0x45, 0, length, identification, fragment_field, 64, protocol, 0)
        + src_address
        + dst_address
        + body
    )


def build_udp_datagram(src_port, dst_port, payload):
    return struct.pack("!HHHH", src_port, dst_port, 8 + len(payload), 0) + payload


def build_udp_packet(payload=b"query", src=CLIENT, dst=SERVER, ports=(50000, 53), **options):
    return build_ip_packet(17, build_udp_datagram(*ports, payload), src, dst, **options)


def build_udp_reply(payload=b"answer", ports=(53, 50000)):
    return build_udp_packet(payload, SERVER, CLIENT, ports)


def build_tcp_segment(ports, flags, seq, ack, payload=b"", window=1000):
    flag_bits = sum(1 << "FSRPAU".index(flag) for flag in flags)
    return (
        struct.pack("!HHIIBBHHH", *ports, seq % 2**32, ack % 2**32, 0x50, flag_bits, window, 0, 0) + payload
    )


class TcpConnectionBuilder:
    """Builds the packets of one TCP connection, and tracks the sequence numbers of both sides."""

    def __init__(self, ports=(50000, 80), initial_seqs=(1000, 5000), hosts=(CLIENT, SERVER)):
        self.ports, self.next_seqs, self.hosts = ports, list(initial_seqs), hosts

    def _build_segment(self, side, flags, payload, window):
        direction = -1 if side else 1
        ack = self.next_seqs[1 - side] if "A" in flags else 0
        segment = build_tcp_segment(
            self.ports[::direction], flags, self.next_seqs[side], ack, payload, window
        )
        self.next_seqs[side] += len(payload) + ("S" in flags) + ("F" in flags)
        return build_ip_packet(6, segment, *self.hosts[::direction])

    def send_from_client(self, flags="A", payload=b"", window=1000):
        return self._build_segment(0, flags, payload, window)

    def send_from_server(self, flags="A", payload=b"", window=1000):
        return self._build_segment(1, flags, payload, window)

    def build_handshake(self):
        return [
            self.send_from_client("S", window=64240),
            self.send_from_server("SA", window=28960),
            self.send_from_client(),
        ]

    def build_teardown(self):
        return [self.send_from_client("FA"), self.send_from_server("FA"), self.send_from_client()]

    def build_session(self, request=b"request", response=b"the response"):
        return [
            *self.build_handshake(),
            self.send_from_client("PA", request),
            self.send_from_server("PA", response),
            *self.build_teardown(),
        ]


def build_fragments(protocol, body, fragment_size, src=CLIENT, dst=SERVER, identification=7):
    packets = []
    for offset in range(0, len(body), fragment_size):
        chunk, has_more = body[offset : offset + fragment_size], offset + fragment_size < len(body)
        if ":" in src:
            packets.append(
                build_ip_packet(
                    44, struct.pack("!BBHI", protocol, 0, offset | has_more, identification) + chunk, src, dst
                )
            )
        else:
            packets.append(
                build_ip_packet(
                    protocol,
                    chunk,
                    src,
                    dst,
                    identification=identification,
                    fragment_field=has_more << 13 | offset // 8,
                )
            )
    return packets


def build_ethernet_frame(body, ether_type=0x0800):
    return b"\2\0\0\0\0\1\2\0\0\0\0\2" + struct.pack("!H", ether_type) + body


def assign_timestamps(packets):
    """Return `packets` as (microseconds since 1970, bytes)."""
    pairs = [packet if isinstance(packet, tuple) else (i / 1000, packet) for i, packet in enumerate(packets)]
    return [(EPOCH * 10**6 + round(seconds * 10**6), frame) for seconds, frame in pairs]


def build_pcap(packets, link_type=101, order="<", nanoseconds=False, snap_length=None):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    parts = [struct.pack(f"{order}IHHIIII", magic, 2, 4, 0, 0, snap_length or 262144, link_type)]
    for timestamp, frame in assign_timestamps(packets):
        captured, fraction = frame[:snap_length], timestamp % 10**6 * (1000 if nanoseconds else 1)
        parts.append(
            struct.pack(f"{order}IIII", timestamp // 10**6, fraction, len(captured), len(frame)) + captured
        )
    return b"".join(parts)


def build_block(block_type, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", block_type) + length + body + length


def build_section_block(order="<"):
    return build_block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def build_interface_block(link_type=101, order="<", options=b""):
    return build_block(1, struct.pack(f"{order}HHI", link_type, 0, 0) + options, order)


def build_packet_block(timestamp, frame, interface_index=0, order="<"):
    header = struct.pack(
        f"{order}5I", interface_index, timestamp >> 32, timestamp % 2**32, len(frame), len(frame)
    )
    return build_block(6, header + frame, order)


def build_pcapng(packets, link_type=101, order="<"):
    blocks = [
        build_packet_block(timestamp, frame, order=order) for timestamp, frame in assign_timestamps(packets)
    ]
    return b"".join([build_section_block(order), build_interface_block(link_type, order), *blocks])

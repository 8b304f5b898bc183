"""Reads captures with dpkt, a parser that is independent of the code under test."""

import struct

import dpkt


def read_ip_packets(path):
    with path.open("rb") as file:
        return [(timestamp, dpkt.ip.IP(frame[14:])) for timestamp, frame in dpkt.pcap.Reader(file)]


def has_valid_checksums(ip_packet):
    segment = ip_packet.data.pack_hdr() + getattr(ip_packet.data, "opts", b"") + ip_packet.data.data
    pseudo_header = ip_packet.src + ip_packet.dst + struct.pack("!HH", ip_packet.p, len(segment))
    return dpkt.in_cksum(ip_packet.pack_hdr()) == dpkt.in_cksum(pseudo_header + segment) == 0

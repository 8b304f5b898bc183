"""Compares the meter's flows with tshark's dissection of every public capture."""

import gzip
import subprocess
from collections import Counter

import pytest

from idscore.enrichment.community_id import compute_community_ids
from idscore.meter.pcap_headers import is_capture
from tests.meter.metering import meter_files

pytestmark = [pytest.mark.public_data, pytest.mark.services]

FIELDS = ["frame.protocols", "tcp.stream", "udp.stream", "communityid", "ip.len", "ipv6.plen"]
FIELDS += [
    "ip.src",
    "ip.dst",
    "ipv6.src",
    "ipv6.dst",
    "tcp.srcport",
    "tcp.dstport",
    "udp.srcport",
    "udp.dstport",
]
FIELDS += ["ip.flags.mf", "ip.frag_offset", "ipv6.fraghdr.offset"]
LONG_TIMEOUTS = {"idle_timeout": 10**7, "active_timeout": 10**7}


def iter_public_captures(shared_directory):
    for path in sorted(path for path in (shared_directory / "data/captures").rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if is_capture(content):
            yield path, content


def dissect_capture(path):
    command = ["tshark", "-n", "-r", path, "--enable-protocol", "communityid", "-T", "fields"]
    command += ["--disable-protocol", "teredo", "-o", "ip.defragment:false", "-o", "ipv6.defragment:false"]
    lines = subprocess.check_output([*command, *(f"-e{field}" for field in FIELDS)], text=True).splitlines()
    return [
        dict(zip(FIELDS, (value.split(",") for value in line.split("\t")), strict=True)) for line in lines
    ]


def get_innermost_layers(packet):
    """Return all layers, and those from the innermost IP layer on. A packet quoted by ICMP is excluded."""
    layers = packet["frame.protocols"][0].split(":")
    layers = layers[
        : min([layers.index(name) + 1 for name in ("icmp", "icmpv6") if name in layers] or [None])
    ]
    ip_layer_indices = [i for i, layer in enumerate(layers) if layer in ("ip", "ipv6")]
    return (layers, layers[ip_layer_indices[-1] :]) if ip_layer_indices else (layers, [])


def summarize_conversations(packets):
    """Return tshark's packet counts, IP byte counts, TCP stream counts and Community IDs.

    Packets and bytes are keyed by (protocol, sender, receiver), and streams by their endpoints.
    """
    packet_counts, byte_counts, streams, ids = Counter(), Counter(), set(), set()
    for packet in packets:
        layers, inner_layers = get_innermost_layers(packet)
        transport = next((name for name in ("tcp", "udp") if name in inner_layers), None)
        if transport:
            network, depth = inner_layers[0], layers.count(inner_layers[0]) - 1
            src, dst = (packet[f"{network}.{role}"][depth] for role in ("src", "dst"))
            ports = [
                int(packet[f"{transport}.{role}port"][layers.count(transport) - 1]) for role in ("src", "dst")
            ]
            key = (6 if transport == "tcp" else 17, (src, ports[0]), (dst, ports[1]))
            packet_counts[key] += 1
            byte_counts[key] += (
                int(packet["ip.len"][depth]) if network == "ip" else 40 + int(packet["ipv6.plen"][depth])
            )
            if transport == "tcp":
                streams.add((frozenset(key[1:]), packet["tcp.stream"][0]))
            if layers.count("ip") + layers.count("ipv6") == 1:
                ids.add(packet["communityid"][0])
    return packet_counts, byte_counts, Counter(endpoints for endpoints, _ in streams), ids - {""}


def test_packet_counts_conversations_and_community_ids_match_tshark(shared_directory):
    capture_count = 0
    for path, content in iter_public_captures(shared_directory):
        packets = dissect_capture(path)
        batch, statistics = meter_files([content], **LONG_TIMEOUTS)
        packet_counts, byte_counts, streams, fragmented_keys = Counter(), Counter(), Counter(), set()
        for flow in batch.to_pylist():
            src, dst = (flow["src_ip"], flow["src_port"]), (flow["dst_ip"], flow["dst_port"])
            if flow["protocol"] in (6, 17) and flow["src_port"] + flow["dst_port"]:
                for role, key in ("src", (flow["protocol"], src, dst)), ("dst", (flow["protocol"], dst, src)):
                    packet_counts[key] += flow[f"{role}_packets"]
                    byte_counts[key] += flow[f"{role}_bytes"]
                    fragmented_keys |= {key} if flow["fragments"] else set()
                streams[frozenset((src, dst))] += flow["protocol"] == 6
        expected_packet_counts, expected_byte_counts, expected_streams, expected_ids = (
            summarize_conversations(packets)
        )

        assert statistics.packet_count == len(packets), path.name
        assert statistics.skipped.total() == sum(not get_innermost_layers(packet)[1] for packet in packets), (
            path.name
        )
        assert set(+packet_counts) == set(expected_packet_counts), path.name
        for key in (
            set(expected_packet_counts) - fragmented_keys
        ):  # tshark reports no ports for non-first fragments.
            assert (packet_counts[key], byte_counts[key]) == (
                expected_packet_counts[key],
                expected_byte_counts[key],
            ), (path.name, key)
        assert +streams == expected_streams, path.name
        assert expected_ids <= set(compute_community_ids(batch).to_pylist()), path.name
        capture_count += 1
    assert capture_count >= 50

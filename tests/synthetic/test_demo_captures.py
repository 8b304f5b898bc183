"""The synthetic demo captures: determinism, size and protocol validity."""

import subprocess
import sys
from collections import Counter
from socket import inet_ntoa

import dpkt
import pytest

from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.demo import LIVE_ATTACKERS, write_demo
from tests.synthetic.frames import has_valid_checksums, read_ip_packets


@pytest.fixture(scope="module")
def captures(synthetic_directory):
    return {path.stem: read_ip_packets(path) for path in synthetic_directory.rglob("*.pcap")}


def list_flow_sources(capture):
    """Return the source address of each flow in `capture`."""
    flows = {}
    for _, ip_packet in capture:
        flows.setdefault(
            frozenset([(ip_packet.src, ip_packet.data.sport), (ip_packet.dst, ip_packet.data.dport)]),
            inet_ntoa(ip_packet.src),
        )
    return list(flows.values())


def read_capture_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.pcap")}


def test_capture_bytes_depend_only_on_seed(synthetic_directory, tmp_path):
    subprocess.run([sys.executable, "-m", "idscore.synthetic", tmp_path], check=True)
    assert read_capture_files(tmp_path) == read_capture_files(synthetic_directory)
    write_demo(tmp_path, seed=1)
    assert not set(read_capture_files(tmp_path).values()) & set(
        read_capture_files(synthetic_directory).values()
    )


def test_each_family_has_hundreds_of_flows_within_benign_time_range(captures):
    assert set(captures) == {"benign", "live", *ATTACK_GENERATORS}
    benign = captures["benign"]
    assert 7500 < len(list_flow_sources(benign)) < 8500
    for family in ATTACK_GENERATORS:
        assert 200 < len(list_flow_sources(captures[family])) < 500
        assert benign[0][0] <= captures[family][0][0] < captures[family][-1][0] <= benign[-1][0]


def test_live_attackers_are_absent_from_training_captures(captures):
    flow_counts = Counter(list_flow_sources(captures["live"]))
    for family, source in LIVE_ATTACKERS.items():
        assert flow_counts[source] >= 40
        assert source not in list_flow_sources(captures[family])


def test_packets_have_valid_checksums_sorted_times_and_documentation_addresses(captures):
    timestamps, ip_packets = zip(*captures["live"], strict=True)
    assert list(timestamps) == sorted(timestamps)
    assert all(map(has_valid_checksums, ip_packets))
    networks = {
        address[:3]
        for capture in captures.values()
        for _, ip_packet in capture
        for address in (ip_packet.src, ip_packet.dst)
    }
    assert networks == {bytes([192, 0, 2]), bytes([198, 51, 100]), bytes([203, 0, 113])}


def test_dns_messages_and_http_requests_parse_with_dpkt(captures):
    segments = [ip_packet.data for _, ip_packet in captures["live"] if ip_packet.data.data]
    names = {dpkt.dns.DNS(udp.data).qd[0].name for udp in segments if 53 in (udp.sport, udp.dport)}
    assert names and all(name.endswith(".synthetic.example") for name in names)
    assert {dpkt.http.Request(tcp.data).method for tcp in segments if tcp.dport == 80} == {"GET", "POST"}


@pytest.mark.services
def test_tshark_detects_every_protocol_and_no_errors(synthetic_directory):
    def list_protocols(display_filter):
        fields = ["-T", "fields", "-e", "frame.protocols"]
        command = ["tshark", "-n", "-r", synthetic_directory / "live.pcap", "-Y", display_filter, *fields]
        return set(subprocess.check_output(command, text=True).replace(":", " ").split())

    assert list_protocols("ip") >= {"dns", "http", "ntp", "ssh", "tls"}
    assert not list_protocols("_ws.malformed or tcp.analysis.flags")

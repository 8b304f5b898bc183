"""The columns of a flow, and edge cases of flow assembly."""

import ipaddress
import statistics
import struct
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.records.schema import get_feature_names
from tests.meter.crafting import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    TcpConnectionBuilder,
    build_ethernet_frame,
    build_ip_packet,
    build_pcap,
    build_tcp_segment,
    build_udp_packet,
    build_udp_reply,
)
from tests.meter.metering import get_fields, meter_files, meter_packets, meter_single_flow

ENDPOINTS = ("src_ip", "src_port", "dst_ip", "dst_port")
PACKETS = ("src_packets", "dst_packets")
PAYLOADS = ("src_payload", "dst_payload")
PAYLOAD = bytes(i * 7 % 251 for i in range(3000))
HYPOTHESIS_SETTINGS = settings(derandomize=True, deadline=None, max_examples=60)


def test_complete_tcp_connection_has_expected_features():
    times = [0, 0.25, 0.5, 1, 2, 4, 4.5, 5]
    flow = meter_single_flow(zip(times, TcpConnectionBuilder().build_session(), strict=True))
    src_gaps = [later - earlier for earlier, later in pairwise([0, 0.5, 1, 4, 5])]
    expected = {"src_ip": CLIENT, "src_port": 50000, "dst_ip": SERVER, "dst_port": 80, "protocol": 6}
    expected |= {"duration": 5, "reply_delay": 0.25, "turns": 1, "state": "SF"}
    expected |= {"src_packets": 5, "dst_packets": 3, "src_bytes": 207, "dst_bytes": 132}
    expected |= {"src_payload_bytes": 7, "dst_payload_bytes": 12, "src_size_max": 47, "dst_size_mean": 44}
    expected |= {"src_size_std": statistics.pstdev([40, 40, 47, 40, 40]), "src_gap_max": 3}
    expected |= {"src_gap_mean": 1.25, "src_gap_std": statistics.pstdev(src_gaps), "dst_gap_max": 2.5}
    expected |= {"src_syn": 1, "dst_syn": 1, "src_fin": 1, "dst_psh": 1, "src_rst": 0, "urgent": 0}
    expected |= {"src_window": 64240, "dst_window": 28960, "size_1": 7, "size_2": -12, "size_3": 0}
    expected |= {"src_payload": b"request", "dst_payload": b"the response"}
    assert {name: flow[name] for name in expected} == pytest.approx(expected)


def test_features_are_independent_of_addresses_source_port_and_time_of_day():
    relocated_packets = TcpConnectionBuilder((40000, 80), (7, 8), ("10.0.0.1", "203.0.113.5")).build_session()
    delayed_packets = [(5000 + i / 1000, packet) for i, packet in enumerate(relocated_packets)]
    original_flows, relocated_flows = (
        meter_files([build_pcap(packets)])[0]
        for packets in (TcpConnectionBuilder().build_session(), delayed_packets)
    )
    assert original_flows.select(get_feature_names(original_flows.schema)) == relocated_flows.select(
        get_feature_names(relocated_flows.schema)
    )


@pytest.mark.parametrize(
    ("state", "segments"),
    {
        "S0": ">S",
        "S1": ">S <SA >A",
        "SF": ">S <SA >FA <FA >R",
        "REJ": ">S <RA",
        "S2": ">S <SA >FA",
        "S3": ">S <SA >A <FA",
        "RSTO": ">S <SA >R",
        "RSTR": ">S <SA >A <R",
        "RSTOS0": ">S >R",
        "RSTRH": "<SA <R",
        "SH": ">S >F",
        "SHR": "<SA <FA",
        "OTH": ">A <A",
    }.items(),
)
def test_tcp_flag_sequence_gives_expected_connection_state(state, segments):
    connection = TcpConnectionBuilder()
    flow = meter_single_flow(
        [
            (connection.send_from_client if step[0] == ">" else connection.send_from_server)(step[1:])
            for step in segments.split()
        ]
    )
    assert get_fields(flow, "state", "src_ip") == (state, CLIENT)


def test_unanswered_udp_packets_form_one_way_flows():
    single_packet, one_way = meter_packets(
        [build_udp_packet(ports=(1, 2)), build_udp_reply(), build_udp_reply()]
    )
    assert get_fields(single_packet, *PACKETS, "duration", "state") == (1, 0, 0, "S0")
    assert get_fields(one_way, "src_ip", *PACKETS, "src_payload") == (SERVER, 2, 0, b"answeranswer")


def test_retransmissions_after_fin_join_the_closed_flow():
    packets = TcpConnectionBuilder().build_session()
    flow = meter_single_flow([*packets, (3, packets[-2]), (3.1, packets[-1]), (9, packets[-2])])
    assert get_fields(flow, *PACKETS, "state") == (6, 5, "SF")


@pytest.mark.parametrize("initial_seqs", [(1000, 5000), (90_000_000, 70_000_000)])
def test_port_reuse_after_close_starts_new_flow(initial_seqs):
    flows = meter_packets(
        TcpConnectionBuilder().build_session(b"first")
        + TcpConnectionBuilder(initial_seqs=initial_seqs).build_session(b"second")
    )
    assert [get_fields(flow, "src_payload", *PACKETS) for flow in flows] == [
        (b"first", 5, 3),
        (b"second", 5, 3),
    ]


def test_port_reuse_without_close_starts_new_flow():
    flows = meter_packets(
        TcpConnectionBuilder().build_session()[:5]
        + TcpConnectionBuilder(initial_seqs=(10**8, 10**9)).build_session()
    )
    assert [flow["state"] for flow in flows] == ["S1", "SF"]


def test_retransmitted_syn_does_not_start_new_flow():
    connection = TcpConnectionBuilder()
    syn, reset = connection.send_from_client("S"), connection.send_from_server("RA")
    assert get_fields(meter_single_flow([syn, reset, syn, reset]), "src_syn", "state") == (2, "REJ")


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 1, 0, 3), (3, 2, 1, 0)])
def test_reordered_tcp_handshake_keeps_client_as_source(order):
    packets = TcpConnectionBuilder(ports=(80, 50000)).build_session()
    flow = meter_single_flow([packets[i] for i in order] + packets[4:])
    assert get_fields(flow, "src_ip", "state", "src_payload", "src_window") == (
        CLIENT,
        "SF",
        b"request",
        64240,
    )


def test_udp_reply_before_request_keeps_client_as_source():
    by_time = [(0.2, build_udp_reply(ports=(7000, 6000))), (0.1, build_udp_packet(ports=(6000, 7000)))]
    by_port = [build_udp_reply(), build_udp_packet()]
    for packets in (by_time, by_port):
        assert get_fields(meter_single_flow(packets), "src_ip", *PAYLOADS, "size_1") == (
            CLIENT,
            b"query",
            b"answer",
            -6,
        )


def test_flow_without_handshake_has_service_port_as_destination():
    assert get_fields(
        meter_single_flow([TcpConnectionBuilder().send_from_server("PA", b"data")]), "src_ip", *PACKETS
    ) == (CLIENT, 0, 1)


def test_scan_from_service_port_keeps_scanner_as_source():
    assert (
        meter_single_flow([TcpConnectionBuilder(ports=(53, 40000)).send_from_client("FPU")])["src_ip"]
        == CLIENT
    )


@pytest.mark.parametrize("broadcast_address", ["255.255.255.255", "192.0.2.255", "224.0.0.251"])
def test_broadcast_address_is_never_the_source(broadcast_address):
    flow = meter_single_flow([build_udp_packet(src=SERVER, dst=broadcast_address, ports=(67, 50000))])
    assert get_fields(flow, "src_ip", "dst_ip") == (SERVER, broadcast_address)


def test_vlan_tag_in_one_direction_does_not_split_flow():
    flow = meter_single_flow(
        [
            build_ethernet_frame(b"\0\7\x08\0" + build_udp_packet(), 0x8100),
            build_ethernet_frame(build_udp_reply()),
        ],
        1,
    )
    assert get_fields(flow, *PACKETS) == (1, 1)


@pytest.mark.parametrize(("hosts", "header_length"), [((CLIENT, SERVER), 40), ((CLIENT6, SERVER6), 60)])
def test_zero_ip_length_from_offload_uses_wire_length(hosts, header_length):
    segment = build_ip_packet(6, build_tcp_segment((50000, 80), "A", 1, 1, 30 * PAYLOAD), *hosts, length=0)
    flow = meter_single_flow([build_ethernet_frame(segment)], 1, snap_length=2000)
    assert get_fields(flow, "src_bytes", "src_payload") == (90_000 + header_length, PAYLOAD[:1024])


def test_short_snap_length_truncates_payload_but_not_byte_counts():
    connection = TcpConnectionBuilder()
    flow = meter_single_flow(
        [
            *connection.build_handshake(),
            connection.send_from_client("A", PAYLOAD[:500]),
            connection.send_from_client("A", PAYLOAD[500:900]),
        ],
        snap_length=96,
    )
    assert get_fields(flow, "src_bytes", "src_payload_bytes", "size_2", "src_payload") == (
        1060,
        900,
        400,
        PAYLOAD[:56],
    )


def test_ethernet_padding_is_excluded_from_payload():
    frames = [
        build_ethernet_frame(packet).ljust(60, b"\xaa")
        for packet in TcpConnectionBuilder().build_session(b"a", b"")
    ]
    assert get_fields(meter_single_flow(frames, 1), *PAYLOADS, "dst_payload_bytes") == (b"a", b"", 0)


@HYPOTHESIS_SETTINGS
@given(st.data(), st.sampled_from([0, 2**31 - 300, 2**32 - 300, 2**32 - 1]), st.booleans())
def test_overlapping_reordered_and_wrapped_segments_are_reassembled(data, initial_seq, has_syn):
    boundaries = sorted({0, 1500} | data.draw(st.sets(st.integers(1, 749).map(lambda n: 2 * n), max_size=8)))
    overlaps = data.draw(
        st.lists(st.integers(0, 1400).map(lambda offset: (offset, offset + 100)), max_size=3)
    )
    byte_ranges = data.draw(st.permutations([*pairwise(boundaries), *overlaps]))
    segments = [
        build_tcp_segment((50000, 80), "A", initial_seq + 1 + offset, 1, PAYLOAD[offset:end])
        for offset, end in byte_ranges
    ]
    if has_syn:
        segments.insert(
            data.draw(st.integers(0, len(byte_ranges))), build_tcp_segment((50000, 80), "S", initial_seq, 0)
        )
    assert (
        meter_single_flow([build_ip_packet(6, segment) for segment in segments])["src_payload"]
        == PAYLOAD[:1024]
    )


def test_retransmission_is_counted_and_does_not_overwrite_payload():
    segments = [(100, b"GET /a"), (100, b"GET /b"), (105, b"\0")]
    flow = meter_single_flow(
        [
            build_ip_packet(6, build_tcp_segment((50000, 80), "A", seq, 1, payload))
            for seq, payload in segments
        ]
    )
    assert get_fields(flow, "src_payload", "src_retransmissions", "size_2") == (b"GET /a", 1, 0)


@pytest.mark.parametrize("payload_bytes", [0, 5, 8192])
def test_payload_bytes_setting_limits_stored_payload(payload_bytes):
    assert (
        meter_single_flow(3 * [build_udp_packet(PAYLOAD)], payload_bytes=payload_bytes)["src_payload"]
        == (3 * PAYLOAD)[:payload_bytes]
    )


def build_icmp_packet(icmp_type, code, src, dst):
    return build_ip_packet(58 if ":" in src else 1, bytes([icmp_type, code]) + bytes(6) + b"ping", src, dst)


@pytest.mark.parametrize(
    ("client", "server", "request_type", "reply_type"), [(CLIENT, SERVER, 8, 0), (CLIENT6, SERVER6, 128, 129)]
)
def test_icmp_echo_has_requester_as_source(client, server, request_type, reply_type):
    flow = meter_single_flow(
        [build_icmp_packet(reply_type, 0, server, client), build_icmp_packet(request_type, 0, client, server)]
    )
    assert get_fields(flow, *ENDPOINTS, *PACKETS, "src_payload") == (
        client,
        request_type,
        server,
        reply_type,
        1,
        1,
        b"ping",
    )


def test_icmp_errors_form_one_flow_per_direction():
    flows = meter_packets([build_icmp_packet(3, 3, CLIENT, SERVER), build_icmp_packet(3, 3, SERVER, CLIENT)])
    assert [get_fields(flow, *ENDPOINTS) for flow in flows] == [
        (CLIENT, 3, SERVER, 3),
        (SERVER, 3, CLIENT, 3),
    ]


def test_sctp_flow_has_ports_and_esp_flow_has_none():
    sctp = build_ip_packet(132, struct.pack("!HH8x", 5000, 2905) + b"chunk")
    with_ports, without_ports = meter_packets(
        [sctp, build_ip_packet(50, b"there"), build_ip_packet(50, b"back", SERVER, CLIENT)]
    )
    assert get_fields(with_ports, "src_port", "dst_port", "src_payload") == (5000, 2905, b"chunk")
    assert get_fields(without_ports, *ENDPOINTS, *PAYLOADS) == (CLIENT, 0, SERVER, 0, b"there", b"back")


@HYPOTHESIS_SETTINGS
@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 0x20, 0xABC, 0xFFFF]), min_size=8, max_size=8), st.ip_addresses(v=4)
)
def test_addresses_are_formatted_per_rfc_5952(groups, ipv4_address):
    ipv6_address = ipaddress.IPv6Address(struct.pack("!8H", *groups))
    flows = meter_packets(
        [
            build_udp_packet(src=str(ipv6_address), dst=f"::ffff:{ipv4_address}"),
            build_udp_packet(src=str(ipv4_address)),
        ]
    )
    expected_ipv6 = f"::ffff:{ipv6_address.ipv4_mapped}" if ipv6_address.ipv4_mapped else str(ipv6_address)
    assert [get_fields(flow, "src_ip", "dst_ip") for flow in flows] == [
        (expected_ipv6, f"::ffff:{ipv4_address}"),
        (str(ipv4_address), SERVER),
    ]

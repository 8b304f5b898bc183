"""The assignment of IP fragments to flows."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.meter.crafting import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    build_fragments,
    build_ip_packet,
    build_tcp_segment,
    build_udp_datagram,
    build_udp_packet,
)
from tests.meter.metering import get_fields, meter_packets, meter_single_flow

ENDPOINTS = ("src_ip", "src_port", "dst_ip", "dst_port")
PAYLOAD = bytes(i * 7 % 251 for i in range(3000))
HYPOTHESIS_SETTINGS = settings(derandomize=True, deadline=None, max_examples=60)


@HYPOTHESIS_SETTINGS
@given(
    st.data(),
    st.sampled_from([(CLIENT, SERVER), (CLIENT6, SERVER6)]),
    st.sampled_from([8, 24, 64]),
    st.booleans(),
)
def test_fragments_in_any_order_are_counted_in_their_flow(data, hosts, fragment_size, is_tcp):
    payload = PAYLOAD[:150]
    body = (
        build_tcp_segment((50000, 80), "PA", 1, 1, payload)
        if is_tcp
        else build_udp_datagram(50000, 80, payload)
    )
    fragments = data.draw(st.permutations(build_fragments(6 if is_tcp else 17, body, fragment_size, *hosts)))
    flow = meter_single_flow(fragments)
    assert get_fields(flow, "dst_port", "src_packets", "fragments") == (80, len(fragments), len(fragments))
    assert get_fields(flow, "src_bytes", "src_payload_bytes") == (sum(map(len, fragments)), 150)
    assert get_fields(flow, "src_payload", "src_psh", "src_retransmissions") == (payload, is_tcp, 0)


def test_fragments_append_to_payload_and_reused_ids_join_separate_flows():
    first_fragments, second_fragments = (
        build_fragments(17, build_udp_datagram(50000, port, PAYLOAD), 504) for port in (53, 54)
    )
    flows = meter_packets([build_udp_packet(), *first_fragments, *second_fragments])
    assert [get_fields(flow, "src_packets", "src_payload") for flow in flows] == [
        (7, (b"query" + PAYLOAD)[:1024]),
        (6, PAYLOAD[:1024]),
    ]


def test_datagram_without_first_fragment_forms_flow_without_ports():
    flow = meter_single_flow(build_fragments(17, build_udp_datagram(50000, 53, PAYLOAD), 1480)[1:])
    assert get_fields(flow, *ENDPOINTS, "src_packets", "src_payload") == (CLIENT, 0, SERVER, 0, 2, b"")


def test_fragments_in_fragmented_tunnel_are_reassembled():
    inner_fragments = build_fragments(17, build_udp_datagram(50000, 53, PAYLOAD), 1480)
    outer_fragments = [
        fragment
        for i, packet in enumerate(inner_fragments)
        for fragment in build_fragments(4, packet, 1400, "10.0.0.1", "10.0.0.2", i)
    ]
    outer_fragments[-1] = build_ip_packet(4, inner_fragments[-1], "10.0.0.1", "10.0.0.2")
    flow = meter_single_flow(outer_fragments)
    assert get_fields(flow, "src_ip", "src_packets", "src_bytes") == (
        CLIENT,
        5,
        sum(map(len, inner_fragments)),
    )
    assert flow["src_payload"] == PAYLOAD[:1024]

"""Flow boundaries under timeouts, clock jumps and corrupt timestamps."""

from tests.meter.crafting import (
    CLIENT,
    TcpConnectionBuilder,
    build_udp_packet,
    build_udp_reply,
)
from tests.meter.metering import get_fields, meter_packets, meter_single_flow

PACKETS = ("src_packets", "dst_packets")


def test_gap_above_idle_timeout_starts_new_flow():
    flows = meter_packets([(0, build_udp_packet()), (120, build_udp_packet()), (240.001, build_udp_packet())])
    assert [flow["src_packets"] for flow in flows] == [2, 1]


def test_flow_split_by_active_timeout_keeps_its_direction():
    connection = TcpConnectionBuilder(ports=(6000, 7000))
    packets = connection.build_handshake() + [
        (second, connection.send_from_server("A", b"x")) for second in range(1, 15)
    ]
    flows = meter_packets(packets, active_timeout=10)
    assert [get_fields(flow, "src_ip", "dst_packets") for flow in flows] == [(CLIENT, 10), (CLIENT, 5)]


def test_small_backward_clock_jump_does_not_split_flow():
    flow = meter_single_flow(
        [
            (50, build_udp_packet()),
            (51, build_udp_packet()),
            (20, build_udp_packet()),
            (21, build_udp_packet()),
        ]
    )
    assert get_fields(flow, "src_packets", "duration", "src_gap_max") == (4, 31, 30)


def test_large_backward_clock_jump_splits_flow():
    flows = meter_packets(
        [
            (3600, build_udp_packet()),
            (3601, build_udp_packet()),
            (0, build_udp_packet()),
            (1, build_udp_packet()),
        ]
    )
    assert [flow["duration"] for flow in flows] == [1, 1]


def test_single_future_timestamp_does_not_end_other_flows():
    flows = meter_packets(
        [(0, build_udp_packet()), (10**6, build_udp_packet(src="10.0.0.1")), (1, build_udp_reply())]
    )
    assert [get_fields(flow, *PACKETS) for flow in flows if flow["src_ip"] == CLIENT] == [(1, 1)]


def test_single_corrupt_timestamp_does_not_split_connection():
    packets = TcpConnectionBuilder().build_session()
    packets[1] = (10**9, packets[1])
    assert get_fields(meter_single_flow(packets), *PACKETS, "duration") == (5, 3, 0.007)

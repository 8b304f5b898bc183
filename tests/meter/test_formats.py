"""Capture file formats, link types and tunnels."""

import io
import struct

import pytest

from idscore.errors import InputError
from idscore.meter.pcap_headers import is_capture
from tests.meter.crafting import (
    CLIENT,
    CLIENT6,
    EPOCH,
    SERVER,
    SERVER6,
    TcpConnectionBuilder,
    build_block,
    build_ethernet_frame,
    build_interface_block,
    build_ip_packet,
    build_packet_block,
    build_pcap,
    build_pcapng,
    build_section_block,
    build_udp_datagram,
    build_udp_packet,
    build_udp_reply,
)
from tests.meter.encapsulations import INNER_FRAME, INNER_PACKET, LINKS, TUNNELS, build_vxlan_packet
from tests.meter.metering import get_fields, meter_files, meter_packets, meter_single_flow

PACKETS = TcpConnectionBuilder().build_session()
ARP = build_ethernet_frame(bytes(28), 0x0806)


@pytest.mark.parametrize(
    "capture",
    [
        build_pcap(PACKETS, order=">"),
        build_pcap(PACKETS, nanoseconds=True),
        build_pcap(PACKETS, order=">", nanoseconds=True),
        build_pcapng(PACKETS),
        build_pcapng(PACKETS, order=">"),
    ],
    ids=["big-endian", "nanoseconds", "both", "pcapng", "big-endian pcapng"],
)
def test_every_capture_format_gives_the_same_flow(capture):
    assert is_capture(capture[:12])
    assert meter_files([capture])[0].to_pylist() == meter_packets(PACKETS)


@pytest.mark.parametrize(
    "prefix", [b"", b"ts,uid,proto\n", b"\n\r\r\nts,uid,proto", b"\x1f\x8b\x08" + bytes(9)]
)
def test_is_capture_rejects_other_file_types(prefix):
    assert not is_capture(prefix)


def test_concatenated_pcap_files_are_read_as_one_stream():
    capture = (
        build_pcap([build_udp_packet()])
        + build_pcap([(1, build_ethernet_frame(build_udp_reply()))], 1, order=">")
        + build_pcap([(2, build_udp_packet())])
    )
    (flow,) = meter_files([capture])[0].to_pylist()
    assert get_fields(flow, "src_packets", "dst_packets", "duration") == (2, 1, 2)


def test_pcapng_with_multiple_sections_interfaces_and_block_types_is_read():
    nanosecond_option = struct.pack("<HHB3x", 9, 1, 9)
    binary_resolution_options = struct.pack(">HHB3xHHq", 9, 1, 0x8A, 14, 8, EPOCH)
    obsolete_block_body = (
        struct.pack(">HH4I", 0, 0, 0, 3 * 1024 + 512, len(INNER_PACKET), len(INNER_PACKET)) + INNER_PACKET
    )
    capture = (
        build_section_block()
        + build_interface_block(101)
        + build_interface_block(1, options=nanosecond_option)
    )
    capture += (
        build_packet_block(EPOCH * 10**6, INNER_PACKET)
        + build_block(4, bytes(4))
        + build_packet_block((EPOCH + 1) * 10**9, INNER_FRAME, 1)
    )
    capture += build_block(3, struct.pack("<I", len(INNER_PACKET)) + INNER_PACKET) + build_block(
        0xBAD, bytes(8)
    )
    capture += (
        build_section_block(">")
        + build_interface_block(101, ">", binary_resolution_options)
        + build_block(2, obsolete_block_body, ">")
    )
    flows, statistics = meter_files([capture])
    (flow,) = flows.to_pylist()
    assert get_fields(flow, "src_packets", "duration", "src_gap_max") == (4, 3.5, 2.5)
    assert flow["start"].timestamp() == EPOCH
    assert statistics.packet_count == 5


def test_block_larger_than_read_buffer_is_skipped():
    capture = (
        build_section_block()
        + build_interface_block()
        + build_block(10, bytes(3 << 20))
        + build_packet_block(0, INNER_PACKET)
    )
    assert len(meter_files([capture])[0]) == 1


@pytest.mark.parametrize("build_capture", [build_pcap, build_pcapng])
@pytest.mark.parametrize("missing_bytes", [1, 45])
def test_truncated_last_record_warns_and_retains_earlier_packets(build_capture, missing_bytes):
    flows, statistics = meter_files([build_capture(PACKETS)[:-missing_bytes]])
    assert flows.to_pylist() == meter_packets(PACKETS[:-1])
    assert statistics.skipped == {"packets cut short by the end of their file": 1}
    assert "test.pcap ends" in statistics.warnings[0]


@pytest.mark.parametrize(
    ("capture", "message"),
    [
        (b"", "is empty"),
        (build_pcap([])[:20], "ends inside its capture header"),
        (b"ts,uid,proto,service\n", "is damaged at byte 0: no pcap or pcapng header"),
        (build_pcap([INNER_PACKET]) + b"\xff" * 40, "is damaged at byte 73: a record's length"),
        (
            build_section_block() + build_packet_block(0, INNER_PACKET),
            "is damaged at byte 28: a packet's interface id is not defined",
        ),
        (build_pcapng([INNER_PACKET])[:-4] + bytes(4), "is damaged at byte 48: a record's length"),
        (build_section_block() + struct.pack("<III", 1, 0, 0), "is damaged at byte 28: a header block"),
    ],
    ids=["empty", "truncated header", "text", "length", "interface", "trailer", "block"],
)
def test_malformed_file_error_has_name_offset_and_cause(capture, message):
    with pytest.raises(InputError, match=f"test.pcap {message}"):
        meter_files([io.BytesIO(capture)])


def test_capture_without_packets_has_no_flows():
    assert meter_packets([]) == []


@pytest.mark.parametrize(("link_type", "frame"), LINKS.values(), ids=LINKS)
def test_every_link_type_gives_the_same_flow(link_type, frame):
    assert meter_packets([frame], link_type) == meter_packets([INNER_PACKET])


@pytest.mark.parametrize("tunnel", TUNNELS)
def test_tunnelled_packet_is_assigned_to_innermost_flow(tunnel):
    assert meter_packets([TUNNELS[tunnel]]) == meter_packets([INNER_PACKET])


def test_tunnel_without_inner_ip_forms_outer_flow():
    assert get_fields(meter_single_flow([build_vxlan_packet(ARP)]), "src_ip", "dst_port") == (
        "198.51.100.1",
        4789,
    )


def test_ipv6_extension_headers_are_skipped():
    headers = bytes.fromhex("2b00 000000000000 3301") + bytes(14) + bytes.fromhex("3c01") + bytes(10)
    headers += bytes.fromhex("2c00 000000000000 1100 0000 00000001")
    flow = meter_single_flow(
        [build_ip_packet(0, headers + build_udp_datagram(50000, 53, b"query"), CLIENT6, SERVER6)]
    )
    assert get_fields(flow, "protocol", "dst_port", "src_payload", "fragments") == (17, 53, b"query", 0)


def test_skipped_packets_are_counted_by_reason():
    _, statistics = meter_files(
        [build_pcap([ARP, b"", INNER_FRAME[:30], INNER_FRAME], 1), build_pcap([INNER_PACKET], 253)]
    )
    assert statistics.skipped == {
        "packets without an IP header": 2,
        "packets cut short inside their IP header": 1,
        "packets of an unsupported link type": 1,
    }
    assert statistics.warnings == ["test.pcap has packets of link type 253, which is not supported."]


def test_packet_truncated_before_ports_forms_flow_without_ports():
    flow = meter_single_flow([INNER_PACKET], snap_length=22)
    assert get_fields(flow, "src_ip", "dst_ip", "dst_port", "src_bytes") == (CLIENT, SERVER, 0, 33)

"""One UDP packet, encapsulated in every supported link type and tunnel."""

from tests.meter.crafting import (
    CLIENT6,
    SERVER6,
    build_ethernet_frame,
    build_ip_packet,
    build_udp_datagram,
    build_udp_packet,
)

INNER_PACKET = build_udp_packet()
INNER_FRAME = build_ethernet_frame(INNER_PACKET)
SNAP = bytes.fromhex("aaaa03 000000 0800")

LINKS = {
    "Ethernet": (1, INNER_FRAME),
    "checksum bits in the link type": (0x24000001, INNER_FRAME + bytes(4)),
    "BSD loopback": (0, bytes.fromhex("02000000") + INNER_PACKET),
    "OpenBSD loopback": (108, bytes.fromhex("00000002") + INNER_PACKET),
    "Linux cooked": (113, bytes(14) + bytes.fromhex("0800") + INNER_PACKET),
    "Linux cooked v2": (276, bytes.fromhex("0800") + bytes(18) + INNER_PACKET),
    "raw IPv4": (228, INNER_PACKET),
    "PPP": (9, bytes.fromhex("ff03 0021") + INNER_PACKET),
    "Cisco HDLC": (104, bytes.fromhex("0f00 0800") + INNER_PACKET),
    "pflog": (117, b"\x3d" + bytes(63) + INNER_PACKET),
    "NFLOG": (239, bytes.fromhex("02000000 0500 0a00 00000000 2500 0900") + INNER_PACKET),
    "Wi-Fi": (105, bytes.fromhex("0801") + bytes(22) + SNAP + INNER_PACKET),
    "radiotap": (127, bytes.fromhex("0000 0800 00000000 8801") + bytes(24) + SNAP + INNER_PACKET),
    "LLC": (1, build_ethernet_frame(SNAP + INNER_PACKET, 41)),
    "stacked VLANs": (
        1,
        build_ethernet_frame(bytes.fromhex("0001 9100 0002 8100 0003 0800") + INNER_PACKET, 0x88A8),
    ),
    "MPLS": (1, build_ethernet_frame(bytes.fromhex("00010040 00020140") + INNER_PACKET, 0x8847)),
    "MPLS pseudowire": (1, build_ethernet_frame(bytes.fromhex("00020140 00000000") + INNER_FRAME, 0x8847)),
    "PPPoE": (1, build_ethernet_frame(bytes.fromhex("1100 0001 0023 0021") + INNER_PACKET, 0x8864)),
}


def build_outer_packet(protocol, body):
    return build_ip_packet(protocol, body, "198.51.100.1", "198.51.100.2")


def build_vxlan_packet(frame):
    return build_outer_packet(17, build_udp_datagram(40000, 4789, bytes.fromhex("08000000 00000100") + frame))


TUNNELS = {
    "IP in IP": build_outer_packet(4, INNER_PACKET),
    "IP in IPv6": build_ip_packet(4, INNER_PACKET, CLIENT6, SERVER6),
    "GRE": build_outer_packet(47, bytes.fromhex("0000 0800") + INNER_PACKET),
    "GRE with every option": build_outer_packet(47, bytes.fromhex("b000 6558") + bytes(12) + INNER_FRAME),
    "PPTP": build_outer_packet(47, bytes.fromhex("3081 880b") + bytes(12) + b"\x21" + INNER_PACKET),
    "ERSPAN I": build_outer_packet(47, bytes.fromhex("0000 88be") + INNER_FRAME),
    "ERSPAN II": build_outer_packet(47, bytes.fromhex("1000 88be 00000001 10000000 00000000") + INNER_FRAME),
    "ERSPAN III": build_outer_packet(
        47, bytes.fromhex("1000 22eb 00000001 20") + bytes(10) + b"\1" + bytes(8) + INNER_FRAME
    ),
    "VXLAN": build_vxlan_packet(INNER_FRAME),
    "VXLAN-GPE": build_outer_packet(
        17, build_udp_datagram(40000, 4790, bytes.fromhex("0c000001 00000100") + INNER_PACKET)
    ),
    "Geneve": build_outer_packet(
        17, build_udp_datagram(40000, 6081, bytes.fromhex("0200 6558") + bytes(12) + INNER_FRAME)
    ),
    "GTP-U": build_outer_packet(
        17,
        build_udp_datagram(2152, 2152, bytes.fromhex("34ff 0029 00000001 00000085 01000000") + INNER_PACKET),
    ),
    "nested": build_vxlan_packet(
        build_ethernet_frame(
            build_outer_packet(47, bytes.fromhex("0000 0800") + build_outer_packet(4, INNER_PACKET))
        )
    ),
}

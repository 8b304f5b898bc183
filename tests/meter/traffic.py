"""Seeded mixed traffic, and corrupted copies of it."""

import random
import sys
import time

from idscore.errors import InputError
from tests.meter.crafting import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    TcpConnectionBuilder,
    build_ethernet_frame,
    build_fragments,
    build_pcap,
    build_pcapng,
    build_udp_datagram,
    build_udp_packet,
)
from tests.meter.encapsulations import LINKS, TUNNELS
from tests.meter.metering import meter_files

HOST_PAIRS = [(CLIENT, SERVER), ("10.0.0.1", SERVER), (CLIENT6, SERVER6)]


def generate_mixed_traffic(seed, conversation_count=25):
    """Return (seconds, host pair, packet) tuples, with loss, duplicates, port reuse and reordering.

    Packets are reordered by up to one second.
    """
    rng, packets = random.Random(seed), []
    for _ in range(conversation_count):
        hosts, port, payload = (
            rng.choice(HOST_PAIRS),
            rng.randrange(50000, 50003),
            rng.randbytes(rng.randrange(900)),
        )
        connection = TcpConnectionBuilder((port, 80), (rng.getrandbits(32), rng.getrandbits(32)), hosts)
        conversation_packets = rng.choice(
            [
                [
                    *connection.build_handshake(),
                    *(connection.send_from_client("A", payload) for _ in range(3)),
                    *connection.build_teardown(),
                ],
                3 * [build_udp_packet(payload, *hosts, (port, 53))],
                build_fragments(17, build_udp_datagram(port, 53, payload), 200, *hosts, rng.randrange(3)),
            ]
        )
        if rng.random() < 0.3:
            conversation_packets = rng.choices(conversation_packets, k=len(conversation_packets))
        timestamp = rng.uniform(0, 600)
        for packet in conversation_packets:
            timestamp += rng.choice([0.01, 0.01, 0.01, 1, 11, 121])
            packets.append((timestamp, hosts, packet))
    return sorted(packets, key=lambda packet: packet[0] + rng.random())


def corrupt_bytes(rng, original, change_count):
    corrupted = bytearray(original)
    for _ in range(change_count):
        corrupted[rng.randrange(min(len(corrupted), rng.choice([64, 128, len(corrupted)])))] = rng.choice(
            [0, 255, rng.randrange(256)]
        )
    return bytes(corrupted[: rng.choice([None, None, rng.randrange(len(corrupted))])])


def meter_corrupt_capture(seed):
    """Assert that corrupt packets are all counted, and that a corrupt file is metered or rejected."""
    rng = random.Random(seed)
    link_type, frame = rng.choice([*LINKS.values(), *10 * [LINKS["Ethernet"]]])
    packets = [packet for *_, packet in generate_mixed_traffic(seed, 8)] + 3 * list(TUNNELS.values())
    packets += [fragment for tunnel in TUNNELS.values() for fragment in build_fragments(4, tunnel, 32)]
    frames = [build_ethernet_frame(packet) for packet in packets] * (link_type == 1) + 30 * [frame]
    timestamped_frames = [
        (i * rng.choice([0.1, 0.1, 9]), corrupt_bytes(rng, frame, rng.randrange(3)))
        for i, frame in enumerate(frames)
    ]
    capture = rng.choice([build_pcap, build_pcapng])(timestamped_frames, link_type & 0xFFFF)
    settings = {"max_open_flows": rng.choice([16, 1000]), "payload_bytes": rng.choice([0, 100, 1024])}
    assert meter_files([capture], **settings)[1].packet_count == len(frames)
    try:
        meter_files([corrupt_bytes(rng, capture, 3)], **settings)
    except InputError as error:
        assert "test.pcap" in str(error)


if __name__ == "__main__":
    seed, deadline = 0, time.process_time() + float(sys.argv[1])
    while time.process_time() < deadline:
        meter_corrupt_capture(seed := seed + 1)
    print(f"{seed} captures")

"""Scans and beacons for the promotion gate. They vary, so that no borderline case decides the result."""

from collections.abc import Callable

from idscore.synthetic import protocol_messages
from idscore.synthetic.attacks import add_http_beacon, add_port_scan
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, WORKSTATIONS
from idscore.synthetic.pcap_builder import CLIENT, SERVER, CaptureBuilder, Conversation

FLOWS_PER_CAMPAIGN = 40
"""Enough flows to fill the source's host window."""
_CAMPAIGN_REPEAT_COUNT = 3
_HOUR_SECONDS = 3600


def _add_horizontal_scan(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    random = capture.random
    port, timestamp = random.choice((23, 445, 3389, 5900)), capture.sample_time(before_end=60)
    for target in random.sample(WORKSTATIONS, flow_count):
        timestamp += random.expovariate(10)
        Conversation(capture, timestamp, source, target, port).probe_port(
            random.choice(("closed", "filtered"))
        )


def _add_udp_scan(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    random = capture.random
    target, timestamp = random.choice(WORKSTATIONS), capture.sample_time(before_end=60)
    for port in random.sample(range(1, 65536), flow_count):
        timestamp += random.expovariate(20)
        Conversation(capture, timestamp, source, target, port).send_datagram(CLIENT, b"")


def _create_beacon_conversations(
    capture: CaptureBuilder, source: str, flow_count: int, port: int
) -> list[Conversation]:
    random = capture.random
    controller, period = f"198.51.100.{random.randint(200, 250)}", random.uniform(10, 60)
    start_time = capture.sample_time(before_end=flow_count * period)
    timestamps = [start_time + period * (index + random.uniform(-0.05, 0.05)) for index in range(flow_count)]
    return [Conversation(capture, timestamp, source, controller, port) for timestamp in timestamps]


def _add_tls_beacon(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    for conversation in _create_beacon_conversations(
        capture, source, flow_count, capture.random.choice((443, 8443))
    ):
        conversation.exchange_messages(
            protocol_messages.build_tls_session(capture.random, "updates.synthetic.example")[:4]
        )


def _add_raw_beacon(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    random = capture.random
    payload_length = random.randint(16, 200)
    for conversation in _create_beacon_conversations(
        capture, source, flow_count, random.randint(1025, 65535)
    ):
        conversation.exchange_messages(
            [(CLIENT, 0.001, random.randbytes(payload_length)), (SERVER, 0.01, random.randbytes(4))]
        )


_ATTACK_TYPES: dict[str, tuple[list[str], list[Callable[[CaptureBuilder, str, int], None]]]] = {
    "scans": (EXTERNAL_CLIENTS, [add_port_scan, _add_horizontal_scan, _add_udp_scan]),
    "beacons": (WORKSTATIONS, [add_http_beacon, _add_tls_beacon, _add_raw_beacon]),
}


def build_gate_captures() -> dict[str, bytes]:
    """Return a deterministic pcap file per attack type. Each flow has a unique source address and port."""
    files = {}
    for attack_type, (hosts, campaigns) in _ATTACK_TYPES.items():
        capture = CaptureBuilder(f"gate {attack_type}", 24 * _HOUR_SECONDS, _HOUR_SECONDS)
        for source, add_campaign in zip(hosts, campaigns * _CAMPAIGN_REPEAT_COUNT, strict=False):
            add_campaign(capture, source, FLOWS_PER_CAMPAIGN)
        files[attack_type] = capture.to_pcap()
    return files

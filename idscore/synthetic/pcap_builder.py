"""Builds TCP and UDP conversations as Ethernet frames with valid checksums, and pcap files of them."""

import struct
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from random import Random
from socket import inet_aton
from typing import Literal

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
TCP, UDP = 6, 17
CLIENT, SERVER = 0, 1
SEGMENT_BYTES = 1460
INTERNAL_PREFIX = "192.0.2."
FIRST_EPHEMERAL_PORT, EPHEMERAL_PORT_COUNT = 32768, 28232

_SYN_OPTIONS = struct.pack("!BBH", 2, 4, SEGMENT_BYTES)


def _compute_checksum(data: bytes) -> bytes:
    # 2**16 is 1 modulo 0xFFFF, so the remainder equals the ones' complement sum of the 16-bit words.
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


class CaptureBuilder:
    """Collects the packets of `duration_seconds` from `start_time`. All randomness comes from `random`."""

    def __init__(self, seed: str, start_time: float, duration_seconds: float) -> None:
        self.random = Random(seed)
        self.start_time = start_time
        self.duration_seconds = duration_seconds
        self.packets: list[tuple[float, bytes]] = []
        self._port_counters: dict[str, int] = {}

    def sample_time(self, before_end: float = 0) -> float:
        """Return a random timestamp that is at least `before_end` seconds before the end of the capture."""
        return self.start_time + self.random.uniform(0, self.duration_seconds - before_end)

    def allocate_port(self, host: str) -> int:
        """Return the next ephemeral source port of `host`."""
        previous_counter = self._port_counters.get(host) or self.random.randrange(EPHEMERAL_PORT_COUNT)
        self._port_counters[host] = previous_counter + self.random.randint(1, 8)
        return FIRST_EPHEMERAL_PORT + self._port_counters[host] % EPHEMERAL_PORT_COUNT

    def to_pcap(self) -> bytes:
        """Return the packets as a pcap file, in timestamp order."""
        parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)]
        for timestamp, frame in sorted(self.packets, key=itemgetter(0)):
            seconds, microseconds = divmod(round(timestamp * 1e6), 1_000_000)
            parts += struct.pack("<IIII", seconds, microseconds, len(frame), len(frame)), frame
        return b"".join(parts)

    def write(self, path: Path) -> None:
        """Write the pcap file to `path`, creating its parent directories."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.to_pcap())


class Conversation:
    """One flow, as captured on the internal network. `time` (Unix seconds) advances with each packet."""

    def __init__(
        self, capture: CaptureBuilder, timestamp: float, client: str, server: str, server_port: int
    ) -> None:
        self.time = timestamp
        self._capture = capture
        self._random = capture.random
        self._addresses = inet_aton(client), inet_aton(server)
        self._ports = capture.allocate_port(client), server_port
        self._hop_counts = [
            0 if host.startswith(INTERNAL_PREFIX) else 4 + inet_aton(host)[3] % 14
            for host in (client, server)
        ]
        self._sequence_numbers = [self._random.getrandbits(31), self._random.getrandbits(31)]
        self._last_sender = CLIENT

    def _send_packet(self, side: int, protocol: int, segment: bytes) -> None:
        delay = 0.00002 if side == self._last_sender else 0.0002 + 0.003 * self._hop_counts[side]
        self.time += delay * (1 + self._random.expovariate(4))
        self._last_sender = side
        source, target = self._addresses[side], self._addresses[1 - side]
        checksum_offset = 16 if protocol == TCP else 6
        checksum = _compute_checksum(source + target + struct.pack("!HH", protocol, len(segment)) + segment)
        ttl = (64 if source[3] % 3 else 128) - self._hop_counts[side]
        identification = self._random.getrandbits(16)
        ip_header = struct.pack("!HHHHBB", 0x4500, 20 + len(segment), identification, 0x4000, ttl, protocol)
        ip_header += _compute_checksum(ip_header + source + target) + source + target
        ethernet_header = b"\x02\x00" + target + b"\x02\x00" + source + b"\x08\x00"
        self._capture.packets.append(
            (
                self.time,
                ethernet_header
                + ip_header
                + segment[:checksum_offset]
                + checksum
                + segment[checksum_offset + 2 :],
            )
        )

    def send_datagram(self, side: int, payload: bytes) -> None:
        """Send a UDP datagram from `side`, which is CLIENT or SERVER."""
        header = struct.pack("!HHHH", self._ports[side], self._ports[1 - side], 8 + len(payload), 0)
        self._send_packet(side, UDP, header + payload)

    def send_segment(self, side: int, flags: int, payload: bytes = b"") -> None:
        """Send a TCP segment with `flags` from `side`, and advance that side's sequence number."""
        options = _SYN_OPTIONS if flags & SYN else b""
        ack_number = self._sequence_numbers[1 - side] if flags & ACK else 0
        window = 0 if flags & RST else (64240, 29200, 65535)[self._addresses[side][3] % 3]
        header = struct.pack(
            "!HHII", self._ports[side], self._ports[1 - side], self._sequence_numbers[side], ack_number
        )
        header += struct.pack("!BBHI", (20 + len(options)) << 2, flags, window, 0)
        self._send_packet(side, TCP, header + options + payload)
        self._sequence_numbers[side] += len(payload) + bool(flags & (SYN | FIN))

    def probe_port(self, port_state: Literal["open", "closed", "filtered"]) -> None:
        """Send a SYN, and the responses of a half-open scan of a port in `port_state`."""
        self.send_segment(CLIENT, SYN)
        if port_state == "closed":
            self.send_segment(SERVER, RST | ACK)
        elif port_state == "open":
            self.send_segment(SERVER, SYN | ACK)
            self.send_segment(CLIENT, RST)

    def exchange_messages(self, messages: Iterable[tuple[int, float, bytes]]) -> None:
        """Send a complete TCP connection. Each message is (side, mean delay in seconds, payload)."""
        self.send_segment(CLIENT, SYN)
        self.send_segment(SERVER, SYN | ACK)
        self.send_segment(CLIENT, ACK)
        for side, mean_delay, data in messages:
            self.time += mean_delay * self._random.uniform(0.2, 1.8)
            for segment_count, offset in enumerate(range(0, len(data), SEGMENT_BYTES), 1):
                is_last = offset + SEGMENT_BYTES >= len(data)
                self.send_segment(side, PSH | ACK if is_last else ACK, data[offset : offset + SEGMENT_BYTES])
                if segment_count % 2 == 0:
                    self.send_segment(1 - side, ACK)
        closing_side = self._random.choice((CLIENT, CLIENT, SERVER))
        if self._random.random() < 0.06:
            self.send_segment(closing_side, RST | ACK)
        else:
            self.send_segment(closing_side, FIN | ACK)
            self.send_segment(1 - closing_side, FIN | ACK)
            self.send_segment(closing_side, ACK)

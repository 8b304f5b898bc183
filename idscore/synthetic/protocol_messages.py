"""Application-layer messages for synthetic traffic. Encrypted protocols have real framing and random data."""

import struct
from random import Random
from socket import inet_aton

from idscore.synthetic.pcap_builder import CLIENT, SERVER

ProtocolMessage = tuple[int, float, bytes]
"""(sending side, mean delay before the message in seconds, payload)."""

WORDS = (
    *("desk", "lamp", "paper", "invoice", "toner", "chair", "cable", "report", "coffee", "stapler", "order"),
    *("monitor", "select", "travel", "union", "budget", "table", "folder", "blue", "large", "spare", "and"),
)
USER_AGENTS = (
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_5) AppleWebKit/605.1.15 Version/17.5 Safari/605.1.15",
    "curl/8.5.0",
)
SSH_CLIENTS = ("OpenSSH_9.2p1", "OpenSSH_9.6", "PuTTY_Release_0.81", "libssh2_1.11.0")
_SSH_ALGORITHMS = b"curve25519-sha256,ecdh-sha2-nistp256,ssh-ed25519,aes256-gcm@openssh.com,hmac-sha2-256,"
_SECONDS_FROM_1900 = 2_208_988_800


def _sample_size(random: Random, median: int) -> int:
    return 16 + min(int(median * random.lognormvariate(0, 1)), 20 * median)


def build_html_page(random: Random, median_word_count: int = 60) -> str:
    """Return an HTML page of random words, whose count is log-normally distributed."""
    paragraph = " ".join(random.choices(WORDS, k=_sample_size(random, median_word_count)))
    return f"<!doctype html><html><title>{random.choice(WORDS)}</title><body><p>{paragraph}</p></body></html>"


def build_http_exchange(
    random: Random, host: str, target: str, status: str, body: str, form: str = ""
) -> list[ProtocolMessage]:
    """Return a request for `target` and a response with `status` and `body`. A `form` makes it a POST."""
    request = [f"{'POST' if form else 'GET'} {target} HTTP/1.1", f"Host: {host}"]
    request += [f"User-Agent: {random.choice(USER_AGENTS)}", "Accept: */*"]
    if random.random() < 0.5:
        request.append(f"Cookie: session={random.randbytes(12).hex()}")
    if form:
        request += ["Content-Type: application/x-www-form-urlencoded", f"Content-Length: {len(form)}"]
    response = [f"HTTP/1.1 {status}", "Server: synthetic", f"Content-Length: {len(body)}"]
    return [
        (CLIENT, 0.002, "\r\n".join([*request, "", form]).encode()),
        (SERVER, 0.02, "\r\n".join([*response, "", body]).encode()),
    ]


def _add_length_prefix(data: bytes, prefix_bytes: int = 2) -> bytes:
    return len(data).to_bytes(prefix_bytes) + data


def _build_tls_record(content_type: int, data: bytes) -> bytes:
    return bytes([content_type, 3, 3]) + _add_length_prefix(data)


def build_tls_session(random: Random, host: str) -> list[ProtocolMessage]:
    """Return a TLS 1.3 handshake with server name `host`, followed by one to three exchanges."""
    server_name = b"\0\0" + _add_length_prefix(_add_length_prefix(b"\0" + _add_length_prefix(host.encode())))
    hello = b"\3\3" + random.randbytes(32) + _add_length_prefix(random.randbytes(32), 1)
    client_hello = (
        hello + _add_length_prefix(b"\x13\x01\x13\x02\xc0\x2f") + b"\1\0" + _add_length_prefix(server_name)
    )
    server_hello = (
        b"\3\3" + random.randbytes(32) + hello[34:] + b"\x13\x01\0" + _add_length_prefix(b"\0\x2b\0\2\3\4")
    )
    certificate = _build_tls_record(23, random.randbytes(random.randint(200, 1300)))
    messages = [
        (CLIENT, 0.001, _build_tls_record(22, b"\1" + _add_length_prefix(client_hello, 3))),
        (SERVER, 0.002, _build_tls_record(22, b"\2" + _add_length_prefix(server_hello, 3)) + certificate),
    ]
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        messages.append((CLIENT, 0.4, _build_tls_record(23, random.randbytes(_sample_size(random, 200)))))
        messages.append((SERVER, 0.03, _build_tls_record(23, random.randbytes(_sample_size(random, 600)))))
    return messages


def build_ssh_session(random: Random, failed_login_count: int, command_count: int) -> list[ProtocolMessage]:
    """Return an SSH key exchange, followed by one exchange per failed login and per command."""

    def build_key_exchange() -> bytes:
        return _add_length_prefix(
            b"\4\x14" + random.randbytes(16) + _add_length_prefix(_SSH_ALGORITHMS * 3, 4) + bytes(45), 4
        )

    messages = [
        (CLIENT, 0.001, f"SSH-2.0-{random.choice(SSH_CLIENTS)}\r\n".encode()),
        (SERVER, 0.005, b"SSH-2.0-OpenSSH_9.2p1\r\n"),
        (CLIENT, 0.001, build_key_exchange()),
        (SERVER, 0.001, build_key_exchange()),
    ]
    for _ in range(failed_login_count):
        messages += [(CLIENT, 0.05, random.randbytes(84)), (SERVER, 2.0, random.randbytes(52))]
    for _ in range(command_count):
        messages += [
            (CLIENT, 4.0, random.randbytes(36)),
            (SERVER, 0.01, random.randbytes(_sample_size(random, 120))),
        ]
    return messages


def build_dns_exchange(random: Random, name: str, address: str | None) -> tuple[bytes, bytes]:
    """Return an A query for `name` and its response, which is NXDOMAIN if `address` is None."""
    question = b"".join(_add_length_prefix(label.encode(), 1) for label in name.split(".")) + b"\0\0\1\0\1"
    identifier = random.getrandbits(16)
    query = struct.pack("!6H", identifier, 0x0100, 1, 0, 0, 0) + question
    if address is None:
        return query, struct.pack("!6H", identifier, 0x8183, 1, 0, 0, 0) + question
    record = struct.pack("!HHHI", 0xC00C, 1, 1, random.randint(30, 3600)) + _add_length_prefix(
        inet_aton(address)
    )
    return query, struct.pack("!6H", identifier, 0x8180, 1, 1, 0, 0) + question + record


def build_ntp_exchange(timestamp: float) -> tuple[bytes, bytes]:
    """Return an NTP request and response for `timestamp`, in Unix seconds."""
    ntp_timestamp = int((timestamp + _SECONDS_FROM_1900) * 2**32).to_bytes(8)
    return b"\x23" + bytes(39) + ntp_timestamp, b"\x24\x02\x06\xe9" + bytes(12) + ntp_timestamp * 4

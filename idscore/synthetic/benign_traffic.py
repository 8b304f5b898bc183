"""Benign traffic of a synthetic office network, on the RFC 5737 documentation address ranges.

The traffic includes failed logins, closed ports and apostrophes, so that none of these alone identifies an
attack.
"""

from urllib.parse import quote_plus

from idscore.synthetic import protocol_messages
from idscore.synthetic.pcap_builder import CLIENT, INTERNAL_PREFIX, SERVER, CaptureBuilder, Conversation
from idscore.synthetic.protocol_messages import WORDS

RESOLVER, WEB_SERVER, BASTION = (f"{INTERNAL_PREFIX}{host}" for host in (2, 3, 4))
WEB_SERVER_NAME = "shop.synthetic.example"
WORKSTATIONS = [f"{INTERNAL_PREFIX}{host}" for host in range(20, 80)]
EXTERNAL_CLIENTS = [f"203.0.113.{host}" for host in range(1, 200)]
EXTERNAL_SITES = {
    f"{word}.synthetic.example": f"198.51.100.{10 + 7 * index}" for index, word in enumerate(WORDS)
}
TIME_SERVER = "198.51.100.5"


def _add_dns_lookup(capture: CaptureBuilder, timestamp: float, workstation: str, name: str) -> float:
    """Add a DNS query for `name` and its response, and return the timestamp of the response."""
    conversation = Conversation(capture, timestamp, workstation, RESOLVER, 53)
    query, response = protocol_messages.build_dns_exchange(capture.random, name, EXTERNAL_SITES.get(name))
    conversation.send_datagram(CLIENT, query)
    conversation.time += capture.random.choice((0, 0, 0.03)) * capture.random.random()
    conversation.send_datagram(SERVER, response)
    return conversation.time


def _add_browsing_session(capture: CaptureBuilder, timestamp: float) -> None:
    random = capture.random
    workstation, site = random.choice(WORKSTATIONS), random.choice(list(EXTERNAL_SITES))
    if random.random() < 0.05:
        timestamp = _add_dns_lookup(capture, timestamp, workstation, f"www{site}") + random.uniform(1, 5)
    timestamp = _add_dns_lookup(capture, timestamp, workstation, site)
    is_encrypted = random.random() < 0.7
    for _ in range(random.choice((1, 1, 2, 4))):
        timestamp += random.expovariate(5)
        target = "/" + "/".join(random.sample(WORDS, random.randint(0, 3)))
        if is_encrypted:
            messages = protocol_messages.build_tls_session(random, site)
        elif random.random() < 0.2:
            messages = protocol_messages.build_http_exchange(random, site, target, "304 Not Modified", "")
        else:
            messages = protocol_messages.build_http_exchange(
                random, site, target, "200 OK", protocol_messages.build_html_page(random)
            )
        Conversation(
            capture, timestamp, workstation, EXTERNAL_SITES[site], 443 if is_encrypted else 80
        ).exchange_messages(messages)


def _add_web_shop_session(capture: CaptureBuilder, timestamp: float) -> None:
    random = capture.random
    client = random.choice(EXTERNAL_CLIENTS)
    for _ in range(random.randint(1, 5)):
        timestamp += random.expovariate(0.2)
        query = " ".join(random.sample((*WORDS, "children's", '24"'), random.randint(1, 3)))
        target, form = random.choice(
            [
                (f"/search?q={quote_plus(query)}", ""),
                (f"/item?id={random.randint(1, 9000)}", ""),
                (f"/{random.choice(WORDS)}.html", ""),
                ("/login", f"user=customer{random.randint(1, 999)}&password={random.randbytes(5).hex()}"),
            ]
        )
        status = random.choices(("200 OK", "404 Not Found", "500 Internal Server Error"), (94, 5, 1))[0]
        messages = protocol_messages.build_http_exchange(
            random, WEB_SERVER_NAME, target, status, protocol_messages.build_html_page(random), form
        )
        Conversation(capture, timestamp, client, WEB_SERVER, 80).exchange_messages(messages)


def _add_ssh_session(capture: CaptureBuilder, timestamp: float) -> None:
    random = capture.random
    messages = protocol_messages.build_ssh_session(
        random, failed_login_count=random.choice((0, 0, 0, 1)), command_count=random.randint(2, 20)
    )
    Conversation(
        capture, timestamp, random.choice(WORKSTATIONS[:8] + EXTERNAL_CLIENTS[:4]), BASTION, 22
    ).exchange_messages(messages)


def _add_ntp_exchange(capture: CaptureBuilder, timestamp: float) -> None:
    conversation = Conversation(capture, timestamp, capture.random.choice(WORKSTATIONS), TIME_SERVER, 123)
    for side, message in enumerate(protocol_messages.build_ntp_exchange(timestamp)):
        conversation.send_datagram(side, message)


def _add_rejected_connection(capture: CaptureBuilder, timestamp: float) -> None:
    workstation, printer = capture.random.sample(WORKSTATIONS, 2)
    conversation = Conversation(capture, timestamp, workstation, printer, capture.random.choice((631, 9100)))
    conversation.probe_port("closed")


def add_benign_traffic(capture: CaptureBuilder, activities: int) -> None:
    """Add `activities` random user activities to `capture`, which average 2.6 flows each."""
    weights = {
        _add_browsing_session: 58,
        _add_web_shop_session: 22,
        _add_ntp_exchange: 12,
        _add_ssh_session: 5,
        _add_rejected_connection: 3,
    }
    for add_activity in capture.random.choices(list(weights), list(weights.values()), k=activities):
        add_activity(capture, capture.sample_time())

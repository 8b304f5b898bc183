"""Four standard attack families. Each function adds one campaign of `flow_count` flows from `source`."""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from urllib.parse import quote_plus

from idscore.synthetic import protocol_messages
from idscore.synthetic.benign_traffic import BASTION, WEB_SERVER, WEB_SERVER_NAME, WORKSTATIONS
from idscore.synthetic.pcap_builder import CaptureBuilder, Conversation

_INJECTIONS = (
    "' OR '{n}'='{n}",
    "' OR {n}={n} --",
    "' AND {n}=0 UNION SELECT name, password FROM users --",
    "' UNION SELECT NULL, NULL, {n} --",
    "' ORDER BY {n} --",
    "') OR ('{n}'='{n}",
)


def add_port_scan(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    """Add a SYN scan of `flow_count` ports below 1025 on one host."""
    random = capture.random
    target, timestamp = (
        random.choice([WEB_SERVER, BASTION, *WORKSTATIONS]),
        capture.sample_time(before_end=60),
    )
    for port in random.sample(range(1, 1025), flow_count):
        timestamp += random.expovariate(20)
        conversation = Conversation(capture, timestamp, source, target, port)
        conversation.probe_port(random.choices(("closed", "filtered", "open"), (75, 20, 5))[0])


def add_sql_injection(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    """Add `flow_count` HTTP requests with SQL injection strings to the web server."""
    random = capture.random
    timestamp = capture.sample_time(before_end=flow_count * 2)
    for _ in range(flow_count):
        timestamp += random.expovariate(0.7)
        injection = quote_plus(random.choice(_INJECTIONS).format(n=random.randint(1, 99)))
        target, form = random.choice(
            [
                (f"/search?q={random.choice(protocol_messages.WORDS)}{injection}", ""),
                (f"/item?id={random.randint(1, 9000)}{injection}", ""),
                ("/login", f"user=admin{injection}&password={random.randbytes(5).hex()}"),
            ]
        )
        status = random.choice(("200 OK", "200 OK", "500 Internal Server Error"))
        messages = protocol_messages.build_http_exchange(
            random, WEB_SERVER_NAME, target, status, protocol_messages.build_html_page(random), form
        )
        Conversation(capture, timestamp, source, WEB_SERVER, 80).exchange_messages(messages)


def add_http_beacon(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    """Add `flow_count` periodic HTTP requests to one command-and-control server."""
    random = capture.random
    controller, port = f"198.51.100.{random.randint(200, 250)}", random.choice((80, 8080))
    period = random.uniform(5, 10)
    timestamp = capture.sample_time(before_end=flow_count * period)
    for _ in range(flow_count):
        timestamp += period * random.uniform(0.95, 1.05)
        encoded_status = urlsafe_b64encode(random.randbytes(random.choice((24, 36, 48)))).decode()
        messages = protocol_messages.build_http_exchange(
            random, controller, "/checkin", "200 OK", "idle", f"status={encoded_status}"
        )
        Conversation(capture, timestamp, source, controller, port).exchange_messages(messages)


def add_brute_force(capture: CaptureBuilder, source: str, flow_count: int) -> None:
    """Add `flow_count` SSH connections to the bastion, each with 3 to 6 failed logins."""
    random = capture.random
    timestamp = capture.sample_time(before_end=flow_count * 2)
    for _ in range(flow_count):
        timestamp += random.expovariate(0.8)
        messages = protocol_messages.build_ssh_session(
            random, failed_login_count=random.randint(3, 6), command_count=0
        )
        Conversation(capture, timestamp, source, BASTION, 22).exchange_messages(messages)


ATTACK_GENERATORS: dict[str, Callable[[CaptureBuilder, str, int], None]] = {
    "beacon": add_http_beacon,
    "brute-force": add_brute_force,
    "port-scan": add_port_scan,
    "sql-injection": add_sql_injection,
}

"""The outbox and a webhook, against a server on loopback."""

import ssl
import subprocess
import threading
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import Timeout

from idscore.alerts.formats.eve import format_incident
from idscore.api.serving import ServingSettings, SinkSpec, get_authorization_variable
from idscore.errors import InputError, UnavailableError
from idscore.service.delivery.base import Alert, join_lines
from idscore.service.delivery.outbox import Outbox, split_batches
from idscore.service.delivery.sinks import create_sinks
from idscore.service.delivery.webhook import WebhookSink
from idscore.service.metrics import ServiceMetrics
from idscore.service.state_store import StateStore
from idscore.storage.router import Storage
from tests.alerts.test_eve import SCAN_INCIDENT
from tests.service.receiver import run_receiver
from tests.service.traffic import read_alert_lines

SECRET_REFERENCE = {"name": "siem"}
INCIDENTS = [replace(SCAN_INCIDENT, id=f"{index:03}") for index in range(100)]
ALERTS = [Alert(incident, format_incident(incident)) for incident in INCIDENTS]
ALERT_LINES = [alert.line.rstrip() for alert in ALERTS]
REQUEST_BODY = b"".join(alert + b"\n" for alert in ALERT_LINES)


@pytest.fixture
def receiver():
    with run_receiver() as server:
        yield server


@pytest.fixture
def sink(receiver, monkeypatch):
    monkeypatch.setenv(get_authorization_variable(1), "Splunk hunter2\n")
    sinks = [
        SinkSpec(url="-"),
        SinkSpec(url=f"{receiver.url}/hunter2/?key=hunter2", secret_ref=SECRET_REFERENCE),
    ]
    return create_sinks(Storage(), sinks)[1]


@pytest.fixture
def metrics(bundle):
    return ServiceMetrics(bundle, ServingSettings())


@pytest.fixture
def outbox(sink, metrics, tmp_path):
    outbox = Outbox(StateStore(Storage(), str(tmp_path)), [sink], metrics)
    outbox.append(INCIDENTS)
    return outbox


def get_outbox_depth(metrics):
    return metrics.registry.get_sample_value("idscore_outbox_alerts", {"sink": "webhook 1"})


@given(st.lists(st.integers(0, 30)), st.integers(1, 60))
def test_split_batches_preserves_alerts_and_respects_max_bytes(lengths, max_bytes):
    alerts = [Alert(SCAN_INCIDENT, b"x" * length + b"\n") for length in lengths]
    batches = list(split_batches(alerts, max_bytes))
    assert [alert for batch in batches for alert in batch] == alerts
    assert all(batch and (len(join_lines(batch)) <= max_bytes or len(batch) == 1) for batch in batches)


def test_alerts_are_posted_as_lines_to_the_exact_url(receiver, sink, outbox, metrics):
    assert get_outbox_depth(metrics) == len(ALERT_LINES)
    list(outbox.deliver(sink))
    [(path, headers, body)] = receiver.requests
    assert (path, body, get_outbox_depth(metrics)) == ("/hunter2/?key=hunter2", REQUEST_BODY, 0)
    assert (headers["Authorization"], headers["Content-Type"]) == ("Splunk hunter2", "application/x-ndjson")


@pytest.mark.parametrize("status", [None, 301, 307, 401, 403, 404, 405, 408, 415, 429, 500, 503])
def test_retryable_failure_loses_no_alert_and_leaks_no_secret(receiver, sink, outbox, status):
    receiver.get_status, receiver.response_headers = (
        lambda body: status,
        {"Location": f"{receiver.url}/elsewhere"},
    )
    with pytest.raises(UnavailableError, match=str(status or "no answer")) as error_info:
        list(outbox.deliver(sink))
    assert len(receiver.requests) == 1
    assert "hunter2" not in f"{sink.name} {error_info.value}"
    receiver.get_status = lambda body: 204
    list(outbox.deliver(sink))
    assert receiver.lines == ALERT_LINES


@pytest.mark.parametrize("status", [400, 409, 413, 422])
def test_permanently_rejected_alert_is_stored_and_others_are_delivered(
    receiver, sink, outbox, metrics, status, tmp_path, caplog
):
    receiver.get_status = lambda body: status if ALERT_LINES[37] in body else 200
    list(outbox.deliver(sink))
    assert receiver.lines == ALERT_LINES[:37] + ALERT_LINES[38:]
    assert read_alert_lines(Storage(), tmp_path / "rejected") == [ALERT_LINES[37]]
    assert len(receiver.requests) <= 16
    label_sets = [{"sink": "webhook 1", "outcome": outcome} for outcome in ("delivered", "rejected")]
    assert [
        metrics.registry.get_sample_value("idscore_sink_alerts_total", labels) for labels in label_sets
    ] == [
        99,
        1,
    ]
    assert str(tmp_path / "rejected") in caplog.text
    assert "hunter2" not in caplog.text.replace(str(tmp_path), "")


@pytest.mark.parametrize("repaired_part", ["server", "url"])
def test_sink_that_rejects_everything_leaves_the_outbox_intact(
    receiver, sink, outbox, metrics, tmp_path, repaired_part
):
    receiver.get_status = lambda body: 400
    for _ in range(2):
        request_count = len(receiver.requests)
        with pytest.raises(UnavailableError, match="HTTP 400"):
            list(outbox.deliver(sink))
    assert (len(receiver.requests) - request_count, get_outbox_depth(metrics)) == (1, len(ALERT_LINES))
    receiver.get_status = lambda body: 200
    if repaired_part == "url":
        [sink] = create_sinks(Storage(), [SinkSpec(url=f"{receiver.url}/right")])
        outbox = Outbox(StateStore(Storage(), str(tmp_path)), [sink], metrics)
    list(outbox.deliver(sink))
    assert sorted(receiver.lines) == ALERT_LINES
    assert not read_alert_lines(Storage(), tmp_path / "rejected") + read_alert_lines(
        Storage(), tmp_path / "outbox"
    )


def test_rejected_last_alert_does_not_block_later_alerts(receiver, sink, outbox, metrics, tmp_path):
    receiver.get_status = lambda body: 400 if ALERT_LINES[-1] in body else 200
    with pytest.raises(UnavailableError):
        list(outbox.deliver(sink))
    outbox.append(INCIDENTS[:1])
    list(outbox.deliver(sink))
    assert (receiver.lines, get_outbox_depth(metrics)) == ([*ALERT_LINES[:-1], ALERT_LINES[0]], 0)
    assert read_alert_lines(Storage(), tmp_path / "rejected") == [ALERT_LINES[-1]]


def test_deleting_the_owner_file_skips_no_alert(receiver, sink, outbox, metrics, tmp_path):
    list(outbox.deliver(sink))
    (tmp_path / "owner.json").unlink()
    outbox = Outbox(StateStore(Storage(), str(tmp_path)), [sink], metrics)
    outbox.append(INCIDENTS)
    list(outbox.deliver(sink))
    assert receiver.lines == ALERT_LINES * 2


def test_sink_with_small_size_limit_receives_every_alert(receiver, sink, outbox):
    receiver.get_status = lambda body: 413 if len(body) > 1000 else 200
    list(outbox.deliver(sink))
    assert receiver.lines == ALERT_LINES


def test_rate_limited_sink_receives_each_alert_once(receiver, sink, outbox):
    sink.max_batch_bytes, receiver.get_status = (
        len(REQUEST_BODY) // 10,
        lambda body: 200 if len(receiver.requests) % 2 else 429,
    )
    for _ in range(9):
        with pytest.raises(UnavailableError):
            list(outbox.deliver(sink))
    list(outbox.deliver(sink))
    assert receiver.lines == ALERT_LINES


def test_retry_after_is_parsed_as_seconds_or_date(receiver, sink):
    receiver.get_status = lambda body: 503
    for header, seconds in (("120", 120), (formatdate(time.time() + 500, usegmt=True), 500), ("soon", 0)):
        receiver.response_headers = {"Retry-After": header}
        with pytest.raises(UnavailableError) as error_info:
            sink.deliver(ALERTS)
        assert error_info.value.retry_after_seconds == pytest.approx(seconds, rel=0.2)


def test_unresponsive_server_times_out(receiver):
    sink = WebhookSink("webhook 0", "key", "eve", receiver.url, "", Timeout(connect=10, read=0.05))
    release_event = threading.Event()
    receiver.get_status = lambda body: release_event.wait() and None
    with pytest.raises(UnavailableError, match="Timeout"):
        sink.deliver(ALERTS)
    release_event.set()


@pytest.mark.services
def test_untrusted_certificate_is_rejected(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with run_receiver(tls) as receiver:
        sinks = [SinkSpec(url=receiver.url.replace("http", "https"))]
        with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            create_sinks(Storage(), sinks)[0].deliver(ALERTS)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        create_sinks(Storage(), sinks)[0].deliver(ALERTS)
        assert receiver.lines == ALERT_LINES


@pytest.mark.parametrize(
    ("url", "header", "cause"),
    [
        ("http://127.0.0.1/hunter2", " ", "IDSCORE_SINK_0_AUTHORIZATION"),
        ("http://127.0.0.1/", "Bearer hunter2\nmore", "one line"),
        ("http://me:hunter2@127.0.0.1/", "x", "not in the URL"),
        ("http://127.0.0.1:hunter2/", "x", "host and port"),
        ("htps://127.0.0.1/hunter2", "x", "expected a directory"),
        ("s3://acme/alerts", "x", "only a webhook"),
    ],
)
def test_invalid_sink_is_rejected_at_startup_without_quoting_it(url, header, cause, monkeypatch):
    monkeypatch.setenv(get_authorization_variable(0), header)
    with pytest.raises(InputError, match=cause) as error_info:
        create_sinks(Storage(), [SinkSpec(url=url, secret_ref=SECRET_REFERENCE)])
    assert "hunter2" not in str(error_info.value)

"""The controller with its API client, list cache, watcher and probes, against a scripted HTTP server."""

import asyncio
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import urllib3
from kubernetes.client import ApiClient, Configuration

from idsoperator.api_client import ApiError, KubernetesClient, ListTooLargeError
from idsoperator.controller import Controller
from idsoperator.health_server import start_health_server
from idsoperator.kinds import DATASET, JOB, NAMESPACE, POD
from idsoperator.leader_election import LeaderTerm, NotLeaderError
from idsoperator.list_cache import CachingKubernetesClient
from idsoperator.watcher import ClusterWatcher
from tests.operator.fake_cluster import CONFIG
from tests.polling import wait_until

EMPTY_LIST = {"items": [], "metadata": {"resourceVersion": "7"}}
EXAMPLE_JOB = JOB.build_object({"name": "a", "namespace": "acme", "resourceVersion": "8"})
ALL_LISTS = ["idsdatasets", "jobs", "pods"]


class ScriptedApiHandler(BaseHTTPRequestHandler):
    """Records each request and sends the next scripted response. Status None closes the connection."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((url.path.rpartition("/")[2], dict(parse_qsl(url.query))))
        server.on_request()
        status, body = server.responses.pop(0) if server.responses else server.default_response
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() + b"\n")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedApiHandler) as server:
        server.requests, server.responses, server.default_response = [], [], (200, EMPTY_LIST)
        server.on_request = lambda: None
        server.api_client = ApiClient(Configuration(f"http://127.0.0.1:{server.server_port}", retries=False))
        server.term = LeaderTerm(0, lambda: 0)
        server.client = CachingKubernetesClient(server.api_client, server.term.get_remaining_seconds)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def list_and_record_requests(server):
    """List datasets, Jobs and pods, and return the plural name of each list that reached the server."""
    server.requests.clear()
    for kind in (DATASET, JOB, POD):
        assert server.client.list(kind, "acme") == []
    return [name for name, _ in server.requests]


def test_list_cache_is_invalidated_by_an_event_or_a_failed_write(server):
    assert list_and_record_requests(server) == ALL_LISTS
    assert list_and_record_requests(server) == ["idsdatasets"]
    server.client.invalidate("acme", JOB)
    assert list_and_record_requests(server) == ALL_LISTS
    server.responses = [(None, None)]
    with pytest.raises(ApiError) as error_info:
        server.client.create(EXAMPLE_JOB)
    assert error_info.value.is_transient
    assert list_and_record_requests(server) == ALL_LISTS


def test_list_cache_entry_expires_after_max_age(server):
    get_timeout = server.term.get_remaining_seconds
    server.client = CachingKubernetesClient(server.api_client, get_timeout, max_age_seconds=0)
    assert list_and_record_requests(server) == ALL_LISTS
    assert list_and_record_requests(server) == ALL_LISTS


def test_list_invalidated_during_its_request_is_not_cached(server):
    server.on_request = lambda: server.client.invalidate("acme", POD)
    list_and_record_requests(server)
    assert list_and_record_requests(server) == ["idsdatasets", "pods"]


def test_write_times_out_within_the_lease_and_raises_after_the_term_ends(server):
    server.client.create(EXAMPLE_JOB)
    server.term.has_ended = True
    with pytest.raises(NotLeaderError):
        server.client.create(EXAMPLE_JOB)
    assert server.requests == [("jobs", {"timeout": "14.000s"})]


def test_list_above_max_response_bytes_raises(server):
    with pytest.raises(ListTooLargeError, match="pods"):
        KubernetesClient(server.api_client, max_response_bytes=10).list(POD, "acme")


def test_watcher_is_stalled_only_while_an_expected_event_is_missing(server):
    changes = []
    watcher = ClusterWatcher(server.api_client.configuration, lambda *change: changes.append(change))
    with watcher.expect_event():
        asyncio.run(watcher._handle_event(JOB, type="ADDED", namespace="acme", name="a"))
    assert changes == [(JOB, "acme", False)] and not watcher.get_stalled_seconds()
    with watcher.expect_event():
        pass
    assert watcher.get_stalled_seconds()


def test_controller_invalidates_all_cached_lists_after_kopf_relists(server, monkeypatch):
    def reconcile_namespace(client, *_, **__):
        server.client = client
        requests_per_reconcile.put(list_and_record_requests(server))
        return 300

    requests_per_reconcile = queue.SimpleQueue()
    monkeypatch.setattr("idsoperator.controller.reconcile_namespace", reconcile_namespace)
    monkeypatch.setattr(ClusterWatcher, "run", lambda _, stop_event: stop_event.wait())
    controller = Controller(server.api_client, CONFIG, server.term, relist_delay_seconds=0.3)
    try:
        for event_type in ("ADDED", None):
            asyncio.run(
                controller._watcher._handle_event(NAMESPACE, type=event_type, namespace=None, name="acme")
            )
            wait_until(lambda: "jobs" in requests_per_reconcile.get(timeout=60))
    finally:
        controller.stop(60)


def test_liveness_probe_fails_when_every_watch_request_fails(server):
    server.default_response = (400, {"message": "bad request"})
    controller = Controller(server.api_client, CONFIG, server.term, watch_stall_timeout_seconds=0.2)
    health_server = start_health_server("127.0.0.1", 0, {"/healthz": controller.get_liveness_errors})
    url = f"http://127.0.0.1:{health_server.server_port}"

    def get_stalled_response():
        response = urllib3.request("GET", f"{url}/healthz")
        return response if b"the watches have been stalled" in response.data else None

    try:
        assert wait_until(get_stalled_response, timeout_seconds=60).status == 503
        assert b"idscore_operator_leader 1.0" in urllib3.request("GET", f"{url}/metrics").data
    finally:
        controller.stop(60)
    assert urllib3.request("GET", f"{url}/healthz").status == 200
    health_server.shutdown()

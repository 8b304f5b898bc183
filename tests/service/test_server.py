import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from idscore.api.serving import ServingSettings
from idscore.service import server
from idscore.service.http import warmup
from idscore.storage.router import Storage
from tests.polling import wait_until


def test_warm_up_scores_json_and_capture_requests(bundle, monkeypatch):
    score_request, results = warmup.score_request, []
    monkeypatch.setattr(warmup, "score_request", lambda *arguments: results.append(score_request(*arguments)))
    warmup.warm_up_scoring(bundle)
    assert [bool(result["records"]) for result in results] == [True, True]


def test_server_is_healthy_but_not_ready_during_warm_up(bundle, monkeypatch):
    listener, warmup_finished = socket.create_server(("127.0.0.1", 0)), threading.Event()
    monkeypatch.setattr(server, "_open_listener", lambda host, port: listener)
    monkeypatch.setattr(server, "warm_up_scoring", lambda bundle: warmup_finished.wait())
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with ThreadPoolExecutor() as pool, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        service_future = pool.submit(
            server.run_service, bundle, Storage(), ServingSettings(), "", ("", 0), "sesame", False
        )
        try:
            assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            warmup_finished.set()
            wait_until(lambda: client.get("/readyz").is_success)
        finally:
            warmup_finished.set()
            handlers[signal.SIGTERM](signal.SIGTERM, None)
        service_future.result()

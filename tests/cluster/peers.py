"""External peers of a Detector: clients of its Service, and a webhook receiver."""

import json
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.cluster.kubectl import NODE_ADDRESS

PAUSE_SECONDS = 0.03


class ScoringClientThread(threading.Thread):
    """Sends the same scoring request repeatedly, without retries."""

    def __init__(self, address, token, body, keep_alive):
        super().__init__()
        self.keep_alive, self.stopped = keep_alive, threading.Event()
        self.versions, self.failures, self.connections = Counter(), [], 0
        self._connection = HTTPConnection(address, 8080, timeout=30)
        self._request = ("POST", "/v1/score", body, {"Authorization": f"Bearer {token}"})

    def run(self):
        while not self.stopped.wait(PAUSE_SECONDS):
            try:
                self.versions[self._request_score()] += 1
            except (OSError, HTTPException) as error:
                self.failures.append((time.strftime("%X"), error))
                self._connection.close()
        self._connection.close()

    def _request_score(self):
        self.connections += self._connection.sock is None
        self._connection.request(*self._request)
        response = self._connection.getresponse()
        body = response.read()
        if not self.keep_alive:
            self._connection.close()
        if response.status != 200:
            raise HTTPException(response.status, body)
        return json.loads(body)["model"]


@contextmanager
def run_scoring_clients(address, token, body):
    clients = [
        ScoringClientThread(address, token, body, keep_alive) for keep_alive in (True, True, False, False)
    ]
    for client in clients:
        client.start()
    try:
        yield clients
    finally:
        for client in clients:
            client.stopped.set()
            client.join()


@contextmanager
def run_webhook_receiver(authorization):
    """Yield the receiver's URL and the list of alerts received with the `authorization` header."""
    alerts = []

    class AlertHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
            is_authorized = self.headers["Authorization"] == authorization
            alerts.extend(map(json.loads, lines if is_authorized else []))
            self.send_response(204 if is_authorized else 401)
            self.end_headers()

    with ThreadingHTTPServer((NODE_ADDRESS, 0), AlertHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{NODE_ADDRESS}:{server.server_port}/alerts", alerts
        finally:
            server.shutdown()

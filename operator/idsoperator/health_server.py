"""The HTTP server for /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

log = logging.getLogger(__name__)


def start_health_server(
    address: str, port: int, probes: dict[str, Callable[[], list[str]]]
) -> ThreadingHTTPServer:
    """Serve /metrics and `probes` in a daemon thread.

    `probes` maps a URL path to a function that returns error messages. Any error makes the status 503.
    """

    class HealthRequestHandler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path.partition("?")[0] == "/metrics":
                super().do_GET()
            elif self.path not in probes:
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                if errors := "; ".join(probes[self.path]()):
                    log.warning("%s: %s", self.path, errors)
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if errors else HTTPStatus.OK)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(f"{errors or 'ok'}\n".encode())

    class HealthServer(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    server = HealthServer((address, port), HealthRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server

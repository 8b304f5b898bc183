"""An HTTP proxy that injects faults in front of a real storage server."""

import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOP_BY_HOP_HEADERS = ("keep-alive", "transfer-encoding")


class FaultInjectionHandler(BaseHTTPRequestHandler):
    """Forwards requests to the upstream server.

    Each request consumes one item of `server.faults`: None for no fault, a length to truncate the response
    body to, or a (status, headers, body) tuple to return instead of forwarding.
    """

    def forward_request(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if isinstance(fault, tuple):
            status, headers, body = fault
        else:
            upstream = HTTPConnection("127.0.0.1", self.server.upstream_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, body = response.status, dict(response.headers), response.read()[:fault]
            headers = {
                name: value for name, value in headers.items() if name.lower() not in HOP_BY_HOP_HEADERS
            }
            upstream.close()
        self.send_response_only(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward_request


@contextmanager
def run_fault_injection_proxy(upstream_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectionHandler) as server:
        server.upstream_port, server.faults = upstream_port, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

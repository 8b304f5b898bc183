"""An HTTP server on loopback that simulates a SIEM's collector."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        status = self.server.get_status(body)
        if status is None:
            return
        if status < 300:
            self.server.lines += body.splitlines()
        echo = f"{self.path} {self.headers['Authorization']}"
        self.send_response(status, echo)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(echo.encode())

    def log_message(self, *arguments):
        pass


class WebhookReceiver(ThreadingHTTPServer):
    """`get_status` returns a body's status, or None to disconnect. Responses echo the path and the token."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.lines, self.response_headers = [], [], {}
        self.get_status = lambda body: 200

    def handle_error(self, request, address):
        """A client may disconnect, or be killed, at any time."""


@contextmanager
def run_receiver(tls=None):
    with WebhookReceiver() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

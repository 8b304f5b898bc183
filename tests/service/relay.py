"""A TCP relay on loopback. Blocking it disconnects a server from its clients, but not from the test."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _RelayHandler(BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream,
        ):
            peers = {self.request: upstream, upstream: self.request}
            while not self.server.is_blocked:
                for connection in select.select(peers, [], [], 0.2)[0]:
                    if not (data := connection.recv(1 << 20)):
                        return
                    peers[connection].sendall(data)


@contextmanager
def run_relay(port):
    with ThreadingTCPServer(("127.0.0.1", 0), _RelayHandler) as server:
        server.upstream_port, server.is_blocked, server.url = (
            port,
            False,
            f"http://127.0.0.1:{server.server_address[1]}",
        )
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.is_blocked = True
            server.shutdown()

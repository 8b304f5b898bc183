"""Helpers that start a storage server on loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

from tests.polling import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _get_http_status(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except OSError:
        return None
    finally:
        connection.close()


@contextmanager
def run_server_process(command, variables, home_directory, port, health_path, expected_status=200):
    """Start `command`, wait until `health_path` returns `expected_status`, and kill the server on exit."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(home_directory), **variables}
    log_path = home_directory / "log"
    with (
        log_path.open("wb") as file,
        subprocess.Popen(command, env=environment, cwd=home_directory, stdout=file, stderr=file) as process,
    ):

        def is_ready():
            assert process.poll() is None, "the server exited"
            return _get_http_status(port, health_path) == expected_status

        try:
            try:
                wait_until(is_ready)
            except AssertionError as error:
                error.add_note(log_path.read_text())
                raise
            yield
        finally:
            process.kill()

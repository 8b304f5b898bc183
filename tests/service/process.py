"""The service as a process on loopback."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.polling import wait_until
from tests.service.traffic import IDSCORE_COMMAND

AUTHORIZATION_HEADER = {"Authorization": "Bearer sesame"}


@contextmanager
def run_service_process(directory, *arguments, wait_for_ready=True, **variables):
    """Yield the process and an HTTP client for it. The process is killed on exit."""
    log_path, command = directory / "log", [*IDSCORE_COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with (
        log_path.open("wb") as stderr,
        (directory / "stdout").open("ab") as stdout,
        subprocess.Popen(
            command, stdout=stdout, stderr=stderr, env=os.environ | variables, cwd=directory
        ) as process,
    ):
        try:
            wait_until(lambda: " port " in log_path.read_text() or process.poll() is not None, 600)
            address = re.search(r"listening on (127\.0\.0\.1) port (\d+)", log_path.read_text())
            assert address, log_path.read_text()
            with httpx.Client(
                base_url=f"http://{address[1]}:{address[2]}", trust_env=False, timeout=60
            ) as http:
                wait_until(lambda: not wait_for_ready or http.get("/readyz").is_success, 600)
                yield process, http
        finally:
            process.kill()


def build_pod_environment(url, endpoint=None, **serving):
    """Return the variables that the operator sets, with the endpoint only in the spec."""
    config = {"storage": {"url": url, "endpoint": endpoint}, "serving": serving, "name": "acme/office"}
    return {
        "IDSCORE_SERVICE": json.dumps(config),
        "IDSCORE_TERMINATION_LOG": "termination",
        "AWS_ENDPOINT_URL": "",
    }


def read_metric(http, name, **labels):
    """Return the sum of the series that have these labels."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

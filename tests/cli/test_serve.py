"""Tests `idscore serve` as a process: on a directory, on MinIO, and as replicas in a cluster."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from idscore.api.stage_request import FailureMessage
from idscore.storage.router import Storage
from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.polling import wait_until
from tests.service.process import (
    AUTHORIZATION_HEADER,
    build_pod_environment,
    read_metric,
    run_service_process,
)
from tests.service.receiver import run_receiver
from tests.service.traffic import IDSCORE_COMMAND, read_alert_lines, rotate_capture, run_detect


def test_serve_on_directory_matches_detect_and_exits_cleanly(model, synthetic_directory, tmp_path):
    parts = rotate_capture(synthetic_directory / "live.pcap", 3)
    for index, part in enumerate(parts):
        Storage().write(f"{tmp_path}/in/{index}.pcap", part)
    expected = run_detect(model, tmp_path / "in", check=True).stdout
    options = ["--input", "in", "--sink", "out", "--sink", "-", "--flush-after", "1"]
    with run_service_process(tmp_path, model, *options, IDSCORE_TOKEN="sesame\n") as (process, http):
        wait_until(
            lambda: sorted(read_alert_lines(Storage(), tmp_path / "out")) == sorted(expected.splitlines())
        )
        assert http.get("/healthz").is_success
        assert http.post("/v1/score", content=parts[0], headers=AUTHORIZATION_HEADER).is_success
        process.terminate()
        assert process.wait() == 0
    assert (tmp_path / "stdout").read_bytes() == expected


def test_invalid_option_error_names_the_setting(model):
    result = subprocess.run(
        [*IDSCORE_COMMAND, "serve", model, "--flush-after", "0"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "flushAfter" in result.stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"flushAfter": 0}, "flushAfter"),
        (
            {"inputs": [{"url": "in"}], "sinks": [{"url": "http://127.0.0.1", "secretRef": {"name": "a"}}]},
            "unset",
        ),
    ],
)
def test_startup_failure_in_pod_writes_termination_message(model, tmp_path, settings, cause):
    environment = os.environ | build_pod_environment("store", **settings)
    result = subprocess.run([*IDSCORE_COMMAND, "serve", model, "--port", "0"], env=environment, cwd=tmp_path)
    failure = FailureMessage.model_validate_json((tmp_path / "termination").read_text())
    assert (result.returncode, failure.retryable) == (3, False)
    assert cause in failure.error


def test_manifest_configures_suppression_and_webhook(model, synthetic_directory, tmp_path):
    Storage().write(f"{tmp_path}/in/0.pcap", (synthetic_directory / "live.pcap").read_bytes())
    with run_receiver() as receiver:
        spec = {
            "treeRef": {"name": "office"},
            "inputs": [{"url": "in"}],
            "sinks": [{"url": f"{receiver.url}/hunter2", "secretRef": {"name": "siem"}}],
            "suppress": [{"name": "scanner", "sources": [LIVE_ATTACKERS["port-scan"]]}],
        }
        header = {"apiVersion": "idscore.dev/v1alpha1", "kind": "Detector", "metadata": {"name": "office"}}
        (manifest := tmp_path / "detector.yaml").write_text(json.dumps(header | {"spec": spec}))
        expected = run_detect(model, tmp_path / "in", "--manifest", manifest, check=True).stdout.splitlines()
        receiver.get_status = lambda body: 200 if len(receiver.requests) > 1 else 401
        options = ["--manifest", manifest, "--flush-after", "1"]
        with run_service_process(
            tmp_path, model, *options, IDSCORE_SINK_0_AUTHORIZATION="Bearer hunter2"
        ) as (_, http):
            wait_until(lambda: receiver.lines == expected)
            wait_until(lambda: read_metric(http, "idscore_suppressed_total", rule="scanner"))
            assert read_metric(http, "idscore_sink_failures_total", sink="webhook 0") == 1
            assert "hunter2" not in http.get("/metrics").text + (tmp_path / "log").read_text()
    assert {headers["Authorization"] for _, headers, _ in receiver.requests} == {"Bearer hunter2"}


def test_replicas_score_identically_write_no_state_and_drain_on_sigterm(model, synthetic_directory, tmp_path):
    parts, directories = (
        rotate_capture(synthetic_directory / "live.pcap", 20),
        [tmp_path / "old", tmp_path / "new"],
    )
    environment = build_pod_environment(str(tmp_path / "store")) | {"IDSCORE_TOKEN": "sesame"}
    for directory in directories:
        directory.mkdir()

    def post_capture(http, body):
        return http.post("/v1/score", content=body, headers=AUTHORIZATION_HEADER).raise_for_status()

    def stream_blocked_body():
        yield parts[0][:100]
        upload_started.set()
        upload_released.wait()
        yield parts[0][100:]

    def is_port_closed(http):
        with socket.socket() as probe:
            return probe.connect_ex((http.base_url.host, http.base_url.port)) != 0

    upload_started, upload_released = threading.Event(), threading.Event()
    with (
        run_service_process(directories[0], model, **environment) as (process, old_client),
        run_service_process(directories[1], model, **environment) as (_, new_client),
    ):
        expected = [post_capture(old_client, part).content for part in parts[:4]]
        assert [
            post_capture(http, part).content
            for http, part in zip([new_client, old_client] * 2, parts, strict=False)
        ] == expected
        with ThreadPoolExecutor() as pool:
            try:
                in_flight = pool.submit(post_capture, old_client, stream_blocked_body())
                upload_started.wait()
                assert "connection" not in post_capture(old_client, parts[0]).headers
                process.terminate()
                wait_until(lambda: post_capture(old_client, parts[0]).headers.get("connection") == "close")
                assert post_capture(old_client, parts[0]).headers["connection"] == "close"
                assert old_client.get("/readyz").status_code == 503
                wait_until(lambda: is_port_closed(old_client))
            finally:
                upload_released.set()
            assert in_flight.result().content == expected[0]
        assert process.wait() == 0
    assert not (tmp_path / "store").exists()


@pytest.mark.services
def test_serve_on_minio_matches_detect_after_sigkill_and_restart(model, synthetic_directory, minio, tmp_path):
    bucket, store, parts = (
        minio.create_bucket(),
        minio.storage,
        rotate_capture(synthetic_directory / "live.pcap", 2),
    )
    urls = {"inputs": [{"url": f"{bucket}/sensors/"}], "sinks": [{"url": f"{bucket}/alerts/"}]}
    build_environment = partial(
        build_pod_environment, f"{bucket}/ids", minio.endpoint, pollInterval=1, **urls
    )
    store.write(f"{bucket}/sensors/east/0.pcap", parts[0])
    with run_service_process(tmp_path, model, **build_environment(flushAfter=3600)):
        wait_until(lambda: store.list(f"{bucket}/ids/state/acme/office/streams"))
    store.write(f"{bucket}/sensors/east/1.pcap", parts[1])
    expected = run_detect(model, f"{bucket}/sensors/east", check=True).stdout.splitlines()
    # After this deletion, only the checkpoint contains the first file's open flows and incidents.
    store.delete(f"{bucket}/sensors/east/0.pcap")
    with run_service_process(tmp_path, model, **build_environment(flushAfter=1)):
        wait_until(lambda: sorted(read_alert_lines(store, f"{bucket}/alerts")) == sorted(expected))

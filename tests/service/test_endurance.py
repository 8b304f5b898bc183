"""The service as a process: killed repeatedly, and run under sustained load."""

import math
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle, product
from statistics import median

import pytest

from benchmarks.traffic import CaptureReplayer, build_request_bodies
from idscore.storage.router import Storage
from tests import polling
from tests.service.process import (
    AUTHORIZATION_HEADER,
    build_pod_environment,
    read_metric,
    run_service_process,
)
from tests.service.receiver import run_receiver
from tests.service.relay import run_relay
from tests.service.traffic import get_metadata, read_alert_lines, run_detect, split_capture

wait_until = partial(polling.wait_until, timeout_seconds=600)

SOAK_SECONDS = int(os.environ.get("IDSCORE_SOAK_SECONDS", 600))
SENSORS = ("east", "west")
WARM_UP_FILES = min(400, SOAK_SECONDS)
"""Files of each sensor before the soak begins. 400 fill its table of hosts, which grows to a fixed size."""
BACKLOG_FILES = 100
"""Files of each sensor: more than are read during the settle delay of a new file."""

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600 + SOAK_SECONDS)]


@pytest.mark.services
def test_twenty_kills_with_outages_lose_no_incident(model, synthetic_directory, minio, tmp_path):
    bucket, store, generator = minio.create_bucket(), minio.storage, random.Random(0)
    traffic = CaptureReplayer(synthetic_directory / "live.pcap")
    # Flows are open at every file boundary, and incidents close in most files.
    parts = [part for index in range(10) for part in split_capture(traffic.generate_capture(index), 4)]
    with (
        run_relay(minio.port) as store_relay,
        run_receiver() as receiver,
        run_relay(receiver.server_port) as sink_relay,
    ):
        sinks = [{"url": f"{bucket}/alerts/"}, {"url": sink_relay.url}]
        settings = {"inputs": [{"url": f"{bucket}/sensors/"}], "sinks": sinks, "pollInterval": 1}

        def start_service(flush_after_seconds):
            environment = build_pod_environment(
                f"{bucket}/ids", store_relay.url, flushAfter=flush_after_seconds, **settings
            )
            return run_service_process(tmp_path, model, wait_for_ready=False, **environment)

        for run_index in range(20):
            for index, sensor in product((2 * run_index, 2 * run_index + 1), SENSORS):
                store.write(f"{bucket}/sensors/{sensor}/{index}.pcap", parts[index])
            sink_relay.is_blocked = 4 <= run_index < 10
            with start_service(3600) as (process, http):
                # Counted from its first file, so that the kill interrupts its work on any machine.
                if run_index % 5:
                    wait_until(lambda: "records" in (tmp_path / "log").read_text())
                if run_index in (8, 14):
                    store_relay.is_blocked = True
                    wait_until(lambda: read_metric(http, "idscore_input_failures_total"))
                    store_relay.is_blocked = False
                if run_index == 9:
                    wait_until(lambda: read_metric(http, "idscore_sink_failures_total", sink="webhook 1"))
                    wait_until(lambda: len(read_alert_lines(store, f"{bucket}/alerts")) > len(receiver.lines))
                time.sleep(generator.expovariate(2))
                assert process.poll() is None

        outputs = (run_detect(model, f"{bucket}/sensors/{sensor}", check=True).stdout for sensor in SENSORS)
        expected = set(b"".join(outputs).splitlines())
        assert len({get_metadata(line, "incident_id") for line in expected}) == len(expected) > 100
        with start_service(5):
            wait_until(
                lambda: (
                    set(receiver.lines) >= expected
                    and not store.list(f"{bucket}/ids/state/acme/office/outbox")
                )
            )
    assert set(receiver.lines) == set(read_alert_lines(store, f"{bucket}/alerts")) == expected
    print(f"{len(expected)} incidents; the webhook got {len(receiver.lines) - len(expected)} repeats")


def test_memory_does_not_grow_under_full_load(model, synthetic_directory, tmp_path):
    """Two sensors with new hosts in each file maintain a backlog, while two clients score continuously."""
    traffic, bodies = (
        CaptureReplayer(synthetic_directory / "live.pcap"),
        build_request_bodies(synthetic_directory / "live.pcap", tmp_path),
    )
    rss_mib_samples, deadline = [], math.inf

    def send_requests(http):
        for body in cycle(bodies):
            if time.monotonic() > deadline:
                return
            http.post(
                "/v1/score",
                content=body.content,
                headers=AUTHORIZATION_HEADER | {"Content-Type": body.media_type},
            ).raise_for_status()

    def write_captures(http):
        for index in count():
            wait_until(
                lambda n=index: len(SENSORS) * (n - BACKLOG_FILES) < read_metric(http, "idscore_files_total")
            )
            if time.monotonic() > deadline:
                return
            capture = traffic.generate_capture(index)
            for sensor in SENSORS:
                Storage().write(f"{tmp_path}/in/{sensor}/{index}.pcap", capture)
                (tmp_path / f"in/{sensor}/{index - 3 * BACKLOG_FILES}.pcap").unlink(missing_ok=True)

    with run_receiver() as receiver:
        options = ["--input", "in", "--sink", receiver.url]
        with (
            run_service_process(tmp_path, model, *options, IDSCORE_TOKEN="sesame") as (_, http),
            ThreadPoolExecutor() as pool,
        ):
            load_futures = [pool.submit(write_captures, http)]
            try:
                for file_count in range(0, len(SENSORS) * WARM_UP_FILES, 10):
                    wait_until(
                        lambda file_count=file_count: read_metric(http, "idscore_files_total") >= file_count
                    )
            finally:
                deadline = time.monotonic() + SOAK_SECONDS
            load_futures += [pool.submit(send_requests, http) for _ in range(2)]
            while time.monotonic() < deadline:
                rss_mib_samples.append(read_metric(http, "process_resident_memory_bytes") / 2**20)
                time.sleep(1)
            for future in load_futures:
                future.result()
            record_counts = {
                source: read_metric(http, "idscore_records_total", source=source)
                for source in ("inputs", "http")
            }
            assert read_metric(http, "idscore_files_total") == read_metric(
                http, "idscore_files_total", outcome="read"
            )
    interval_medians = [
        median(rss_mib_samples[len(rss_mib_samples) * n // 5 : len(rss_mib_samples) * (n + 1) // 5])
        for n in range(5)
    ]
    print(f"MiB: {list(map(round, interval_medians))}; {record_counts}; {len(receiver.lines)} alerts")
    assert all(record_counts.values()) and receiver.lines
    # The first interval is excluded as the warm-up of allocators and caches.
    assert interval_medians[-1] < 1.1 * interval_medians[1]

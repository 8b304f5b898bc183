import os
from collections import Counter

import pytest
from prometheus_client import generate_latest

from idscore.errors import UnavailableError
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.service.drift import HALF_LIFE_SECONDS, DriftTracker
from idscore.service.inputs import lag_metrics
from idscore.storage.router import Storage
from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.service.traffic import get_metadata


def test_drift_is_total_variation_distance_with_exponential_decay():
    now = [0]
    drift = DriftTracker({"a": 0.75, "b": 0.25}, lambda: now[0])
    assert (drift.compute_distance(), drift.get_record_weight()) == (0, 0)
    drift.add({"a": 600, "b": 200})
    assert drift.compute_distance() == 0
    now[0] += HALF_LIFE_SECONDS
    drift.add({"c": 400})
    assert (
        drift.compute_distance(),
        drift.get_leaf_fraction("c"),
        drift.get_record_weight(),
    ) == pytest.approx((0.5, 0.5, 800))


def test_drift_is_high_for_port_scan_and_low_for_typical_traffic(harness, synthetic_directory):
    for name, min_drift, max_drift in (("live.pcap", 0, 0.15), ("train/port-scan.pcap", 0.3, 1)):
        harness.start()
        harness.write_input(name.replace("/", "-"), (synthetic_directory / name).read_bytes())
        harness.poll_until_idle()
        assert min_drift < harness.get_metric("drift", source="inputs") <= max_drift


def test_records_incidents_and_suppressed_records_are_counted(harness, parts):
    harness.write_captures(parts)
    scan_alerts = [
        line for line in harness.detect_expected_alerts() if LIVE_ATTACKERS["port-scan"].encode() in line
    ]
    harness.start(suppress=[{"name": "scanner", "sources": [LIVE_ATTACKERS["port-scan"]]}])
    harness.poll_until_idle()
    assert (
        harness.get_metric("suppressed_total", rule="scanner")
        == sum(int(get_metadata(line, "flow_count")) for line in scan_alerts)
        > 0
    )
    for family, alert_count in Counter(
        get_metadata(line, "family") for line in harness.read_alerts()
    ).items():
        assert harness.get_metric("incidents_total", family=family) == alert_count
    entries = resolve_inputs(Storage(), [str(harness.input_directory)])
    records = sum(
        map(len, read_batches(Storage(), entries, harness.bundle.reader_settings, ReadStatistics()))
    )
    assert harness.get_metric("records_total", source="inputs") == records
    assert harness.get_metric("file_seconds_count") == len(parts)


def test_skipped_packets_are_counted_by_reason(harness, parts):
    harness.write_input("0.pcap", parts[0][:-5])
    harness.poll_until_idle()
    assert (
        harness.get_metric(
            "skipped_total", source="inputs", reason="packets cut short by the end of their file"
        )
        == 1
    )


def test_lag_and_idle_seconds_grow_while_storage_is_unavailable(harness, parts):
    def fail_on_capture(url):
        if url.endswith(".pcap"):
            raise UnavailableError(url)

    harness.write_captures(parts[:2], "east")
    harness.poll_after()
    harness.storage.hooks.append(fail_on_capture)
    with pytest.raises(UnavailableError):
        harness.poll_after(5)
    harness.now += 1000
    assert (harness.get_metric("lag_seconds"), harness.get_metric("unread_files", state="waiting")) == (
        1000,
        2,
    )
    assert harness.get_metric("input_idle_seconds", input=str(harness.input_directory)) == 1005
    harness.storage.hooks.clear()
    harness.poll_after(7)
    harness.start()
    assert (
        harness.get_metric("lag_seconds"),
        harness.get_metric("stream_idle_seconds", stream=str(harness.input_directory / "east")),
    ) == (
        0,
        7,
    )


def test_stream_series_count_is_bounded_for_any_stream_names(harness, parts, monkeypatch):
    monkeypatch.setattr(lag_metrics, "MAX_EXPORTED_STREAMS", 2)
    for name in ("a", "b", os.fsdecode(b'c"\xff')):
        harness.write_input(f"{name}/0.pcap", parts[0][:24])
        harness.poll_after(1)
    assert generate_latest(harness.metrics.registry).count(b"idscore_stream_idle_seconds{") == 2

"""A sensor's complete log directory as input to each command and to the service."""

import json
from datetime import datetime

import pytest

from idscore.detection.bundle import Bundle
from idscore.ingest.tables.sensor_logs import NON_FLOW_REASON
from idscore.storage.router import Storage
from tests.ingest.sensor_directories import (
    FAST_LOG,
    build_conn_records,
    format_tsv,
    write_files,
    write_zeek_directory,
)
from tests.service.harness import ServiceHarness
from tests.tables import run_idscore

SCANNER = "192.0.2.66"


def build_normal_records(record_count):
    return [
        record | {"duration": 0.1 + index % 97 / 100, "orig_ip_bytes": 248 + index * 7 % 400}
        for index, record in enumerate(build_conn_records(record_count))
    ]


def build_scan_records(record_count, first_index):
    scan = {"id.orig_h": SCANNER, "conn_state": "S0", "duration": 0, "orig_pkts": 1, "orig_ip_bytes": 44}
    return [
        record | scan | {"id.resp_p": index + 1, "resp_pkts": 0, "resp_ip_bytes": 0}
        for index, record in enumerate(build_conn_records(record_count, first_index))
    ]


def write_day_directory(directory, records):
    write_files(directory, {"fast.log": FAST_LOG})
    return write_zeek_directory(directory, records) + 1


def read_flows(path, output_directory):
    result = run_idscore("flows", path, "--out", output_directory / "out.jsonl")
    return list(map(json.loads, (output_directory / "out.jsonl").read_text().splitlines())), result.stderr


@pytest.fixture(scope="module")
def zeek_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zeek")
    line_count = write_day_directory(directory / "day", build_normal_records(3000))
    result = run_idscore("train", f"benign={directory / 'day'}", "--out", directory / "model")
    assert f"Not used: {line_count} {NON_FLOW_REASON}." in result.stderr
    return directory / "model"


def test_detect_and_the_service_report_the_scan_in_a_day_directory(zeek_model, tmp_path):
    harness = ServiceHarness(Bundle.open(Storage(), str(zeek_model)), tmp_path)
    line_count = write_day_directory(
        harness.input_directory / "day", build_normal_records(300) + build_scan_records(200, 300)
    )
    result = run_idscore("detect", zeek_model, harness.input_directory / "day")
    assert SCANNER in {json.loads(line)["src_ip"] for line in result.stdout.splitlines()}
    assert "500 records" in result.stderr and "Warning" not in result.stderr

    harness.poll_after(10, 100)
    harness.poll_until_idle()
    assert harness.read_alerts() == sorted(result.stdout.encode().splitlines())
    assert harness.get_metric("skipped_total", source="inputs", reason=NON_FLOW_REASON) == line_count
    assert harness.get_metric("files_total", outcome="broken") == 0
    assert harness.get_metric("files_total", outcome="incompatible") == 0


def test_flows_writes_logs_that_differ_in_optional_columns(tmp_path):
    first, second = build_conn_records(2)
    logs = format_tsv("conn", [first | {"missed_bytes": 3}]) + format_tsv("conn", [second | {"pcr": 0.5}])
    write_files(tmp_path, {"conn.log": logs})
    records, summary = read_flows(tmp_path / "conn.log", tmp_path)
    assert [(record["src_port"], record["missed_bytes"]) for record in records] == [(40000, 3), (40001, None)]
    assert "are not written: pcr." in summary


FIRST_ROW = {"src_ip": "192.0.2.7", "dst_ip": "198.51.100.9", "dst_port": 80, "src_packets": 5}


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("path", "row_count", "first_row"),
    [
        ("zeek-concatenated-two-versions/conn.log", 6, FIRST_ROW),
        ("zeek-conn-long/logs", 1, FIRST_ROW | {"duration": 2000}),
        ("zeek-day-directory-conn-summary/2023-11-14", 3, FIRST_ROW),
        ("zeek-day-directory-tsv/2023-11-14", 3, FIRST_ROW),
        ("zeek-ip-proto/conn.log", 2, {"protocol": 50}),
        ("zeek-mixed-stream/sensor.json", 3, FIRST_ROW),
        ("zeek-trailing-tab/conn.log", 3, {"dst_port": 443, "dst_bytes": 1068}),
        ("zeek-underscore-keys/conn.log", 3, FIRST_ROW),
    ],
)
def test_zeek_case_gives_expected_flows(shared_directory, tmp_path, path, row_count, first_row):
    records, summary = read_flows(shared_directory / "cases/inputs" / path, tmp_path)
    assert len(records) == row_count and "Warning" not in summary
    assert {name: records[0][name] for name in first_row} == first_row
    assert datetime.fromisoformat(records[0]["start"]).timestamp() // 10 == 170000000

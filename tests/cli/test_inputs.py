"""Training and scoring of each input format through the CLI."""

import json
import random
import subprocess
import threading
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from idscore.api.sources import ReaderSettings
from idscore.detection.bundle import Bundle
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from tests.ingest.tables.test_layouts import format_json_lines
from tests.tables import build_idscore_command, run_idscore

TCP_FLAGS_BY_STATE = {
    "SF": ("1b", "1b"),
    "S0": ("02", "00"),
    "REJ": ("02", "14"),
    "S1": ("1a", "1a"),
    "RSTR": ("1a", "1e"),
    "RSTO": ("1e", "1a"),
}
PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp"}


def to_zeek_record(flow):
    columns_by_zeek_field = {
        "id.orig_h": "src_ip",
        "id.orig_p": "src_port",
        "id.resp_h": "dst_ip",
        "id.resp_p": "dst_port",
        "orig_pkts": "src_packets",
        "resp_pkts": "dst_packets",
        "duration": "duration",
        "orig_ip_bytes": "src_bytes",
        "resp_ip_bytes": "dst_bytes",
        "conn_state": "state",
    }
    base_fields = {"ts": flow["start"].timestamp(), "proto": PROTOCOLS[flow["protocol"]]}
    return base_fields | {key: flow[name] for key, name in columns_by_zeek_field.items()}


def to_eve_event(flow):
    flow_fields = {"start": flow["start"].isoformat(), "end": flow["end"].isoformat()}
    for side, direction in (("src", "toserver"), ("dst", "toclient")):
        flow_fields[f"pkts_{direction}"] = flow[f"{side}_packets"]
        flow_fields[f"bytes_{direction}"] = flow[f"{side}_bytes"] + 14 * flow[f"{side}_packets"]
    event = {
        "timestamp": flow_fields["end"],
        "event_type": "flow",
        "proto": PROTOCOLS[flow["protocol"]].upper(),
    }
    event |= {"src_ip": flow["src_ip"], "dest_ip": flow["dst_ip"], "flow": flow_fields}
    if flow["protocol"] == 1:
        return event | {"icmp_type": flow["src_port"], "icmp_code": flow["dst_port"]}
    flags = dict(
        zip(
            ("tcp_flags_ts", "tcp_flags_tc"), TCP_FLAGS_BY_STATE.get(flow["state"], ("00", "00")), strict=True
        )
    )
    return event | {"src_port": flow["src_port"], "dest_port": flow["dst_port"], "tcp": flags}


@pytest.fixture(scope="module")
def logs(synthetic_directory, tmp_path_factory):
    """A directory with the live capture's flows, written in the log formats of Zeek and Suricata."""
    entries = resolve_inputs(Storage(), [str(synthetic_directory / "live.pcap")])
    flows = pa.Table.from_batches(
        read_batches(Storage(), entries, ReaderSettings(), ReadStatistics())
    ).to_pylist()
    zeek_records, directory = list(map(to_zeek_record, flows)), tmp_path_factory.mktemp("logs")
    rows = [["#fields", *zeek_records[0]], *(map(str, row.values()) for row in zeek_records)]
    (directory / "conn.log").write_text("".join("\t".join(row) + "\n" for row in rows))
    (directory / "conn.json").write_text(format_json_lines(*zeek_records))
    (directory / "eve.json").write_text(format_json_lines(*map(to_eve_event, flows)))
    return directory


@pytest.fixture(scope="module")
def zeek_compatible_model(synthetic_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("zeek-compatible")
    sources = [f"{path.stem}={path}" for path in sorted((synthetic_directory / "train").iterdir())]
    run_idscore("train", *sources, "--keep-to", "zeek", "--out", directory / "model")
    return directory / "model"


def score_file(model, path, directory):
    run_idscore("score", model, path, "--out", directory / "scores.parquet")
    return parquet.read_table(directory / "scores.parquet").to_pydict()


def compute_alert_rate(score_columns, is_attack):
    pairs = zip(score_columns["alert"], score_columns["source_file"], strict=True)
    alerts = [alert for alert, file in pairs if ("Attack_Data_Master" in file) == is_attack]
    return sum(alerts) / len(alerts)


def test_zeek_compatible_model_gives_same_alerts_for_logs_and_capture(
    zeek_compatible_model, synthetic_directory, logs, tmp_path
):
    expected = score_file(zeek_compatible_model, synthetic_directory / "live.pcap", tmp_path)
    assert any(expected["alert"])
    for name in ("conn.log", "conn.json", "eve.json"):
        np.testing.assert_array_equal(
            score_file(zeek_compatible_model, logs / name, tmp_path)["alert"], expected["alert"], name
        )


@pytest.mark.parametrize("name", ["conn.log", "eve.json"])
def test_capture_model_rejects_logs_and_names_missing_columns(model, logs, name):
    result = run_idscore("detect", model, logs / name, status=1)
    assert name in result.stderr and "dst_gap_max" in result.stderr
    assert not result.stdout


def test_piped_log_produces_alerts_before_pipe_closes(zeek_compatible_model, logs):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(build_idscore_command("detect", zeek_compatible_model, "-"), **pipes) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        process.stdin.write((logs / "conn.json").read_bytes())
        process.stdin.flush()
        first_line = process.stdout.readline()
        watchdog.cancel()
        process.communicate()
    assert json.loads(first_line)["event_type"] == "alert"
    assert process.returncode == 0


def write_access_log(path, seed, line_count, queries):
    rng, path_segments = random.Random(seed), ["shop", "cart", "news", "help", "item", "list", "blog", "find"]
    with path.open("w") as log:
        for second in range(line_count):
            timestamp = datetime.fromtimestamp(1_700_000_000 + second, UTC).strftime(
                "%d/%b/%Y:%H:%M:%S +0000"
            )
            page = "/".join(rng.choices(path_segments, k=rng.randrange(1, 6)))
            request = f"GET /{page}?q={rng.choice(queries)} HTTP/1.1"
            log.write(
                f'10.0.{seed}.{rng.randrange(256)} - - [{timestamp}] "{request}" 200 {rng.randrange(9999)}\n'
            )
    return path


def test_model_trained_on_text_logs_detects_attack_queries(tmp_path):
    benign_queries, attack_queries = (
        ["shoes", "red%20hat", "17"],
        ["1%27%20union%20select", "../../etc/passwd"],
    )
    benign = write_access_log(tmp_path / "benign.log", 1, 2000, benign_queries)
    attack = write_access_log(tmp_path / "attack.log", 2, 300, attack_queries)
    run_idscore("train", f"benign={benign}", f"injection={attack}", "--out", tmp_path / "model")
    for queries, min_alerts, max_alerts in ((benign_queries, 0, 4), (attack_queries, 196, 200)):
        test_log = write_access_log(tmp_path / "fresh.log", 3, 200, queries)
        assert min_alerts <= sum(score_file(tmp_path / "model", test_log, tmp_path)["alert"]) <= max_alerts
    assert json.loads(run_idscore("detect", tmp_path / "model", test_log).stdout.splitlines()[0])["alert"]


@pytest.mark.public_data
def test_adfa_archive_trains_and_scores_without_explicit_labels(shared_directory, tmp_path):
    archive = shared_directory / "data/benchmarks/adfa-ld/ADFA-LD.tar.xz"
    run_idscore("train", archive, "--out", tmp_path / "model", "--false-positive-rate", 0.01)
    score_columns = score_file(tmp_path / "model", archive, tmp_path)
    assert len(set(score_columns["source_file"])) == 5951
    # The scored rows include the training rows, so this checks the pipeline and does not measure accuracy.
    assert compute_alert_rate(score_columns, True) > 0.5 > 0.03 > compute_alert_rate(score_columns, False)


@pytest.mark.public_data
def test_ctu13_and_unsw_nb15_train_on_common_columns(shared_directory, tmp_path):
    tables = [
        shared_directory / "data/benchmarks" / name
        for name in ("ctu13/test.binetflow.gz", "unsw-nb15/test.csv.gz")
    ]
    result = run_idscore("train", *tables, "--out", tmp_path / "model")
    assert "Dropped, as" in result.stderr and "sttl" in result.stderr
    bundle = Bundle.open(Storage(), str(tmp_path / "model"))
    shared_columns = ["duration", "protocol", "protocol_name", "src_bytes", "dst_bytes"]
    for table in tables:
        batch = next(
            read_batches(
                Storage(), resolve_inputs(Storage(), [str(table)]), bundle.reader_settings, ReadStatistics()
            )
        )
        assert (bundle.score(batch.select(shared_columns)).score == bundle.score(batch).score).all()
        assert bundle.score(batch).alert.any()


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("name", "expected_row_count"),
    [("zeek-conn.tsv.log", 141), ("zeek-conn.json.log", 300), ("suricata-eve.json", 30)],
)
def test_zeek_compatible_model_scores_real_logs(
    zeek_compatible_model, shared_directory, tmp_path, name, expected_row_count
):
    assert (
        len(score_file(zeek_compatible_model, shared_directory / "data/tables" / name, tmp_path)["score"])
        == expected_row_count
    )


@pytest.mark.parametrize(
    ("content", "cause"), [("", "is empty"), ("Some notes.\n", "unrecognized file format")]
)
def test_empty_or_unknown_file_fails_with_file_name(tmp_path, content, cause):
    (tmp_path / "day.pcap").write_text(content)
    message = run_idscore("flows", tmp_path / "day.pcap", "--out", tmp_path / "flows.csv", status=1).stderr
    assert "day.pcap" in message and cause in " ".join(message.split())


def test_identifier_column_is_reported_and_unseen_category_is_scored(tmp_path):
    rows = [f"{index}x,web,{index},benign" for index in range(400)] + [
        f"{index}y,shell,{index},worm" for index in range(100)
    ]
    (tmp_path / "old.csv").write_text("\n".join(["ticket_id,service,size,label", *rows]))
    (tmp_path / "new.csv").write_text("ticket_id,service,size\n1z,gopher,5\n2z,shell,5\n")
    assert "ticket_id" in run_idscore("train", tmp_path / "old.csv", "--out", tmp_path / "model").stderr
    score_columns = score_file(tmp_path / "model", tmp_path / "new.csv", tmp_path)
    assert len(score_columns["score"]) == 2 and score_columns["alert"][1]

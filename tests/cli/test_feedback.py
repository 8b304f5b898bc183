"""End-to-end feedback on synthetic traffic: detect, record verdicts, retrain, and detect on another day."""

import json
from urllib.parse import quote_plus

import pytest

from idscore.synthetic import protocol_messages
from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, WEB_SERVER, WEB_SERVER_NAME, add_benign_traffic
from idscore.synthetic.pcap_builder import CLIENT, SERVER, CaptureBuilder, Conversation
from tests.tables import run_idscore, write_manifest

START_TIME, SECONDS_PER_DAY = 1_736_154_000, 86_400
BACKUP_HOST, REPORTING_HOST, SCANNER_HOST, INJECTION_HOST = (f"203.0.113.{host}" for host in range(210, 214))
FALSE_POSITIVE_SOURCES = {BACKUP_HOST, REPORTING_HOST}


def add_backup_traffic(capture):
    random, start_time = capture.random, capture.sample_time(before_end=100)
    for index in range(3):
        messages = [(SERVER, 0.01, b"@RSYNCD: 31.0\n"), (CLIENT, 0.01, b"@RSYNCD: 31.0\nnightly\n")]
        messages += [(CLIENT, random.uniform(0.2, 0.5), random.randbytes(random.randint(30_000, 50_000)))] * 4
        Conversation(capture, start_time + 20 * index, BACKUP_HOST, "198.51.100.9", 873).exchange_messages(
            messages
        )


def add_reporting_traffic(capture):
    """Add a legitimate reporting tool that sends SQL to the web server."""
    random, start_time = capture.random, capture.sample_time(before_end=100)
    for index in range(3):
        query = f"'sales' UNION SELECT name, total FROM orders ORDER BY {random.randint(1, 99)} --"
        target = f"/search?q={quote_plus(query)}"
        messages = protocol_messages.build_http_exchange(
            random, WEB_SERVER_NAME, target, "200 OK", protocol_messages.build_html_page(random)
        )
        Conversation(capture, start_time + 20 * index, REPORTING_HOST, WEB_SERVER, 80).exchange_messages(
            messages
        )


def write_daily_capture(directory, day_index):
    capture = CaptureBuilder(f"day {day_index}", START_TIME + day_index * SECONDS_PER_DAY, 600)
    add_benign_traffic(capture, 300)
    add_backup_traffic(capture)
    add_reporting_traffic(capture)
    ATTACK_GENERATORS["port-scan"](capture, SCANNER_HOST, 300)
    ATTACK_GENERATORS["sql-injection"](capture, INJECTION_HOST, 40)
    capture.write(directory / f"day-{day_index}.pcap")
    return directory / f"day-{day_index}.pcap"


def write_training_captures(directory, activity_count, with_attacks):
    benign = CaptureBuilder("benign", START_TIME, activity_count)
    add_benign_traffic(benign, activity_count)
    benign.write(directory / "benign.pcap")
    sources = [f"benign={directory}/benign.pcap"]
    for family in ("port-scan", "sql-injection") if with_attacks else ():
        attack = CaptureBuilder(family, START_TIME, 3600)
        for source in EXTERNAL_CLIENTS[:5]:
            ATTACK_GENERATORS[family](attack, source, 60)
        attack.write(directory / f"{family}.pcap")
        sources.append(f"{family}={directory}/{family}.pcap")
    return sources


def to_source_specs(sources):
    return [{"url": url, "label": label} for label, url in (source.split("=") for source in sources)]


def detect_incidents(model, capture, *options):
    """Run `idscore detect`, and return {source address: {incident id: flow count}}."""
    incidents = {}
    for alert in map(json.loads, run_idscore("detect", model, capture, *options).stdout.splitlines()):
        metadata = alert["alert"]["metadata"]
        incidents.setdefault(alert["src_ip"], {})[metadata["incident_id"][0]] = int(metadata["flow_count"][0])
    return incidents


def clear_false_positives(old_model, daily_captures, directory):
    """Write the first day's cases, and verdicts that clear its false positives. Return its incidents."""
    incidents_before = detect_incidents(old_model, daily_captures[0], "--cases", directory / "cases")
    assert (
        FALSE_POSITIVE_SOURCES | {SCANNER_HOST}
        <= incidents_before.keys() & detect_incidents(old_model, daily_captures[1]).keys()
    )
    lines = [
        f"{incident},False Positive\n"
        for source in FALSE_POSITIVE_SOURCES
        for incident in incidents_before[source]
    ]
    (directory / "verdicts.csv").write_text("".join(["incident_id,verdict\n", *lines]))
    return incidents_before


def assert_only_cleared_sources_stop_alerting(new_model, summary, daily_captures, incidents_before, labels):
    assert "benign records of incidents that nobody has cleared" in summary
    assert (
        f"Verdicts: {sum(len(incidents_before[source]) for source in FALSE_POSITIVE_SOURCES)} incident"
        in summary
    )
    # The second day's six flows differ in size and connection state, so one may match no cleared flow.
    for capture, max_alerting_flows in zip(daily_captures, (0, 1), strict=True):
        incidents_after = detect_incidents(new_model, capture)
        assert (
            sum(sum(incidents_after.get(source, {}).values()) for source in FALSE_POSITIVE_SOURCES)
            <= max_alerting_flows
        )
        for attacker in {SCANNER_HOST, INJECTION_HOST} if labels == "attacks" else {SCANNER_HOST}:
            assert sum(incidents_after[attacker].values()) >= 0.9 * sum(incidents_before[attacker].values())


@pytest.mark.parametrize(
    ("activity_count", "labels"),
    [
        pytest.param(1500, "attacks", marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
        (1500, "benign"),
        pytest.param(19_000, "benign", marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
    ],
)
def test_cleared_false_positive_stops_alerting_and_uncleared_attack_continues(
    tmp_path, activity_count, labels
):
    sources = write_training_captures(tmp_path, activity_count, labels == "attacks")
    daily_captures = write_daily_capture(tmp_path, 1), write_daily_capture(tmp_path, 2)
    run_idscore("train", *sources, "--out", tmp_path / "old")
    incidents_before = clear_false_positives(tmp_path / "old", daily_captures, tmp_path)
    feedback = "--cases", tmp_path / "cases", "--verdicts", tmp_path / "verdicts.csv"
    summary = run_idscore(
        "train", *sources, f"benign={daily_captures[0]}", *feedback, "--out", tmp_path / "new"
    ).stderr
    assert_only_cleared_sources_stop_alerting(
        tmp_path / "new", summary, daily_captures, incidents_before, labels
    )


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_six_cleared_flows_stop_alerting_among_50000_labelled_rows(tmp_path):
    """A large row count could outweigh a verdict. The small model avoids minutes of training."""
    sources = to_source_specs(write_training_captures(tmp_path, 19_000, with_attacks=True))
    daily_captures = write_daily_capture(tmp_path, 1), write_daily_capture(tmp_path, 2)
    tree = {"maxDepth": 0, "modelTemplate": {"candidates": ["network", "boosted"], "budget": 30}}
    old_model = run_idscore("run", write_manifest(tmp_path / "old.yaml", sources, tree=tree)).stdout.strip()
    incidents_before = clear_false_positives(old_model, daily_captures, tmp_path)
    sources.append({"url": str(daily_captures[0]), "label": "benign"})
    feedback = {"cases": [{"url": "cases"}], "verdictsFrom": "verdicts.csv"}
    result = run_idscore("run", write_manifest(tmp_path / "new.yaml", sources, dataset=feedback, tree=tree))
    assert_only_cleared_sources_stop_alerting(
        result.stdout.strip(), result.stderr, daily_captures, incidents_before, "attacks"
    )


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("labels", ["attacks", "benign"])
def test_retraining_after_verdicts_passes_gate(tmp_path, labels):
    sources = to_source_specs(write_training_captures(tmp_path, 1500, labels == "attacks"))
    reviewed_capture = write_daily_capture(tmp_path, 1)
    old_model = run_idscore("run", write_manifest(tmp_path / "old.yaml", sources)).stdout.strip()
    incidents = detect_incidents(
        old_model, reviewed_capture, "--cases", tmp_path / "store/state/acme/office/cases"
    )
    verdicts = [
        {"incident": incident_id, "label": "benign"}
        for host in (BACKUP_HOST, REPORTING_HOST)
        for incident_id in incidents[host]
    ]
    sources.append({"url": str(reviewed_capture), "label": "benign"})
    manifest = write_manifest(tmp_path / "new.yaml", sources, dataset={"verdicts": verdicts})
    result = run_idscore("run", manifest, "--against", old_model)
    assert "No worse" in result.stderr
    alerting_hosts = detect_incidents(result.stdout.strip(), reviewed_capture).keys()
    assert alerting_hosts & {BACKUP_HOST, REPORTING_HOST, SCANNER_HOST} == {SCANNER_HOST}


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_confirmed_anomaly_becomes_family_of_benign_only_detector(tmp_path):
    sources = write_training_captures(tmp_path, 400, with_attacks=False)
    run_idscore("train", *sources, "--out", tmp_path / "old")
    (incident,) = detect_incidents(
        tmp_path / "old", write_daily_capture(tmp_path, 1), "--cases", tmp_path / "cases"
    )[BACKUP_HOST]
    (tmp_path / "verdicts.csv").write_text(f"incident_id,verdict\n{incident},theft\n")
    feedback = "--cases", tmp_path / "cases", "--verdicts", tmp_path / "verdicts.csv"
    run_idscore("train", *sources, *feedback, "--out", tmp_path / "new")
    lines = run_idscore("detect", tmp_path / "new", write_daily_capture(tmp_path, 2)).stdout.splitlines()
    assert {json.loads(line)["src_ip"] for line in lines if "IDSCORE theft" in line} == {BACKUP_HOST}

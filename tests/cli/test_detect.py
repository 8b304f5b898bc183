import gzip
import json
import re
import signal
import subprocess
from collections import Counter

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.polling import wait_until
from tests.service.traffic import IDSCORE_COMMAND, drop_metadata, get_metadata, rotate_capture, run_detect
from tests.tables import write_manifest


@pytest.fixture(scope="module")
def baseline_result(model, synthetic_directory):
    return run_detect(model, synthetic_directory / "live.pcap", check=True)


def test_detect_groups_each_attack_into_incidents_with_evidence(baseline_result, synthetic_directory):
    lines = baseline_result.stdout.splitlines()
    for family, source in LIVE_ATTACKERS.items():
        family_lines = [
            line
            for line in lines
            if (json.loads(line)["src_ip"], get_metadata(line, "family")) == (source, family)
        ]
        assert len(family_lines) == (2 if family == "beacon" else 1), family  # Beacons span two windows.
        assert all(
            get_metadata(line, "evidence") and json.loads(line)["community_id"] for line in family_lines
        )
    assert {get_metadata(line, "stream") for line in lines} == {str(synthetic_directory)}
    assert f"Found {len(lines)} incidents" in baseline_result.stderr.decode()


def test_detect_output_omits_password_in_traffic(model, synthetic_directory):
    capture = (synthetic_directory / "live.pcap").read_bytes().replace(b"HTTP/1.1", b"hunter22")
    result = run_detect(model, "-", input=capture, check=True)
    assert b"hunter22" in capture and b"sql-injection" in result.stdout
    assert b"hunter" not in result.stdout + result.stderr


def test_manifest_settings_suppress_records_and_show_payloads(
    baseline_result, model, synthetic_directory, tmp_path
):
    rules = [
        {"name": "low ports", "sources": ["203.0.113.200/29"], "ports": list(range(100, 356))},
        {"name": "logins", "families": ["Brute Force", "bruteforse"]},
    ]
    manifest = write_manifest(
        tmp_path / "a.yaml", [{"url": "-"}], detector={"suppress": rules, "showPayloads": True}
    )
    result = run_detect(
        model, synthetic_directory / "live.pcap", "--manifest", manifest, "--cases", tmp_path, check=True
    )
    lines, summary = result.stdout.splitlines(), result.stderr.decode()
    suppressed_counts = [int(count) for count in re.findall(r"Suppressed by .*: (\d+) record", summary)]
    flow_counts = [
        sum(int(get_metadata(line, "flow_count")) for line in output_lines)
        for output_lines in (baseline_result.stdout.splitlines(), lines)
    ]
    assert (
        len(suppressed_counts) == 2
        and min(suppressed_counts) > 0
        and sum(suppressed_counts) == flow_counts[0] - flow_counts[1]
    )
    lines_by_source_and_family = {
        (json.loads(line)["src_ip"], get_metadata(line, "family")): line for line in lines
    }
    assert (LIVE_ATTACKERS["port-scan"], "port-scan") in lines_by_source_and_family
    assert (
        "brute-force" not in {family for _, family in lines_by_source_and_family}
        and "no family bruteforse" in summary
    )
    assert "%27" in get_metadata(
        lines_by_source_and_family[LIVE_ATTACKERS["sql-injection"], "sql-injection"], "evidence"
    )
    assert b"%27" not in baseline_result.stdout
    case_incident_ids = pa.concat_tables(map(pq.read_table, tmp_path.glob("*/records-*")))[
        "incident_id"
    ].to_pylist()
    assert Counter(case_incident_ids) > Counter(
        {get_metadata(line, "incident_id"): int(get_metadata(line, "flow_count")) for line in lines}
    )
    assert len(case_incident_ids) == flow_counts[0]


def test_rotated_files_give_same_alerts_despite_invalid_file(
    baseline_result, model, synthetic_directory, tmp_path
):
    for index, part in enumerate(rotate_capture(synthetic_directory / "live.pcap", 12)):
        (tmp_path / f"cap{index}.gz").write_bytes(gzip.compress(part, 1))
    (tmp_path / "cap3-notes.csv").write_text("colour,weight\nred,1\n")
    result = run_detect(model, tmp_path, "--stream", synthetic_directory)
    assert drop_metadata(result.stdout.splitlines(), "source_file") == drop_metadata(
        baseline_result.stdout.splitlines(), "source_file"
    )
    assert result.returncode == 1
    assert b"cap3-notes.csv" in result.stderr


def test_piped_input_emits_closed_incidents_and_flushes_after_sigint(
    baseline_result, model, synthetic_directory, tmp_path
):
    command = [*IDSCORE_COMMAND, "detect", model, "-", "--stream", synthetic_directory, "--cases", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((synthetic_directory / "live.pcap").read_bytes())
        process.stdin.flush()
        first_line = process.stdout.readline()
        # The incident's case is written while the pipe is still open.
        wait_until(lambda: list(tmp_path.glob("*/incidents-*")))
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        output = first_line + process.stdout.read()
    assert process.returncode == 0
    assert output == baseline_result.stdout.replace(str(synthetic_directory / "live.pcap").encode(), b"-")


@pytest.mark.public_data
def test_alerts_from_capture_and_nsl_kdd_match_suricata_schema(baseline_result, shared_directory, tmp_path):
    schema = json.loads(
        gzip.decompress((shared_directory / "schemas/suricata-eve.schema.json.gz").read_bytes())
    )
    table = shared_directory / "data/benchmarks/nsl-kdd/KDDTest+.txt.gz"
    subprocess.run([*IDSCORE_COMMAND, "train", table, "--out", tmp_path / "model"], check=True)
    nsl_kdd_lines = run_detect(tmp_path / "model", table, check=True).stdout.splitlines()
    validator = jsonschema.Draft202012Validator(schema)
    for line in [*baseline_result.stdout.splitlines(), *nsl_kdd_lines]:
        validator.validate(json.loads(line))
    assert len({get_metadata(line, "incident_id") for line in nsl_kdd_lines}) == len(nsl_kdd_lines) > 5

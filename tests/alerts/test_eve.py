import gzip
import json
from dataclasses import replace

import jsonschema
import pytest

from idscore.alerts.event_time_windows import NO_TIME
from idscore.alerts.formats.eve import format_incident, get_signature_id
from idscore.alerts.incident import Incident
from idscore.feedback.case_store import MANY_SOURCES

START_TIME = 1_736_154_000_000_000
MINIMAL_PEAK = {"model": "m1", "cluster": "2-0", "evidence": [], "source_file": "a.csv"}
FLOW_PEAK = {
    **MINIMAL_PEAK,
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dst_ip": "10.0.0.2",
    "dst_port": 22,
    "protocol": 6,
    "community_id": "1:abc=",
    "src_packets": 3,
    "dst_packets": 0,
    "evidence": ["duration is 0"],
}
SCAN_INCIDENT = Incident(
    "0a1b",
    "sensor",
    START_TIME,
    "scan",
    "10.0.0.1",
    7,
    START_TIME,
    START_TIME + 1_500_000,
    2.5,
    41,
    FLOW_PEAK,
)
UNTIMED_INCIDENT = replace(
    SCAN_INCIDENT, window=NO_TIME, first_time=NO_TIME, last_time=NO_TIME, source=None, peak=MINIMAL_PEAK
)
PING_INCIDENT = replace(SCAN_INCIDENT, peak={**FLOW_PEAK, "protocol": 1, "src_port": 8, "dst_port": 0})
TABLE_INCIDENT = replace(
    SCAN_INCIDENT, peak={**FLOW_PEAK, "protocol": "udp", "dst_port": 53.0, "src_bytes": "1.2 M"}
)
EDGE_CASE_INCIDENT = replace(
    SCAN_INCIDENT, family='a "b"\nc', source=MANY_SOURCES, first_time=-(2**61), last_time=2**61
)


def render_event(incident):
    return json.loads(format_incident(incident))


def test_alert_contains_the_incident_and_its_peak_flow():
    alert = render_event(SCAN_INCIDENT)
    assert alert["timestamp"] == "2025-01-06T09:00:00.000000+0000"
    assert [alert[key] for key in ("src_ip", "dest_ip", "dest_port", "proto", "community_id")] == [
        *("10.0.0.1", "10.0.0.2", 22, "TCP", "1:abc=")
    ]
    assert alert["flow"] == {"pkts_toserver": 3, "pkts_toclient": 0}
    assert alert["alert"]["metadata"] == {
        "incident_id": ["0a1b"],
        "family": ["scan"],
        "score": ["2.500"],
        "flow_count": ["7"],
        "first_seen": ["2025-01-06T09:00:00.000000+0000"],
        "last_seen": ["2025-01-06T09:00:01.500000+0000"],
        "stream": ["sensor"],
        "source_file": ["a.csv"],
        "model": ["m1"],
        "cluster": ["2-0"],
        "evidence": ["duration is 0"],
    }


def test_untimed_incident_is_identified_by_record_number():
    alert = render_event(UNTIMED_INCIDENT)
    assert alert.keys() == {"timestamp", "event_type", "alert"}
    assert alert["timestamp"] == "1970-01-01T00:00:00.000000+0000"
    assert alert["alert"]["metadata"]["record"] == ["42"]


def test_icmp_alert_has_type_and_code_instead_of_ports():
    alert = render_event(PING_INCIDENT)
    assert (alert["proto"], alert["icmp_type"], alert["icmp_code"]) == ("ICMP", 8, 0)
    assert "src_port" not in alert


def test_family_with_control_characters_is_escaped():
    assert format_incident(EDGE_CASE_INCIDENT).count(b"\n") == 1
    assert render_event(EDGE_CASE_INCIDENT)["alert"]["metadata"]["family"] == [EDGE_CASE_INCIDENT.family]


def test_signature_ids_are_stable():
    assert (get_signature_id("port-scan"), get_signature_id("anomaly")) == (1701694, 1875299)


@pytest.mark.public_data
@pytest.mark.parametrize(
    "incident", [SCAN_INCIDENT, UNTIMED_INCIDENT, PING_INCIDENT, TABLE_INCIDENT, EDGE_CASE_INCIDENT]
)
def test_alerts_validate_against_the_eve_schema(shared_directory, incident):
    schema = json.loads(
        gzip.decompress((shared_directory / "schemas/suricata-eve.schema.json.gz").read_bytes())
    )
    jsonschema.Draft202012Validator(schema).validate(render_event(incident))

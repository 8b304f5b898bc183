import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.api.sources import SourceSpec
from idscore.errors import InputError
from idscore.records.labels import normalize_label
from idscore.records.read_statistics import ReadStatistics
from tests.ingest.reading import CUSTOM_CSV, read_column

FLOWS = """\
start,duration,src_ip,src_port,dst_ip,dst_port,protocol
2024-07-01 10:00:00,5,10.0.0.1,1000,10.0.9.9,80,6
2024-07-01 10:10:00,5,10.0.9.9,80,10.0.0.1,1001,6
2024-07-01 11:00:00,5,10.0.0.1,1000,10.0.9.9,80,6
2024-07-01 10:00:00,5,2001:db8::1,1000,2001:db8::2,22,6
"""


@pytest.mark.parametrize(
    ("label", "aliases"),
    [
        ("benign", [" BENIGN ", "Normal", "normal.", "0", "0.0", "False", "flow=From-Normal-V42-Jist"]),
        ("attack", ["1", "1.0", "TRUE"]),
        (None, ["", "-", "Unknown", "Background", "flow=Background-UDP", "flow=To-Normal-V42"]),
        ("smurf.", [" smurf. "]),
        ("flow=From-Botnet-V42-UDP", ["flow=From-Botnet-V42-UDP"]),
        ("abnormal", ["abnormal"]),
    ],
)
def test_normalize_label_maps_aliases_to_one_label(label, aliases):
    assert set(map(normalize_label, aliases)) == {label}


def test_class_column_overrides_binary_column_unless_blank():
    table = "size,label,attack_cat\n1,0,\n1,1,\n1,1, Fuzzers\n1,0,Worms\n1,,\n"
    assert read_column("label", table) == ["benign", "attack", "Fuzzers", "benign", None]
    assert read_column("label", "size,attack,label\n1,1,DoS\n") == ["DoS"]


def test_benign_binary_label_overrides_the_detailed_label():
    table = "size,label,detailed-label\n1,Benign,Video-call\n1,Malicious,Remote-shell\n1,Malicious,none\n"
    assert read_column("label", table) == ["benign", "Remote-shell", "Malicious"]


def test_type_column_is_a_label_only_if_consistent_with_labels():
    assert read_column("label", "size,label,type\n1,0,normal\n1,1,xss\n") == ["benign", "xss"]
    assert read_column("type", "size,label,type\n1,0,web\n1,1,mail\n") == ["web", "mail"]


def test_source_label_applies_to_all_records():
    assert read_column("label", CUSTOM_CSV, source=SourceSpec(url="x", label="Normal")) == ["benign"] * 3


def apply_rules(directory, rules, statistics=None, **source_fields):
    """Write the string `rules` to a file in `directory`, and return the labels that it gives to FLOWS."""
    (directory / "rules").write_text(rules)
    source = SourceSpec(url="flows", labels_from=str(directory / "rules"), **source_fields)
    return read_column("label", FLOWS, source=source, statistics=statistics)


def test_rules_match_either_direction_within_local_time_range(tmp_path):
    rules = "src_ip,dst_port,start,end,label\n10.0.0.1,80,2024-07-01 12:00:03,2024-07-01 12:30:00,scan\n"
    assert apply_rules(tmp_path, rules, labels_time_zone="Europe/Prague") == ["scan", "scan", None, None]
    assert apply_rules(tmp_path, rules, labels_time_zone="+02:00", label="benign") == [
        "scan",
        "scan",
        "benign",
        "benign",
    ]
    with pytest.raises(InputError, match=r"matches no record.*labelsTimeZone \(UTC\)"):
        apply_rules(tmp_path, rules)
    with pytest.raises(InputError, match="not a time zone"):
        apply_rules(tmp_path, rules, labels_time_zone="Mars/Base")


# (port, start, duration), with times in units of 5 s.
INTERVALS = st.lists(st.tuples(st.integers(1, 2), st.integers(0, 12), st.sampled_from([0, 1, 9])), min_size=1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(INTERVALS, INTERVALS)
def test_rule_matcher_agrees_with_brute_force_search(tmp_path_factory, rules, flows):
    def format_csv(intervals):
        lines = (
            f"{port},{10**9 + 5 * start},{5 * duration},r{index}\n"
            for index, (port, start, duration) in enumerate(intervals)
        )
        return "dst_port,start,duration,label\n" + "".join(lines)

    flows, statistics, path = (
        [*flows, rules[0]],
        ReadStatistics(),
        tmp_path_factory.mktemp("labels") / "rules",
    )
    path.write_text(format_csv(rules))
    matches_by_flow = [
        [
            index
            for index, (rule_port, rule_start, rule_duration) in enumerate(rules)
            if rule_port == flow_port and -flow_duration <= flow_start - rule_start <= rule_duration
        ]
        for flow_port, flow_start, flow_duration in flows
    ]
    source = SourceSpec(url="flows", label="benign", labels_from=str(path))
    labels = read_column("label", format_csv(flows), source=source, statistics=statistics)
    assert labels == [f"r{matches[0]}" if matches else "benign" for matches in matches_by_flow]
    unmatched_count = len(rules) - len(set().union(*matches_by_flow))
    reported_counts = [int(warning.split()[0]) for warning in statistics.warnings]
    assert reported_counts == [unmatched_count] * bool(unmatched_count)


def test_most_specific_rule_is_selected_and_unmatched_rules_are_reported(tmp_path):
    statistics = ReadStatistics()
    rules = (
        "src_ip,src_port,label\n10.0.0.0/24,*,wide\n10.0.0.1,1001,narrow\n2001:DB8:0::2,,six\n1.1.1.1,,idle\n"
    )
    assert apply_rules(tmp_path, rules, statistics) == ["wide", "narrow", "wide", "six"]
    assert "1 of the 4 rules" in statistics.warnings[0]
    assert "src_ip 1.1.1.1" in statistics.warnings[0]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("src_ip,label\nattacker,scan\n", "not an address or CIDR"),
        ("src_ip,size\n10.0.0.1,1\n", "needs a label column"),
        ("src_ip,protocol,label\n10.0.0.1,tpc,scan\n", "line 2, column 'protocol'"),
        ("src_ip,victim_ip,label\n10.0.0.1,10.0.0.7,scan\n", "victim_ip"),
        ("src_ip,start,label\n10.0.0.1,01/07/2024 10:00,scan\n", "ambiguous day/month order"),
        ("start,end,label\n2024-07-01 11:00,2024-07-01 10:00,scan\n", "end time is before the start time"),
    ],
)
def test_invalid_rule_raises_input_error(tmp_path, rules, message):
    with pytest.raises(InputError, match=message):
        apply_rules(tmp_path, rules)


def test_suricata_reputation_alerts_label_flows_only_with_all_alerts(tmp_path):
    flow_key = {
        "src_ip": "10.0.0.1",
        "src_port": 1000,
        "dest_ip": "10.0.9.9",
        "dest_port": 80,
        "proto": "TCP",
    }
    alerts = "".join(
        json.dumps(
            {"timestamp": f"2024-07-01T{hour}:00:02.000000+0000", "event_type": "alert", **flow_key}
            | {"alert": {"signature": signature, "category": category}}
        )
        + "\n"
        for hour, signature, category in [(10, "ET SCAN x", "Scan"), (11, "ET DROP Listed", "Misc Attack")]
    )
    assert apply_rules(tmp_path, alerts) == ["Scan", None, None, None]
    assert apply_rules(tmp_path, alerts, all_alerts=True) == ["Scan", None, "Misc Attack", None]


def test_later_benign_class_does_not_override_an_earlier_malicious_label():
    assert read_column("label", "size,class,label\n1,Malicious,normal\n") == ["Malicious"]

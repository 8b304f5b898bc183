from collections import Counter
from ipaddress import ip_address, ip_network

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from idscore.alerts.findings import Findings
from idscore.alerts.suppression import Suppressor
from idscore.api.suppression import SuppressionRule
from tests.alerts.records import build_records

ADDRESSES = st.one_of(
    st.ip_addresses(network="10.0.0.0/28"),
    st.ip_addresses(network="a00::/124"),
    st.ip_addresses(),
    st.sampled_from(["0.0.0.0", "255.255.255.255", "::"]).map(ip_address),
)
NETWORKS = st.builds(
    lambda address, host_bits: ip_network((address, max(address.max_prefixlen - host_bits, 0)), strict=False),
    ADDRESSES,
    st.sampled_from([0, 1, 3, 8, 128]),
)


def find_suppressed_rows(batch, *rules, alert_rows=None, suppressed_counts=None):
    named_rules = [SuppressionRule(name=str(index), **rule) for index, rule in enumerate(rules)]
    rows = np.arange(len(batch)) if alert_rows is None else np.array(alert_rows)
    families = batch["family"] if "family" in batch.schema.names else pa.array(["scan"] * len(batch))
    findings = Findings(rows, families.take(rows), np.ones(len(rows)), explain=None)
    return rows[
        Suppressor(named_rules, Counter() if suppressed_counts is None else suppressed_counts).match_findings(
            batch, findings
        )
    ].tolist()


@given(st.lists(ADDRESSES, min_size=1), st.lists(NETWORKS, min_size=1))
def test_network_matching_agrees_with_ipaddress(addresses, networks):
    batch = pa.record_batch({"dst_ip": [*(address.exploded for address in addresses), None, "printer"]})
    expected = [
        row for row, address in enumerate(addresses) if any(address in network for network in networks)
    ]
    assert find_suppressed_rows(batch, {"destinations": list(map(str, networks))}) == expected


def test_rule_requires_every_field_and_counts_a_record_once():
    batch = pa.record_batch({"src_ip": ["10.0.0.1"] * 3 + ["10.0.0.2"], "dst_port": [22, 23, 22, 22]})
    rules, suppressed_counts = ({"sources": ["10.0.0.1"], "ports": [22]}, {"ports": [22]}), Counter()
    assert find_suppressed_rows(batch, rules[0]) == [0, 2]
    assert find_suppressed_rows(batch, *rules, alert_rows=[0, 1, 3], suppressed_counts=suppressed_counts) == [
        0,
        3,
    ]
    assert suppressed_counts == {"0": 1, "1": 1}


def test_missing_value_matches_no_condition():
    assert (
        find_suppressed_rows(pa.record_batch({"size": [1]}), {"sources": ["0.0.0.0/0"]}, {"ports": [0]}) == []
    )
    assert find_suppressed_rows(
        pa.record_batch({"dst_port": [3, 3, None], "protocol": [1, 6, 6]}), {"ports": [3]}
    ) == [1]


def test_family_matching_ignores_case_and_separators():
    batch = pa.record_batch({"family": ["port-scan", "PortScan", "benign", "DoS Hulk", "DoS"]})
    assert find_suppressed_rows(batch, {"families": ["Port_Scan", " Anomaly", "dos"]}) == [0, 1, 2, 4]


def test_rule_with_until_expires_by_event_time_and_skips_untimed_records():
    batch = build_records([(seconds, "a", "scan", 1) for seconds in (0, 60, 61, None)])
    assert find_suppressed_rows(batch, {"families": ["scan"], "until": "2025-01-06T10:01:00+01:00"}) == [0, 1]
    assert find_suppressed_rows(batch, {"families": ["scan"]}) == [0, 1, 2, 3]

import json
from collections import Counter
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.alerts import event_time_windows, incident_aggregator, incident_merging
from idscore.alerts.event_time_windows import CLOCK_BLOCK_RECORDS, SECOND
from idscore.alerts.incident_aggregator import MAX_SOURCES, IncidentAggregator
from idscore.feedback.case_store import MANY_SOURCES
from tests.alerts.records import START_SECONDS, WINDOWS, add_batch, aggregate_incidents, build_records

ROWS = st.lists(
    st.tuples(
        st.one_of(st.integers(0, 1500), st.sampled_from([None, 10**9])),
        st.sampled_from(["10.0.0.1", "10.0.0.2", "::1", None]),
        st.sampled_from(["scan", "sweep", "injection", "benign", "anomaly"]),
        st.sampled_from([-1.0, 0.5, 0.5, 2.0]),
    ),
    min_size=1,
    max_size=60,
)


class FakeCaseWriter:
    """An in-memory CaseWriter that records its calls."""

    def __init__(self):
        self.row_indices_by_id, self.closed_incidents = {}, []

    def add(self, batch, rows, incident_ids):
        for index, incident_id in zip(batch["index"].take(rows).to_pylist(), incident_ids, strict=True):
            self.row_indices_by_id.setdefault(incident_id, []).append(index)

    def close(self, incidents):
        self.closed_incidents += incidents


def restart_aggregator(aggregator, cases=None):
    restored = IncidentAggregator("sensor", WINDOWS, cases)
    restored.restore(json.loads(json.dumps(aggregator.take_snapshot())))
    return restored


@given(ROWS, st.lists(st.integers(0, 60), max_size=8))
def test_batching_and_restarts_preserve_incidents_and_cases(rows, split_indices):
    # Limits this small are reached with a few rows.
    with (
        patch.multiple(
            incident_aggregator,
            CLOCK_BLOCK_RECORDS=7,
            MAX_SOURCES=2,
            MAX_OPEN_INCIDENTS=5,
            MAX_INCIDENT_RECORDS=2,
        ),
        patch.object(incident_merging, "MIN_FLOOD_RECORDS", 2),
        patch.object(event_time_windows, "CLOCK_BLOCK_RECORDS", 7),
    ):
        cases, restarted_cases = FakeCaseWriter(), FakeCaseWriter()
        expected = aggregate_incidents(build_records(rows), cases=cases)
        assert aggregate_incidents(build_records(rows), split_indices) == expected
        assert (
            aggregate_incidents(
                build_records(rows),
                split_indices,
                restart=partial(restart_aggregator, cases=restarted_cases),
                cases=restarted_cases,
            )
            == expected
        )
    assert vars(cases) == vars(restarted_cases)
    alerted_flow_counts = [
        (incident.id, incident.flow_count) for incident in cases.closed_incidents if not incident.merged_into
    ]
    assert alerted_flow_counts == [(incident.id, incident.flow_count) for incident in expected]
    merged_ids = {incident.id: incident.merged_into or incident.id for incident in cases.closed_incidents}
    assert {merged_ids[incident_id] for incident_id in cases.row_indices_by_id} == {
        incident.id for incident in expected
    }
    assert all(
        1 <= len(cases.row_indices_by_id[incident.id]) <= min(incident.flow_count, 2) for incident in expected
    )
    assert sum(incident.flow_count for incident in expected) == sum(score > 0 for *_, score in rows)
    assert len({incident.id for incident in expected}) == len(expected)
    assert all(incident.peak["index"] == incident.peak_record_index for incident in expected)


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 179), st.sampled_from("ab")), min_size=1))
def test_records_within_the_grace_period_yield_one_incident_per_source_and_window(steps):
    rows, clock_seconds = [], 1000
    for step, delay, source in steps:
        clock_seconds += step
        rows.append((clock_seconds - delay, source, "scan", 1.0))
    incidents = [
        ((incident.window // SECOND - START_SECONDS, incident.source), incident.flow_count)
        for incident in aggregate_incidents(build_records(rows))
    ]
    assert sorted(incidents) == sorted(
        Counter((time // 300 * 300, source) for time, source, *_ in rows).items()
    )


def test_flood_from_one_host_is_one_incident_per_window():
    rows = [(n // 50, "10.0.0.1", "flood", 3.0 if n in (77, 99) else 1.0) for n in range(30_000)]
    first, second = aggregate_incidents(build_records(rows), split_indices=range(0, 30_000, 1700))
    assert (first.flow_count, second.flow_count) == (15_000, 15_000)
    assert (first.first_time, first.last_time) == (START_SECONDS * SECOND, (START_SECONDS + 299) * SECOND)
    assert (first.score, first.peak["index"]) == (3.0, 77)


@pytest.mark.parametrize("families", [("benign", "scan", "benign"), ("scan", "benign", "benign")])
def test_anomalies_merge_into_the_hosts_named_incident_and_case(families):
    cases = FakeCaseWriter()
    (incident,) = aggregate_incidents(
        build_records([(n, "a", family, 1) for n, family in enumerate(families)]), cases=cases
    )
    assert (incident.family, incident.flow_count, incident.family_counts) == (
        "scan",
        3,
        {"anomaly": 2, "scan": 1},
    )
    assert cases.row_indices_by_id == {incident.id: [0, 1, 2]}


def test_flood_with_several_families_merges_without_other_attacks():
    flood_rows = [(n // 10, "a", ("sweep", "scan", "scan", "benign")[n % 4], 1) for n in range(1000)]
    other_rows = [(50, "a", "injection", 1), (200, "a", "spam", 1), (50, "b", "sweep", 1)]
    incidents = {
        (incident.source, incident.family): incident
        for incident in aggregate_incidents(build_records(flood_rows + other_rows))
    }
    assert incidents.keys() == {("a", "scan"), ("a", "injection"), ("a", "spam"), ("b", "sweep")}
    assert incidents["a", "scan"].family_counts == {"scan": 500, "sweep": 250, "anomaly": 250}


def test_records_without_addresses_are_grouped_by_family():
    rows = [(1, None, family, 1) for family in ("scan", "sweep", "benign") * 200]
    assert [incident.family for incident in aggregate_incidents(build_records(rows))] == [
        "scan",
        "sweep",
        "anomaly",
    ]


def test_incident_closes_after_its_window_and_grace_period():
    aggregator = IncidentAggregator("sensor", WINDOWS)
    assert add_batch(aggregator, build_records([(10, "a", "scan", 1), (479, "b", "benign", -1)])) == []
    assert [
        incident.source for incident in add_batch(aggregator, build_records([(480, "b", "benign", -1)]))
    ] == ["a"]
    assert aggregator.flush() == []


def test_late_records_open_a_second_incident():
    late_rows = [row for n in range(50) for row in ((20, "a", "scan", 1), (1000 + n, "b", "benign", -1))]
    on_time_incident, late_incident = aggregate_incidents(
        build_records([(10, "a", "scan", 1), (1000, "b", "benign", -1), *late_rows])
    )
    assert (on_time_incident.flow_count, late_incident.flow_count) == (1, 50)
    assert on_time_incident.window == late_incident.window
    assert on_time_incident.id != late_incident.id


def test_window_reopened_after_flush_gets_a_new_id():
    aggregator, ids = IncidentAggregator("sensor", WINDOWS), set()
    for _ in range(3):
        add_batch(aggregator, build_records([(10, "a", "scan", 1)]))
        ids |= {incident.id for incident in aggregator.flush()}
    assert len(ids) == 3


def test_far_future_timestamp_does_not_block_window_closing():
    benign_rows = [(n // 100, "b", "benign", -1) for n in range(2 * CLOCK_BLOCK_RECORDS)]
    rows = [(10**9, "future", "scan", 1), *benign_rows, (100, "a", "scan", 1), (900, "b", "benign", -1)]
    assert [
        incident.source for incident in add_batch(IncidentAggregator("sensor", WINDOWS), build_records(rows))
    ] == ["future", "a"]


def test_spoofed_flood_is_bounded_and_other_families_are_reported():
    rows = [(1, f"10.0.{n // 256}.{n % 256}", "flood", 1) for n in range(5000)]
    incidents = aggregate_incidents(build_records([*rows, (2, "192.0.2.1", "injection", 1)]))
    flow_counts = {incident.source: incident.flow_count for incident in incidents}
    assert len(incidents) == MAX_SOURCES + 2
    assert (flow_counts[MANY_SOURCES], flow_counts["192.0.2.1"]) == (5000 - MAX_SOURCES, 1)


def test_untimed_records_close_at_block_boundaries():
    batch = build_records([(None, None, "benign", 1)] * (CLOCK_BLOCK_RECORDS + 5)).drop_columns(
        ["start", "end"]
    )
    aggregator = IncidentAggregator("sensor", WINDOWS)
    assert [(incident.family, incident.flow_count) for incident in add_batch(aggregator, batch)] == [
        ("anomaly", CLOCK_BLOCK_RECORDS)
    ]
    assert [incident.flow_count for incident in aggregator.flush()] == [5]


def test_incident_id_depends_only_on_stream_source_family_and_window():
    def get_incident_id(*rows, stream="sensor"):
        return aggregate_incidents(build_records(rows), stream=stream)[0].id

    base_id = get_incident_id((10, "a", "scan", 1))
    assert get_incident_id((5, "b", "benign", -1), (200, "a", "scan", 9), (201, "a", "scan", 2)) == base_id
    other_ids = [
        get_incident_id((310, "a", "scan", 1)),
        get_incident_id((10, "b", "scan", 1)),
        get_incident_id((10, "a", "flood", 1)),
    ]
    assert len({base_id, get_incident_id((10, "a", "scan", 1), stream="other"), *other_ids}) == 5

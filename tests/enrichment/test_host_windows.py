"""Host window features, their snapshots and eviction."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.enrichment.host_windows import WINDOW_SIZE, HostWindows
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import TIMESTAMP_TYPE
from tests.ingest.reading import read_records

FLOWS = st.lists(
    st.tuples(
        st.sampled_from("ab"),
        st.sampled_from("abcdef"),
        st.integers(0, 3),
        st.integers(0, 99),
        st.integers(0, 1),
    ),
    min_size=40,
    max_size=100,
)


def compute_rows(windows, flows):
    names = ("src_ip", "dst_ip", "dst_port", "start", "dst_packets")
    columns = dict(zip(names, map(pa.array, zip(*flows, strict=True)), strict=True))
    return pa.table(
        windows.compute_features(columns | {"start": columns["start"].cast(TIMESTAMP_TYPE)})
    ).to_pylist()


@given(FLOWS)
def test_features_match_reference_implementation(flows):
    for row_index, features in enumerate(compute_rows(HostWindows(), flows)):
        for role, host_index, peer_index in (("src", 0, 1), ("dst", 1, 0)):
            flow = flows[row_index]
            window_flows = [
                other_flow
                for other_flow in flows[: row_index + 1]
                if other_flow[host_index] == flow[host_index]
            ][-WINDOW_SIZE:]
            service_flows = [
                other_flow
                for other_flow in window_flows
                if (other_flow[peer_index], other_flow[2]) == (flow[peer_index], flow[2])
            ]
            expected_counts = {
                "distinct_peers": len({other_flow[peer_index] for other_flow in window_flows}),
                "distinct_ports": len({other_flow[2] for other_flow in window_flows}),
                "same_peer": sum(other_flow[peer_index] == flow[peer_index] for other_flow in window_flows),
                "same_port": sum(other_flow[2] == flow[2] for other_flow in window_flows),
                "same_service": len(service_flows),
                "failed": sum(other_flow[4] == 0 for other_flow in window_flows),
            }
            assert features[f"host_{role}_flows"] == len(window_flows)
            assert {
                name: round(features[f"host_{role}_{name}"] * len(window_flows)) for name in expected_counts
            } == expected_counts
            if role == "src":
                gaps = np.abs(np.diff([other_flow[3] for other_flow in service_flows]))
                expected_spread = gaps.std() / gaps.mean() if len(gaps) >= 3 and gaps.any() else None
                assert features["host_src_interval_spread"] == pytest.approx(expected_spread, abs=1e-5)


@given(FLOWS, st.integers(1, 39), st.sampled_from([8, 1024]))
def test_features_are_independent_of_batch_splits_and_snapshots_under_eviction(
    flows, split_index, max_window_count
):
    original_windows, restored_windows = HostWindows(max_window_count), HostWindows(max_window_count)
    first_rows = compute_rows(original_windows, flows[:split_index])
    restored_windows.restore(original_windows.take_snapshot())
    assert first_rows + compute_rows(restored_windows, flows[split_index:]) == compute_rows(
        HostWindows(max_window_count), flows
    )


def test_snapshot_excludes_unfilled_window_entries():
    compute_rows(windows := HostWindows(), [(f"spoofed{index}", "x", 80, index, 0) for index in range(1000)])
    assert sum(array.nbytes for array in windows.take_snapshot().values()) < 80 * 1000


def test_active_host_is_not_evicted_by_flood_of_new_hosts():
    flows = [
        flow
        for index in range(500)
        for flow in [("busy", "x", 80, index, 1), (f"spoofed{index}", "x", 80, index, 0)]
    ]
    assert compute_rows(HostWindows(8), flows)[-2]["host_src_flows"] == WINDOW_SIZE


@pytest.mark.parametrize("shuffle", [False, True])
def test_shuffled_table_is_distinguished_from_log_with_late_rows(shuffle):
    rng = random.Random(0)
    timestamps = [1700000000 + index - rng.choice([0, 0, 60, 900]) for index in range(10_000)]
    if shuffle:
        rng.shuffle(timestamps)
    statistics = ReadStatistics()
    read_records("ts,size\n" + "".join(f"{timestamp},1\n" for timestamp in timestamps), statistics=statistics)
    assert statistics.is_shuffled == shuffle

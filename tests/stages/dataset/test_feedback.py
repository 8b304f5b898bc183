"""The effect of stored cases and verdicts on a dataset build."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from idscore.api.dataset import DatasetSpec
from idscore.api.manifests import load_manifests
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.features.splitting import SPLITS
from idscore.feedback.case_store import MAX_INCIDENT_RECORDS, CaseWriter, ClosedIncident
from idscore.feedback.relabelling import MISSING_COLUMNS_SKIP_REASON, UNCLEARED_SKIP_REASON
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import TIMESTAMP_TYPE
from idscore.stages.dataset.build import build_dataset
from idscore.stages.dataset.partition_reader import read_split
from idscore.stages.pipeline import run_pipeline
from idscore.stages.pod_runner import create_engine
from idscore.storage.router import Storage
from tests.tables import generate_traffic, write_manifest

INCIDENT_A, INCIDENT_B = "a" * 24, "1" * 22 + "e1"
START_MICROSECONDS = 1_736_154_000 * 10**6


def generate_flows(row_count=1200, day=0):
    """Return one flow per second, from two alternating hosts to twenty peers."""
    indices = np.arange(row_count)
    columns = {
        "src_ip": [f"192.0.2.{index % 2}" for index in indices],
        "src_port": 1024 + indices + day * row_count,
        "dst_ip": [f"198.51.100.{index % 20}" for index in indices],
        "dst_port": np.full(row_count, 443),
        "start": pa.array(START_MICROSECONDS + (indices + day * 86_400) * 10**6, TIMESTAMP_TYPE),
        "volume": indices * 457 % row_count + day * row_count,
    }
    return pa.table(columns)


class FeedbackHarness:
    """Writes cases into a store under `directory`, and builds datasets that use them."""

    def __init__(self, directory):
        self.directory = directory
        self.writer = CaseWriter(Storage(), f"{directory}/store/state/acme/office/cases")

    def write_table(self, table, name="flows"):
        pq.write_table(pa.table(table), self.directory / f"{name}.parquet")
        return f"{self.directory}/{name}.parquet"

    def write_case(
        self, incident_id, table, row_indices, family="anomaly", source=None, is_closed=True, merged_into=None
    ):
        """Store the rows of `table` at `row_indices` as an incident's case, as a detector does."""
        entries = resolve_inputs(Storage(), [self.write_table(table, "live")])
        (batch,) = read_batches(Storage(), entries, self.build_spec(), ReadStatistics())
        stored_indices = np.array(row_indices[:MAX_INCIDENT_RECORDS])
        self.writer.add(batch, stored_indices, [incident_id] * len(stored_indices))
        has_times = "start" in batch.schema.names
        first_time, last_time = (
            batch["start"][index].value if has_times else -(2**62)
            for index in (row_indices[0], row_indices[-1])
        )
        source = source or (batch["src_ip"][row_indices[0]].as_py() if has_times else None)
        incident = ClosedIncident(
            incident_id, source, family, first_time, last_time, len(row_indices), merged_into
        )
        self.writer.close([incident] if is_closed else [])
        self.writer.flush()

    def build_spec(self, label="benign", verdicts=(), **settings):
        return DatasetSpec(
            storage={"url": f"{self.directory}/store"},
            sources=[{"url": f"{self.directory}/flows.parquet", "label": label}],
            verdicts=[{"incident": incident_id, "label": verdict} for incident_id, verdict in verdicts],
            **settings,
        )

    def build_dataset(self, table=None, engine=None, **settings):
        """Build a dataset from `table` (default: the previous one), and check its record accounting."""
        if table is not None:
            self.write_table(table)
        spec = self.build_spec(**settings)
        repository = ArtifactRepository(Storage(), spec.storage.url)
        dataset = build_dataset(spec, repository, engine or LocalEngine())
        self.rows_by_split = {split: pa.concat_tables(read_split(dataset, split)) for split in SPLITS}
        stored_count = sum(sum(rows["row_count"].to_pylist()) for rows in self.rows_by_split.values())
        self.skipped_counts = dataset.details["tally"]["skipped"]
        assert stored_count + sum(self.skipped_counts.values()) == dataset.summary["records"]
        return dataset

    def get_labels(self, splits=SPLITS):
        """Return the labels in `splits` of the last dataset, by row index in `generate_flows`."""
        tables = [self.rows_by_split[split].select(["src_port", "label"]) for split in splits]
        return {row["src_port"] - 1024: row["label"] for table in tables for row in table.to_pylist()}

    def get_excluded_indices(self):
        """Return the row indices of `generate_flows()` that are not in the last dataset."""
        return set(range(1200)) - self.get_labels().keys()


@pytest.fixture
def harness(tmp_path):
    return FeedbackHarness(tmp_path)


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize("label", ["benign", None])
def test_small_uncleared_incident_excludes_only_flows_to_its_peer(harness, label, is_closed):
    harness.write_case(INCIDENT_A, generate_flows(), [100, 140], is_closed=is_closed)
    harness.build_dataset(generate_flows(), label=label)
    assert harness.get_excluded_indices() == {100, 120, 140}
    assert harness.skipped_counts == {UNCLEARED_SKIP_REASON: 3}


def test_large_uncleared_incident_excludes_all_source_flows_in_its_time_range(harness):
    harness.write_case(INCIDENT_A, generate_flows(), range(100, 1101, 2))
    harness.build_dataset(generate_flows())
    assert harness.get_excluded_indices() == set(range(100, 1101, 2))


def test_incident_with_many_sources_is_matched_by_destination(harness):
    addresses = pa.array([f"10.0.{index // 256}.{index % 256}" for index in range(1200)])
    spoofed_flows = generate_flows().set_column(0, "src_ip", addresses)
    harness.write_case(INCIDENT_A, spoofed_flows, [100, 160], source="many")
    harness.build_dataset(spoofed_flows)
    assert harness.get_excluded_indices() == {100, 120, 140, 160}


def test_records_without_addresses_are_matched_by_value(harness):
    table = generate_traffic(500)
    labels = table["label"].to_pylist()
    flood_index = labels.index("Flood")
    harness.write_case(INCIDENT_A, table, [index for index in range(50) if index != flood_index])
    harness.write_case(INCIDENT_B, table, [flood_index])
    dataset = harness.build_dataset(table, label=None, verdicts=[(INCIDENT_B, "benign")])
    assert harness.skipped_counts == {UNCLEARED_SKIP_REASON: labels[:50].count("benign")}
    assert dataset.details["records"]["Flood"] == labels.count("Flood") - 1


def test_benign_verdict_overrides_source_label_and_overlapping_uncleared_incident(harness):
    table = generate_flows().append_column("label", pa.array(["benign"] * 1100 + ["Flood"] * 100))
    harness.write_case(INCIDENT_A, table, [1198])
    harness.write_case(INCIDENT_B, table, [1078, 1178, 1198])
    harness.build_dataset(table, label=None, verdicts=[(INCIDENT_A, "False positive")])
    assert harness.get_labels(["train"])[1198] == "benign"
    assert harness.get_labels()[1178] == "Flood" and 1078 not in harness.get_labels()


@pytest.mark.parametrize(
    ("verdict", "expected_label"), [("worm", "worm"), ("true positive", "scan"), ("SCAN", "scan")]
)
def test_attack_verdict_labels_flows_beyond_stored_records(harness, verdict, expected_label):
    row_indices = range(100, 1101, 2)
    harness.write_case(INCIDENT_A, generate_flows(), row_indices, family="scan")
    harness.build_dataset(generate_flows(), label=None, verdicts=[(INCIDENT_A, verdict)])
    labels = harness.get_labels()
    assert {index for index, label in labels.items() if label == expected_label} == set(row_indices)
    assert len(labels) == 1200


@pytest.mark.parametrize(("verdict", "expected_label"), [("benign", "benign"), ("true positive", "scan")])
def test_verdict_applies_to_merged_incidents(harness, verdict, expected_label):
    harness.write_case(INCIDENT_A, generate_flows(), [100, 104], family="scan")
    harness.write_case(INCIDENT_B, generate_flows(), [102], family="sweep", merged_into=INCIDENT_A)
    dataset = harness.build_dataset(generate_flows(), verdicts=[(INCIDENT_A, verdict)])
    assert {harness.get_labels(["train"])[index] for index in (100, 102, 104)} == {expected_label}
    assert sum(dataset.details["feedback"][name] for name in ("cleared", "confirmed")) == 1


def test_reprocessed_incident_uses_family_of_latest_alert(harness):
    for flow_count in range(1, 6):
        row_indices = range(100, 100 + 2 * flow_count, 2)
        harness.write_case(INCIDENT_A, generate_flows(), row_indices, family=f"family-{-flow_count % 5}")
    harness.build_dataset(generate_flows(), verdicts=[(INCIDENT_A, "true positive")])
    assert harness.get_labels()[100] == "family-0"


def test_benign_verdict_on_large_incident_does_not_clear_overlapping_incident(harness):
    harness.write_case(
        INCIDENT_A, generate_flows(), [index for index in range(100, 1101, 2) if index != 1000]
    )
    harness.write_case(INCIDENT_B, generate_flows(), [1000], family="injection")
    harness.build_dataset(generate_flows(), verdicts=[(INCIDENT_A, "benign")])
    assert harness.get_excluded_indices() == {1000}


def test_verdict_records_are_added_to_training_split_without_duplicates(harness):
    for _ in range(2):
        harness.write_case(INCIDENT_A, generate_flows(day=1), [1, 2, 3])
        harness.write_case(INCIDENT_A, generate_flows(day=1), [1, 2])
    harness.write_case(INCIDENT_B, generate_traffic(100), [5])
    unknown_id = "c" * 24
    verdicts = [(INCIDENT_A, "benign"), (INCIDENT_B, "benign"), (unknown_id, "benign")]
    dataset = harness.build_dataset(generate_flows(), verdicts=verdicts)
    assert {1201, 1202, 1203} <= harness.get_labels(["train"]).keys()
    assert harness.skipped_counts == {MISSING_COLUMNS_SKIP_REASON: 1} and dataset.summary["records"] == 1204
    assert f"no case has their incident: 1 ({unknown_id})" in dataset.summary["warnings"][0]


def test_detector_warns_if_cleared_row_still_alerts(harness):
    table = generate_traffic(1000)
    for incident_id in (INCIDENT_A, INCIDENT_B):  # The same record is cleared once and confirmed once.
        harness.write_case(incident_id, table, [table["label"].to_pylist().index("Flood")])
    verdicts = [{"incident": INCIDENT_A, "label": "benign"}, {"incident": INCIDENT_B, "label": "Flood"}]
    sources, dataset = [{"url": harness.write_table(table)}], {"verdicts": verdicts}
    tree = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"], "budget": 1}}
    path = write_manifest(
        harness.directory / "a.yaml", sources, "store", dataset, tree, {"falsePositiveRate": 0.1}
    )
    warnings = run_pipeline(load_manifests([path]), LocalEngine()).detectors["office"].summary["warnings"]
    assert "still alert: 1 of 1" in warnings[0] and "suppression rule" in warnings[0]


def test_dataset_id_changes_only_if_new_case_affects_rows(harness):
    initial_dataset = harness.build_dataset(generate_flows())
    harness.write_case(INCIDENT_A, generate_flows(day=1), [100])
    assert harness.build_dataset().url == initial_dataset.url
    harness.write_case(INCIDENT_B, generate_flows(), [100])
    assert harness.build_dataset().url != initial_dataset.url and harness.build_dataset().reused
    assert not list(harness.directory.rglob("*.arrow"))


def test_empty_cases_directory_produces_warning(harness):
    dataset = harness.build_dataset(generate_flows(), cases=[{"url": f"{harness.directory}/typo"}])
    assert "typo: holds no cases" in dataset.summary["warnings"][0]


def test_corrupt_case_index_raises_input_error(harness):
    harness.write_case(INCIDENT_A, generate_flows(), [100])
    next(harness.directory.rglob("incidents-*")).write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"incidents-\w+\.parquet: damaged"):
        harness.build_dataset(generate_flows())


@pytest.mark.services
def test_spark_and_local_engines_apply_feedback_identically(harness):
    spark_engine, file_listings = create_engine("spark"), []
    harness.write_case(INCIDENT_A, generate_flows(), [100, 140])
    harness.write_case(INCIDENT_B, generate_flows(), [301])
    harness.write_case("c" * 24, generate_flows().select(["volume"]), [7])
    harness.write_table(generate_flows())
    try:
        for engine in (LocalEngine(), spark_engine):
            dataset = harness.build_dataset(engine=engine, verdicts=[(INCIDENT_B, "benign")])
            assert not dataset.reused and harness.skipped_counts == {UNCLEARED_SKIP_REASON: 4}
            file_listings.append(dataset.manifest["files"])
            Storage().delete(dataset.url)
    finally:
        spark_engine.session.stop()
    assert file_listings[0] == file_listings[1]

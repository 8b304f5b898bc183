from collections import Counter

import pytest

from idscore.api.sources import SourceSpec
from idscore.errors import InputError
from idscore.records.schema import get_feature_names
from tests.ingest.reading import read_path

pytestmark = pytest.mark.public_data

# The number of records and of benign records in each table.
EXPECTED_COUNTS = {
    "tables/argus-tabs.binetflow": (300, 0),
    "tables/cicids2017-labelled-flows.csv": (99, 0),
    "tables/cicids2017-ml-web.csv.gz": (1006, 999),
    "tables/cicids2017-ml.csv": (399, 399),
    "tables/ctu13.binetflow": (530, 10),
    "tables/iot23-34-1.conn.log.labeled.gz": (23145, 1923),
    "tables/nsl-kdd.arff": (301, 131),
    "tables/suricata-eve.json": (30, 0),
    "tables/unsw-nb15-columns.csv": (49, 0),
    "tables/unsw-nb15-raw.csv": (1500, 1455),
    "tables/zeek-conn.json.log": (300, 0),
    "tables/zeek-conn.tsv.log": (141, 0),
    "benchmarks/adfa-ld": (5951, 5205),
    "benchmarks/cicids2017": (16622, 4981),
    "benchmarks/ctu13": (32048, 27969),
    "benchmarks/darpa1998/tcpdump.list": (295, 256),
    "benchmarks/kdd99": (494021, 97278),
    "benchmarks/nsl-kdd": (148517, 77054),
    "benchmarks/unsw-nb15": (53946, 34200),
}


@pytest.fixture
def data_directory(shared_directory):
    return shared_directory / "data"


@pytest.mark.parametrize("path", EXPECTED_COUNTS)
def test_public_table_has_the_expected_record_counts(data_directory, path):
    table, statistics = read_path(data_directory / path)
    assert (table.num_rows, table["label"].to_pylist().count("benign")) == EXPECTED_COUNTS[path]
    # A few rows of each CTU-13 file have a placeholder for their protocol.
    assert [warning.rpartition(": ")[2] for warning in statistics.warnings] == ["'todo'"] * 2 * (
        path == "benchmarks/ctu13"
    )
    assert statistics.is_shuffled == (path == "benchmarks/cicids2017")
    assert not {"id", "difficulty", "attempted_category", "stcpb", "uid", "flow_id"} & set(table.column_names)


def test_public_capture_packets_are_all_in_flows_or_skipped(data_directory):
    table_paths = [*EXPECTED_COUNTS, "tables/ctu13-spreadsheet-damaged.csv"]
    files = [
        path for directory in ("tables", "benchmarks") for path in (data_directory / directory).rglob("*.*")
    ]
    captures = [
        path
        for path in files
        if not any(path.is_relative_to(data_directory / table_path) for table_path in table_paths)
    ]
    assert len(captures) == 25
    for path in captures:
        flows, statistics = read_path(path)
        flow_packet_count = sum(flows["src_packets"].to_pylist()) + sum(flows["dst_packets"].to_pylist())
        assert flow_packet_count + statistics.skipped.total() == statistics.packet_count > 0, path
        assert not statistics.warnings


def test_spreadsheet_corrupted_table_raises_input_error(data_directory):
    with pytest.raises(InputError, match=r"line 3, column 'SrcAddr'.*spreadsheet"):
        read_path(data_directory / "tables/ctu13-spreadsheet-damaged.csv")


@pytest.mark.parametrize(
    ("subset_path", "superset_path"),
    [
        ("tables/cicids2017-ml.csv", "benchmarks/cicids2017/test.csv.gz"),
        ("tables/nsl-kdd.arff", "benchmarks/nsl-kdd/KDDTest+.txt.gz"),
        ("tables/zeek-conn.json.log", "tables/zeek-conn.tsv.log"),
    ],
)
def test_variants_of_one_layout_have_the_same_feature_schema(data_directory, subset_path, superset_path):
    subset, superset = (read_path(data_directory / path)[0].schema for path in (subset_path, superset_path))
    assert all(superset.field(name) == subset.field(name) for name in get_feature_names(subset))


def test_every_darpa_session_labels_one_flow(data_directory):
    sessions = "benchmarks/darpa1998/tcpdump.list"
    source = SourceSpec(url="darpa", labels_from=str(data_directory / sessions), labels_time_zone="-05:00")
    flows, statistics = read_path(data_directory / "benchmarks/darpa1998/sample_data01.tcpdump.gz", source)
    assert Counter(flows["label"].drop_null().to_pylist()) == Counter(
        read_path(data_directory / sessions)[0]["label"].to_pylist()
    )
    assert not statistics.warnings

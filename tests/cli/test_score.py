import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from idscore.cli.arguments import split_label
from idscore.detection.bundle import Bundle
from idscore.errors import InputError
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from idscore.writers.table_writer import write_table
from tests.tables import generate_traffic, run_idscore, write_traffic


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    result = run_idscore("train", write_traffic(directory / "flows.csv"), "--out", directory / "model")
    assert "Used 3,000 distinct rows" in result.stderr and "recall" in result.stderr
    assert "too few to calibrate a false-positive rate of 0.1%" in result.stderr
    return directory / "model"


def test_score_writes_one_row_per_record_in_input_order(table_model, tmp_path):
    rows = pa.concat_tables([pa.table(generate_traffic(500, seed=1))] * 2)
    pyarrow.csv.write_csv(rows.drop_columns("label"), tmp_path / "new.csv")
    run_idscore("score", table_model, tmp_path / "new.csv", "--out", tmp_path / "scores.parquet")
    scores = pq.read_table(tmp_path / "scores.parquet").to_pydict()
    assert scores["score"][:500] == scores["score"][500:] and len(set(scores["score"])) > 490
    assert (
        sum(
            predicted == expected
            for predicted, expected in zip(scores["family"], rows["label"].to_pylist(), strict=True)
        )
        > 960
    )
    assert sorted(scores["alert"]) == [
        alert for _, alert in sorted(zip(scores["score"], scores["alert"], strict=True))
    ]


def test_score_is_independent_of_batch_boundaries(model, synthetic_directory):
    bundle, entries = (
        Bundle.open(Storage(), str(model)),
        resolve_inputs(Storage(), [f"{synthetic_directory}/live.pcap"]),
    )
    batch = next(read_batches(Storage(), entries, bundle.reader_settings, ReadStatistics()))[:300]
    slices = [batch[start : start + 7] for start in range(0, 300, 7)]
    assert [score for batch_slice in slices for score in bundle.score(batch_slice).score] == list(
        bundle.score(batch).score
    )

    def describe_evidence(records):
        return [[item.describe(False) for item in evidence] for evidence in bundle.find_evidence(records)]

    assert [
        sentences for batch_slice in slices for sentences in describe_evidence(batch_slice)
    ] == describe_evidence(batch)


def test_incompatible_input_reports_missing_columns_and_writes_no_file(
    table_model, synthetic_directory, tmp_path
):
    result = run_idscore(
        "score", table_model, synthetic_directory / "live.pcap", "--out", tmp_path / "scores.csv", status=1
    )
    assert "live.pcap: missing columns that the model requires: rate, service, size" in result.stderr
    assert not list(tmp_path.iterdir())


def test_flows_output_has_documented_columns(synthetic_directory, tmp_path):
    run_idscore("flows", synthetic_directory / "train/sql-injection.pcap", "--out", tmp_path / "flows.jsonl")
    assert (tmp_path / "flows.jsonl").stat().st_mode & 0o777 == 0o600
    flow = json.loads((tmp_path / "flows.jsonl").read_text().splitlines()[0])
    directional_columns = {
        f"{side}_{name}" for side in ("src", "dst") for name in ("ip", "port", "packets", "bytes", "payload")
    }
    assert directional_columns | {"protocol", "start", "end", "community_id"} <= flow.keys()
    assert b"HTTP/1.1" in bytes.fromhex(flow["src_payload"])


def test_csv_output_escapes_formula_in_label(tmp_path):
    batch = pa.record_batch({"family": pa.array(["=1+1", "scan"]).dictionary_encode(), "score": [-1.0, 2.0]})
    write_table(Storage(), f"{tmp_path}/out.csv", [batch], batch.schema)
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ['"\'=1+1",-1', '"scan",2']


def test_unknown_output_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"out\.xlsx: the suffix is '\.xlsx'"):
        write_table(Storage(), f"{tmp_path}/out.xlsx", [], pa.schema([]))


def test_split_label_distinguishes_labels_from_paths_with_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    assert split_label("day=1") == (None, "day=1")
    assert split_label("benign=day=1") == ("benign", "day=1")
    assert split_label("s3://acme/day=1") == (None, "s3://acme/day=1")
    assert split_label("DoS Hulk=s3://acme/a") == ("DoS Hulk", "s3://acme/a")

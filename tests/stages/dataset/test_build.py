import pyarrow as pa
import pyarrow.csv
import pytest

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.features.encoder import Encoder
from idscore.stages.dataset import chunks
from idscore.stages.dataset.build import build_dataset
from idscore.stages.dataset.partition_reader import read_split
from idscore.storage.router import Storage
from tests.tables import generate_traffic


def build_from_tables(directory, *tables, **settings):
    """Build a dataset that has each of `tables` as a CSV source."""
    sources = []
    for index, table in enumerate(tables):
        pyarrow.csv.write_csv(table, directory / f"{index}.csv")
        sources.append({"url": f"{directory}/{index}.csv"})
    spec = DatasetSpec(storage={"url": f"{directory}/store"}, sources=sources, **settings)
    return build_dataset(spec, ArtifactRepository(Storage(), spec.storage.url), LocalEngine())


def test_dataset_counts_every_record_as_stored_duplicate_or_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)
    rows, unlabelled_rows = generate_traffic(1000), generate_traffic(50, seed=1).drop_columns("label")
    dataset = build_from_tables(tmp_path, rows, rows[:300], unlabelled_rows)
    assert [dataset.summary[name] for name in ("records", "rows", "dropped")] == [1350, 1000, 50]
    assert dataset.details["tally"]["skipped"] == {"records without a label": 50}
    stored_rows = pa.concat_tables(
        table for split in dataset.details["rows"] for table in read_split(dataset, split)
    )
    assert sum(stored_rows["row_count"].to_pylist()) == 1300
    assert not list(tmp_path.rglob("*.arrow"))


def test_dataset_from_different_schemas_uses_common_columns_and_warns(tmp_path):
    dataset = build_from_tables(tmp_path, generate_traffic(500), generate_traffic(500).drop_columns("rate"))
    assert Encoder.load(dataset.read).columns == ["duration", "service", "size"]
    assert dataset.summary["rows"] == 500
    assert dataset.summary["warnings"] == [
        "The sources share 3 columns: duration, service, size. Dropped, as not every source has them: rate."
    ]


def test_encoder_is_fitted_only_on_training_rows(tmp_path):
    dataset = build_from_tables(tmp_path, generate_traffic(500))
    (training_rows,) = read_split(dataset, "train")
    for feature in Encoder.load(dataset.read).features:
        assert set(feature.bin_edges or feature.categories) <= set(training_rows[feature.name].to_pylist())


def test_feature_that_leaks_label_is_named_in_warning(tmp_path):
    rows = generate_traffic(1000)
    sensor_ids = pa.array([1 + (label == "benign") for label in rows["label"].to_pylist()])
    (warning,) = build_from_tables(tmp_path, rows.append_column("sensor", sensor_ids)).summary["warnings"]
    assert warning.startswith("One feature alone separates attacks from benign rows: sensor.")


def test_dataset_with_too_few_benign_rows_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="at least 20 distinct records labelled 'benign'"):
        build_from_tables(tmp_path, generate_traffic(15))


@pytest.mark.parametrize(("dropped_columns", "features"), [(["label"], "both"), ([], "behavioural")])
def test_source_is_read_once_if_unlabelled_or_columns_are_excluded(
    tmp_path, monkeypatch, dropped_columns, features
):
    calls, read_batches = [], chunks.read_batches
    monkeypatch.setattr(chunks, "read_batches", lambda *args: calls.append(args) or read_batches(*args))
    rows = generate_traffic(500, payloads=True).drop_columns(dropped_columns)
    dataset = build_from_tables(tmp_path, rows, features=features)
    assert len(calls) == 1 and dataset.summary["rows"] == 500
    assert dataset.details["assumedBenign"] == ("label" in dropped_columns)

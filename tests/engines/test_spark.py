"""Tests against real Spark in local mode. tests/cluster covers executor pods."""

import pytest

from idscore.api.manifests import load_manifests
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines import shuffle
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.stages import tree as tree_stage
from idscore.stages.dataset import file_compaction, vocabulary
from idscore.stages.dataset.build import build_dataset
from idscore.stages.pod_runner import create_engine
from idscore.storage.router import Storage
from tests.tables import write_manifest, write_traffic

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def spark_engine():
    engine = create_engine("spark")
    yield engine
    engine.session.stop()


@pytest.mark.parametrize(
    ("input_format", "method"), [("captures", "kmeans"), ("tables", "kmeans"), ("tables", "fuzzy")]
)
def test_spark_and_local_engines_build_identical_dataset_and_tree(
    spark_engine, synthetic_directory, tmp_path, monkeypatch, input_format, method
):
    # Low limits force several shards, and clustering iterations over all rows.
    monkeypatch.setattr(shuffle, "SHARD_BYTES", 2_000_000 if input_format == "captures" else 150_000)
    monkeypatch.setattr(tree_stage, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr(vocabulary, "MIN_FILES_PER_TASK", 3)
    monkeypatch.setattr(file_compaction, "FILES_PER_TASK", 1)
    sources = [
        {"url": str(path), "label": path.stem} for path in sorted((synthetic_directory / "train").iterdir())
    ]
    if input_format == "tables":
        sources = [{"url": str(write_traffic(tmp_path / "one.csv"))}, {"url": str(tmp_path / "many")}]
        (tmp_path / "many").mkdir()
        for seed in (1, 2, 3):
            write_traffic(tmp_path / f"many/{seed}.csv", rows=1000, seed=seed)
    specs = load_manifests([write_manifest(tmp_path / "office.yaml", sources, tree={"method": method})])
    results = []
    for index, engine in enumerate([LocalEngine(1), LocalEngine(3), spark_engine]):
        repository = ArtifactRepository(Storage(), f"{tmp_path}/store-{index}")
        dataset = build_dataset(specs.datasets["office"], repository, engine)
        tree = tree_stage.build_tree(specs.trees["office"], dataset, repository, engine)
        results.append([(artifact.manifest["files"], artifact.details) for artifact in (dataset, tree)])
    assert len(dataset.list_files("train/")) > 1 and tree.summary["nodes"] > 2
    assert bool(dataset.summary["ngrams"]) == (input_format == "captures")
    assert results[0] == results[1] == results[2]


def test_input_error_in_executor_is_raised_with_original_message(spark_engine):
    def raise_input_error(task):
        raise InputError(f"{task}: line 3 is truncated")

    with pytest.raises(InputError, match=r"^a\.csv: line 3 is truncated$"):
        spark_engine.map("Failing", raise_input_error, ["a.csv"])

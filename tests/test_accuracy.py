"""Recall of the default settings on public data, through the CLI.

Each floor is the worst seed in docs/accuracy.md, plus a margin for other processors.
"""

import gzip
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.tables import measure_recall_at_rate, run_idscore

pytestmark = pytest.mark.public_data

MIN_NSL_KDD_RECALL = 0.90  # Allows 1,283 misses of 12,833; documented: 874 to 1,135.
MIN_CSIC_RECALL = 0.98  # Allows 64 misses of 3,237; documented: 46 to 51.
MIN_CTU_RECALL = 0.99  # Allows 9 misses of 968; documented: 1 to 5.


def score_file(directory, path):
    run_idscore("score", directory / "model", path, "--out", directory / "scores.parquet")
    return pq.read_table(directory / "scores.parquet")["score"].to_numpy()


def test_default_model_meets_recall_floor_on_nsl_kdd(shared_directory, tmp_path):
    data_directory = shared_directory / "data/benchmarks/nsl-kdd"
    run_idscore("train", data_directory / "KDDTrain+.txt.gz", "--out", tmp_path / "model")
    with gzip.open(data_directory / "KDDTest+.txt.gz", "rt") as lines:
        is_attack = np.array([line.split(",")[41] != "normal" for line in lines])
    assert (
        measure_recall_at_rate(score_file(tmp_path, data_directory / "KDDTest+.txt.gz"), is_attack, 0.05)
        >= MIN_NSL_KDD_RECALL
    )


def test_default_model_meets_recall_floor_on_csic_2010(shared_directory, tmp_path):
    data_directory, labels = shared_directory / "data/benchmarks/csic2010", ("benign", "attack")
    run_idscore(
        "train",
        *(f"{label}={data_directory}/train-{label}.pcap.gz" for label in labels),
        "--out",
        tmp_path / "model",
    )
    benign, attacks = (score_file(tmp_path, data_directory / f"test-{label}.pcap.gz") for label in labels)
    assert len(attacks) == 3237
    is_attack = np.arange(len(benign) + len(attacks)) >= len(benign)
    assert measure_recall_at_rate(np.r_[benign, attacks], is_attack, 0.001) >= MIN_CSIC_RECALL


def test_default_model_meets_recall_floor_on_ctu_13(shared_directory, tmp_path):
    data_directory = shared_directory / "data/benchmarks/ctu13"
    run_idscore("train", data_directory / "train.binetflow.gz", "--out", tmp_path / "model")
    metrics = json.loads(
        run_idscore("evaluate", tmp_path / "model", data_directory / "test.binetflow.gz", "--json").stdout
    )
    assert metrics["attacks"] == 968 and metrics["recall_at_false_positive_rate"]["0.001"] >= MIN_CTU_RECALL

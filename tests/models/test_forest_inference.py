import lightgbm
import numpy as np
import pytest

from idscore.features.ngrams.bags import NgramBags
from idscore.models.estimators.boosted import build_feature_matrix
from idscore.models.kernels.bitsets import NARROW_BLOCK_ROWS, WIDE_BLOCK_ROWS
from idscore.models.kernels.forest_inference import MAX_LEAVES, FlatForest
from tests.tables import build_root_task


@pytest.mark.parametrize("has_payloads", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [{"objective": "binary"}, {"objective": "multiclass", "num_class": 3}, {"min_data_in_leaf": 9999}],
)
def test_flat_forest_scores_match_lightgbm(has_payloads, parameters):
    task, test_set = build_root_task(has_payloads)
    task.train.rows.values[0, ::7] = test_set.rows.values[0, ::5] = np.nan
    ngram_count = len(task.encoder.vocabulary) // 2
    labels = task.train.classes if "num_class" in parameters else task.train.is_attack
    train_set = lightgbm.Dataset(build_feature_matrix(task.train.rows, ngram_count), labels)
    booster = lightgbm.train(parameters | {"verbose": -1}, train_set, 20)
    inputs = build_feature_matrix(test_set.rows, ngram_count)
    expected = booster.predict(inputs, raw_score=True).reshape(len(test_set), -1)
    forest = FlatForest.parse(booster.model_to_string())
    for row_count in (NARROW_BLOCK_ROWS, len(test_set)):
        rows = test_set.rows.take(np.arange(row_count))
        actual = forest.predict(rows.values, rows.bags.offsets, rows.bags.ngram_ids)
        assert actual == pytest.approx(expected[:row_count], abs=1e-4)


@pytest.mark.parametrize("leaf_count", [2, 33, MAX_LEAVES])
def test_flat_forest_scores_do_not_depend_on_batch_size(leaf_count):
    rng = np.random.default_rng(leaf_count)
    row_count = 2 * WIDE_BLOCK_ROWS + 77
    values = rng.normal(size=(5, row_count)).round(2).astype(np.float32)
    has_ngram = rng.random((row_count, 6)) < 0.3
    inputs = np.c_[values.T, has_ngram]
    parameters = {"num_leaves": leaf_count, "min_data_in_leaf": 2, "max_bin": 1023, "verbose": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(inputs, rng.random(row_count)), 9)
    forest = FlatForest.parse(booster.model_to_string())
    bags = NgramBags(np.r_[0, has_ngram.sum(axis=1).cumsum()], np.nonzero(has_ngram)[1].astype(np.int32))
    all_scores = forest.predict(values, bags.offsets, bags.ngram_ids)[:, 0]
    assert forest.leaf_counts.max() == leaf_count
    assert all_scores == pytest.approx(booster.predict(inputs), abs=1e-5)
    boundary_sizes = NARROW_BLOCK_ROWS, NARROW_BLOCK_ROWS + 1, WIDE_BLOCK_ROWS, WIDE_BLOCK_ROWS + 1
    for batch_size in (0, 1, 8, 9, 129, *boundary_sizes):
        rows = rng.permutation(row_count)[:batch_size]
        batch_bags = bags.take(rows)
        scores = forest.predict(values[:, rows], batch_bags.offsets, batch_bags.ngram_ids)[:, 0]
        assert scores.tolist() == all_scores[rows].tolist()

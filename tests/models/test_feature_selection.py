from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import mutual_info_score

from idscore.api.model import ModelTemplate
from idscore.models.base import TrainingTask
from idscore.models.feature_selection import wolves
from idscore.models.feature_selection.information_gain import (
    build_contingency_table,
    compute_information_gain,
)
from idscore.models.feature_selection.registry import select_masked_features
from tests.tables import CLASSES, encode_traffic_examples, fit_encoder

METHODS = ["information-gain", "forest", "wolves"]


def label_by_thresholds(values):
    """Return classes in which feature 2 determines a common family, and feature 7 a rare family."""
    return np.where(values[7] > 2, 2, values[2] > 0.5)


def build_selection_task(label_rows, feature_count=10, **selection):
    """Return a task on Gaussian features, whose classes are `label_rows(values)`."""

    def generate_table(seed, row_count):
        values = np.random.default_rng(seed).normal(size=(feature_count, row_count))
        columns = {f"f{index}": column for index, column in enumerate(values)}
        return pa.record_batch(columns | {"label": np.array(CLASSES)[label_rows(values).astype(int)]})

    tables = generate_table(0, 2000), generate_table(1, 1000)
    encoder = fit_encoder(tables[0])
    train, validation = (encode_traffic_examples(table, encoder) for table in tables)
    return TrainingTask(train, validation, encoder, 3, ModelTemplate(selection=selection), 1e12)


def get_selected_features(task):
    return set(range(len(task.encoder.features))) - set(select_masked_features(task))


def test_information_gain_equals_mutual_information():
    rng = np.random.default_rng(0)
    classes = rng.choice([0, 1, 3], 500)
    bins = rng.integers(4, size=500) + 2 * (classes == 1)
    table = build_contingency_table(bins.astype(np.float32), classes)
    assert compute_information_gain(table) == pytest.approx(mutual_info_score(bins, classes))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_features", [None, 2])
def test_selection_returns_exactly_the_informative_features(method, max_features):
    task = build_selection_task(label_by_thresholds, method=method, keep=max_features)
    assert get_selected_features(task) == {2, 7}


@pytest.mark.parametrize("method", METHODS)
def test_selection_respects_feature_limit_with_and_without_validation_rows(method):
    task = build_selection_task(label_by_thresholds, method=method, keep=1, rounds=3)
    task_without_validation = replace(task, validation=task.validation.take(np.arange(0)))
    assert len(get_selected_features(task)) == len(get_selected_features(task_without_validation)) == 1


@pytest.mark.parametrize("method", ["forest", "wolves"])
def test_selection_finds_interacting_pair_without_marginal_effect(method):
    task = build_selection_task(lambda values: values[1] * values[4] > 0, 6, method=method)
    assert get_selected_features(task) == {1, 4}


def test_default_selection_does_not_mask_xor_features():
    a, b, weak, noise = np.random.default_rng(0).random((4, 7000))
    is_attack = (a > 0.5) ^ (b > 0.5)
    columns = {"a": a, "b": b, "weak": weak + 0.2 * is_attack, "noise": noise}
    rows = pa.record_batch(columns | {"label": np.where(is_attack, "Flood", "benign")})
    encoder = fit_encoder(rows)
    splits = encode_traffic_examples(rows[:6000], encoder), encode_traffic_examples(rows[6000:], encoder)
    assert not {0, 1} & set(select_masked_features(TrainingTask(*splits, encoder, 2, ModelTemplate(), 1e12)))


@pytest.mark.parametrize("seed", range(5))
def test_subset_search_over_30_features_finds_optimum_within_evaluation_limit(seed):
    optimum, evaluated_masks = np.random.default_rng(seed).random(30) < 0.3, []

    def compute_cost(mask):
        evaluated_masks.append(mask)
        return (mask != optimum).sum()

    assert wolves.search_feature_subsets(compute_cost, 30, None, 10, 25, seed).tolist() == optimum.tolist()
    assert len(evaluated_masks) <= 250


def test_wolves_selection_limits_tree_fits_to_budget(monkeypatch):
    fitted_trees, original_fit = [], wolves.DecisionTreeClassifier.fit
    monkeypatch.setattr(
        wolves.DecisionTreeClassifier, "fit", lambda *arguments: fitted_trees.append(original_fit(*arguments))
    )
    wolves.select_features(replace(build_selection_task(label_by_thresholds, method="wolves"), budget=5e8))
    assert 10 < len(fitted_trees) <= 20


def test_long_tent_sequence_is_uniformly_distributed():
    counts = np.histogram(wolves.generate_tent_sequence(0.3, 10_000), 10, (0, 1))[0]
    assert counts == pytest.approx(1000, rel=0.2)

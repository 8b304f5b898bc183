import numpy as np
import pytest
from scipy.special import expit, softmax

from idscore.models.training.calibration import (
    compute_subsample_weights,
    fit_inverse_temperature,
    fit_platt_scaling,
)
from tests.tables import build_root_task


def test_platt_scaling_recovers_true_slope_and_intercept():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=50_000)
    is_attack = rng.random(50_000) < expit(3 * scores - 2)
    assert fit_platt_scaling(scores, is_attack, np.ones(50_000)) == pytest.approx((3, -2), abs=0.1)


def test_platt_scaling_on_separable_rows_gives_laplace_smoothed_odds():
    is_attack = np.arange(13) < 4
    slope, intercept = fit_platt_scaling(is_attack * 1.0, is_attack, np.ones(13))
    assert np.exp([intercept, slope + intercept]) == pytest.approx([1 / 10, 5], rel=1e-3)


def test_fit_inverse_temperature_recovers_true_factor():
    rng = np.random.default_rng(0)
    scores = rng.random((20_000, 3))
    labels = rng.multinomial(1, softmax(6 * scores, axis=1)).argmax(axis=1)
    assert fit_inverse_temperature(scores, labels) == pytest.approx(6, abs=0.2)


def test_subsample_weights_sum_to_population_class_sizes():
    population = build_root_task()[0].train
    sample = population.subsample(900, 0)
    weights = compute_subsample_weights(sample, population)
    assert np.bincount(sample.classes, weights) == pytest.approx(np.bincount(population.classes))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from idscore.evaluation.loss_and_threshold import compute_threshold
from idscore.evaluation.paired_test import PairedAlerts, get_loss_lower_bound, get_rate_upper_bound


@given(st.integers(1, 200), st.integers(0, 200), st.integers(0, 50))
def test_loss_lower_bound_matches_exact_binomial_bound_and_ignores_ties(lost_count, gained_count, tied_count):
    before, after = np.repeat(
        [[True, False], [False, True], [True, True]], [lost_count, gained_count, tied_count], axis=0
    ).T
    lower_bound = (
        binomtest(lost_count, lost_count + gained_count, alternative="greater").proportion_ci(0.99).low
    )
    assert get_loss_lower_bound(before, after) == pytest.approx(
        (2 * lower_bound - 1) * (lost_count + gained_count), abs=1e-6
    )


def test_true_rate_rarely_exceeds_rate_upper_bound():
    rng = np.random.default_rng(0)
    rates = [1 - compute_threshold(rng.random(1200), 0.001) for _ in range(2000)]
    assert 0.003 < np.mean(np.array(rates) > get_rate_upper_bound(0.001, 1200)) < 0.02


def test_loss_near_threshold_is_tolerated_unless_severe():
    all_rows, indices = np.ones(300, bool), np.arange(300)
    assert PairedAlerts(all_rows, indices < 200, indices < 200).has_significant_loss(0.2)
    assert not PairedAlerts(all_rows, indices < 200, all_rows).has_significant_loss(0)
    assert not PairedAlerts(all_rows, indices < 200, all_rows).has_severe_loss(0)
    assert PairedAlerts(all_rows, indices < 30, all_rows).has_severe_loss(0.02)
    assert not PairedAlerts(all_rows, indices < 0, all_rows).has_severe_loss(1)


def test_small_family_falling_below_threshold_is_total_loss():
    all_rows, indices = np.ones(18, bool), np.arange(18)
    assert PairedAlerts(all_rows, indices < 1, all_rows).has_total_loss(0.2)
    assert not PairedAlerts(all_rows, indices < 6, all_rows).has_total_loss(0.2)

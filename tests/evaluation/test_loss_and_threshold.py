import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from idscore.evaluation.loss_and_threshold import compute_log_loss, compute_threshold
from tests.tables import measure_recall_at_rate


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 50)), min_size=1), st.floats(0.001, 0.9))
def test_threshold_is_lowest_score_within_target_rate(rows, rate):
    scores, counts = np.array(rows).T
    threshold = compute_threshold(scores, rate, counts)
    assert counts[scores > threshold].sum() <= rate * counts.sum() < counts[scores >= threshold].sum()


def test_recall_and_log_loss_match_scikit_learn():
    rng = np.random.default_rng(0)
    is_attack = rng.random(2000) < 0.3
    scores = rng.normal(2 * is_attack)
    rates, recalls, _ = metrics.roc_curve(is_attack, scores, drop_intermediate=False)
    assert measure_recall_at_rate(scores, is_attack, 0.05) == pytest.approx(recalls[rates <= 0.05].max())
    assert compute_log_loss(scores, is_attack) == pytest.approx(
        metrics.log_loss(is_attack, 1 / (1 + np.exp(-scores)))
    )

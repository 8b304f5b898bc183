import numpy as np
import pytest
from scipy import stats

from idscore.evaluation.f_test import run_combined_f_test


def test_f_test_matches_precomputed_statistic():
    # The squares sum to 10 + 8 + 16 + 10 + 1 = 45, and the variances to 2 + 0 + 8 + 2 + 0.5 = 12.5.
    statistic, p_value = run_combined_f_test(np.array([[1, 3], [2, 2], [0, 4], [3, 1], [1, 0]]) / 100)
    assert statistic == pytest.approx(45 / 25)
    assert p_value == pytest.approx(stats.f.sf(1.8, 10, 5))


def test_f_test_gives_five_percent_at_published_critical_value():
    shift = np.sqrt(2 * 4.74 - 1)
    assert run_combined_f_test(np.tile([shift - 1, shift + 1], (5, 1))) == pytest.approx(
        (4.74, 0.05), abs=2e-4
    )


def test_f_test_without_variance_returns_no_statistic():
    assert run_combined_f_test(np.zeros((5, 2))) == (None, 1.0)
    assert run_combined_f_test(np.ones((5, 2))) == (None, None)

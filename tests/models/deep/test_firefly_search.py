from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.models.deep.firefly_search import (
    SearchTrial,
    UcbBandit,
    compute_pareto_front,
    search_pareto_front,
)

GRID = np.array(list(product(range(4), range(4), range(5), range(4), range(4), range(8))))


@pytest.mark.parametrize("seed", range(5))
def test_search_finds_optimum_within_one_percent_of_points(seed):
    optimum = GRID[np.random.default_rng(100 + seed).integers(len(GRID))]

    def evaluate_point(index):
        return float(np.abs(GRID[index] - optimum).sum()), int(GRID[index].sum())

    front = search_pareto_front(GRID, evaluate_point, len(GRID) // 100, seed)
    assert GRID[front[0].point_index].tolist() == optimum.tolist()


def test_pareto_front_omits_dominated_trials_and_sorts_by_error():
    results = [(0.3, 1), (0.1, 9), (0.2, 4), (0.2, 5), (0.4, 1), (0.15, 9)]
    front = compute_pareto_front([SearchTrial(*result, index) for index, result in enumerate(results)])
    assert [trial.point_index for trial in front] == [1, 2, 0]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=20), st.integers(1, 25))
def test_search_evaluates_each_point_at_most_once_and_returns_non_dominated_points(results, max_trials):
    indices = []

    def evaluate_point(index):
        indices.append(index)
        return results[index]

    front = search_pareto_front(GRID[: len(results)], evaluate_point, max_trials, 0)
    assert len(indices) == len(set(indices)) == min(max_trials, len(results))
    values = np.array([results[index] for index in indices])
    is_dominated = ((values[:, None] >= values).all(axis=2) & (values[:, None] > values).any(axis=2)).any(
        axis=1
    )
    assert {trial.point_index for trial in front} == set(np.array(indices)[~is_dominated])


def test_bandit_exploits_rewarded_arm_and_explores_other_arm_again():
    bandit, arms = UcbBandit(2), []
    for _ in range(40):
        arms.append(bandit.select_arm())
        bandit.record_reward(arms[-1], arms[-1])
    # After n pulls arm 0 scores sqrt(ln n / 2), and arm 1 scores 1 + sqrt(ln n / (2 (n - 1))):
    # 1.2606 against 1.2628 at n = 24, and 1.2686 against 1.2590 at n = 25.
    assert [step for step, arm in enumerate(arms) if arm == 0] == [0, 25]

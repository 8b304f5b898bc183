"""A hyper-heuristic firefly search over a finite set of points, minimizing error and cost.

A bandit selects the move operator of each step. The proposed position is snapped to the nearest untried
point, so every trial is valid and no point is evaluated twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

FIREFLY_COUNT = 5
ABSORPTION = 1.0
"""The rate at which attraction decays with squared distance."""
JITTER = 0.15
EXPLORATION_WEIGHT = 0.5
"""The weight of a move's uncertainty relative to its mean reward."""


@dataclass(frozen=True, order=True)
class SearchTrial:
    """An evaluated point. Trials are ordered by error, then by cost."""

    error: float
    cost: int
    point_index: int

    def is_dominated_by(self, other: SearchTrial) -> bool:
        """Return True if `other` is no worse in both error and cost, and better in at least one."""
        is_tied = (self.error, self.cost) == (other.error, other.cost)
        return other.error <= self.error and other.cost <= self.cost and not is_tied


def compute_pareto_front(trials: Sequence[SearchTrial]) -> list[SearchTrial]:
    """Return the non-dominated trials, by ascending error."""
    return sorted(trial for trial in trials if not any(map(trial.is_dominated_by, trials)))


class UcbBandit:
    """A multi-armed bandit with the UCB1 policy."""

    def __init__(self, arm_count: int) -> None:
        self.pull_counts, self.reward_sums = np.zeros(arm_count), np.zeros(arm_count)

    def select_arm(self) -> int:
        """Return an untried arm, or the arm with the highest mean reward plus exploration bonus."""
        if not self.pull_counts.all():
            return int(self.pull_counts.argmin())
        bonus = EXPLORATION_WEIGHT * np.sqrt(2 * np.log(self.pull_counts.sum()) / self.pull_counts)
        return int((self.reward_sums / self.pull_counts + bonus).argmax())

    def record_reward(self, arm: int, reward: float) -> None:
        """Record one pull of `arm`."""
        self.pull_counts[arm] += 1
        self.reward_sums[arm] += reward


class _FireflySwarm:
    """The search state. Each move operator takes a firefly and returns a position in the unit cube."""

    def __init__(self, points: np.ndarray, seed: int) -> None:
        self.positions = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1)
        self.rng = np.random.default_rng(seed)
        self.fireflies: list[SearchTrial] = []
        self.archive: list[SearchTrial] = []

    def _sample_position(self, trials: list[SearchTrial]) -> np.ndarray:
        return self.positions[trials[self.rng.integers(len(trials))].point_index]

    def _sample_jitter(self) -> np.ndarray:
        return self.rng.normal(0, JITTER, self.positions.shape[1])

    def move_toward_better_firefly(self, firefly: SearchTrial) -> np.ndarray:
        position = self.positions[firefly.point_index]
        better_fireflies = [other for other in self.fireflies if other < firefly]
        direction = self._sample_position(better_fireflies or [firefly]) - position
        return position + direction / (1 + ABSORPTION * direction @ direction) + self._sample_jitter()

    def apply_archive_crossover(self, firefly: SearchTrial) -> np.ndarray:
        position = self.positions[firefly.point_index]
        return np.where(self.rng.random(len(position)) < 0.5, position, self._sample_position(self.archive))

    def perturb_best_position(self, firefly: SearchTrial) -> np.ndarray:
        return self.positions[self.archive[0].point_index] + self._sample_jitter()

    def mutate_best_position(self, firefly: SearchTrial) -> np.ndarray:
        position = self.positions[self.archive[0].point_index].copy()
        position[self.rng.integers(len(position))] = self.rng.random()
        return position

    def find_nearest_untried_point(self, position: np.ndarray, trials: list[SearchTrial]) -> int:
        distances = ((self.positions - position) ** 2).sum(axis=1)
        distances[[trial.point_index for trial in trials]] = np.inf
        return int(self.rng.choice(np.flatnonzero(np.isclose(distances, distances.min()))))


def search_pareto_front(
    points: np.ndarray, evaluate_point: Callable[[int], tuple[float, int]], max_trials: int, seed: int
) -> list[SearchTrial]:
    """Evaluate at most `max_trials` rows of `points`, and return their Pareto front.

    `evaluate_point` takes a row index and returns its error and cost.
    """
    swarm, trial_count = _FireflySwarm(points, seed), min(max_trials, len(points))
    initial_indices = swarm.rng.choice(len(points), min(FIREFLY_COUNT, trial_count), replace=False).tolist()
    trials = [SearchTrial(*evaluate_point(index), index) for index in initial_indices]
    swarm.fireflies, swarm.archive = list(trials), compute_pareto_front(trials)
    moves = [
        swarm.move_toward_better_firefly,
        swarm.apply_archive_crossover,
        swarm.perturb_best_position,
        swarm.mutate_best_position,
    ]
    bandit = UcbBandit(len(moves))
    while len(trials) < trial_count:
        firefly_index, arm = len(trials) % FIREFLY_COUNT, bandit.select_arm()
        point_index = swarm.find_nearest_untried_point(moves[arm](swarm.fireflies[firefly_index]), trials)
        trial = SearchTrial(*evaluate_point(point_index), point_index)
        trials.append(trial)
        swarm.archive = compute_pareto_front([*swarm.archive, trial])
        bandit.record_reward(arm, 1 if trial == swarm.archive[0] else 0.5 if trial in swarm.archive else 0)
        swarm.fireflies[firefly_index] = min(swarm.fireflies[firefly_index], trial)
    return swarm.archive

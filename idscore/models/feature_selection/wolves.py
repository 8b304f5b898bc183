"""Searches feature subsets with a grey wolf optimizer, extended with a personal-best term."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

from idscore.models.base import TrainingTask
from idscore.models.feature_selection import information_gain
from idscore.models.feature_selection.ranking import select_top_features
from idscore.progress import track_progress

LEADER_COUNT = 3
COGNITIVE_WEIGHT = 0.5
"""The weight of an agent's personal best in its position update."""
SIZE_PENALTY = 0.01
"""The cost of selecting every feature, as an error rate."""
TENT_SLOPE = 1.999
"""At slope 2, each step shifts one bit out of the float, and the sequence reaches 0 within 54 steps."""
MAX_DEPTH, MAX_TRAIN_ROWS, MAX_VALIDATION_ROWS = 12, 6000, 20_000
_COST_PER_CELL = 100
"""The cost of one tree level on one value of one row, in multiply-adds."""


def generate_tent_sequence(start: float, length: int) -> np.ndarray:
    """Return `length` iterates of the chaotic tent map from `start`, all in (0, 1)."""
    values = np.empty(length)
    for step in range(length):
        values[step] = start = TENT_SLOPE * min(start, 1 - start)
    return values


def _update_positions(
    positions: np.ndarray,
    leaders: np.ndarray,
    personal_bests: np.ndarray,
    step_scale: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the next positions. Arrays are (agents or leaders, features), -1 (excluded) to 1 (selected)."""
    shape, leaders = (len(leaders), *positions.shape), leaders[:, None]
    distances = np.abs(rng.uniform(0, 2, shape) * leaders - positions)
    proposals = leaders - rng.uniform(-step_scale, step_scale, shape) * distances
    norms = np.linalg.norm(proposals, axis=2, keepdims=True)
    social_term = (norms * proposals).sum(axis=0) / norms.sum(axis=0)
    cognitive_term = COGNITIVE_WEIGHT * rng.random(positions.shape) * (personal_bests - positions)
    return (social_term + cognitive_term).clip(-1, 1)


def search_feature_subsets(
    compute_cost: Callable[[np.ndarray], float],
    feature_count: int,
    max_features: int | None,
    agent_count: int,
    rounds: int,
    seed: int,
) -> np.ndarray:
    """Return the feature mask of lowest cost, after at most `agent_count * rounds` cost evaluations."""
    rng = np.random.default_rng(seed)
    sequence = generate_tent_sequence(rng.uniform(0.1, 0.9), agent_count * feature_count)
    positions = 2 * sequence.reshape(agent_count, feature_count) - 1
    personal_bests, personal_costs = positions.copy(), np.full(agent_count, np.inf)
    # An agent at its leaders' position still samples a mask that differs in about one feature.
    steepness = np.log(feature_count + 1) + 1
    costs: dict[tuple[bool, ...], float] = {}
    with track_progress("Searching for features", rounds) as advance:
        for step in range(rounds):
            agent_scores = expit(steepness * positions) - rng.random(positions.shape)
            if not step:
                agent_scores[0] += 1  # Guarantees a result no worse than selecting every feature.
            for agent, scores in enumerate(agent_scores):
                mask = select_top_features(scores, max_features) & (scores > 0)
                mask |= select_top_features(scores, 1)
                if (key := tuple(mask.tolist())) not in costs:
                    costs[key] = compute_cost(mask)
                if costs[key] < personal_costs[agent]:
                    personal_bests[agent], personal_costs[agent] = 2.0 * mask - 1, costs[key]
            leaders = 2.0 * np.array(sorted(costs, key=costs.__getitem__)[:LEADER_COUNT]) - 1
            positions = _update_positions(
                positions, leaders, personal_bests, 2 - 2 * (step / rounds) ** 2, rng
            )
            advance(1)
    return leaders[0] > 0


def select_features(task: TrainingTask) -> np.ndarray:
    """Return the feature mask that minimizes a decision tree's validation error plus a size penalty."""
    settings, seed, feature_count = task.spec.selection, task.spec.seed, len(task.encoder.features)
    if not feature_count or len(np.unique(task.validation.classes)) < 2:
        # Subsets cannot be evaluated without two validation classes, so rank the features instead.
        return information_gain.select_features(task)
    train = task.train.subsample(MAX_TRAIN_ROWS, seed)
    validation = task.validation.subsample(MAX_VALIDATION_ROWS, seed)
    # Rare families get more weight. Otherwise the features that only they need would be excluded.
    train_weights, validation_weights = (
        np.bincount(split.classes)[split.classes] ** -0.5 for split in (train, validation)
    )

    def compute_cost(mask: np.ndarray) -> float:
        tree = DecisionTreeClassifier(max_depth=MAX_DEPTH, min_samples_leaf=3, random_state=seed)
        tree.fit(train.rows.positions[:, mask], train.classes, train_weights)
        is_error = tree.predict(validation.rows.positions[:, mask]) != validation.classes
        return float(np.average(is_error, weights=validation_weights) + SIZE_PENALTY * mask.mean())

    round_cost = settings.pack * len(train) * feature_count * MAX_DEPTH * _COST_PER_CELL
    rounds = max(min(settings.rounds, int(task.budget / round_cost)), 1)
    return search_feature_subsets(compute_cost, feature_count, settings.keep, settings.pack, rounds, seed)

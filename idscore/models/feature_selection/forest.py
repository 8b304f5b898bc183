"""Selects features by random forest importance."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from idscore.engines.local import LocalEngine
from idscore.models.base import TrainingTask
from idscore.models.feature_selection.ranking import select_top_features

TREE_COUNT, MAX_DEPTH, MAX_ROWS = 64, 12, 30_000
MIN_IMPORTANCE_RATIO = 2.0
"""A selected feature's importance exceeds that of its shuffled copy by this factor."""


def compute_importances(positions: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    """Return the impurity-based importance of each column of the (rows, features) array `positions`."""
    forest = RandomForestClassifier(
        TREE_COUNT, max_depth=MAX_DEPTH, min_samples_leaf=3, class_weight="balanced", random_state=seed
    )
    forest.n_jobs = LocalEngine().workers  # Seeds are per tree, so threads do not affect the result.
    return forest.fit(positions, classes).feature_importances_


def select_features(task: TrainingTask) -> np.ndarray:
    """Return a mask of the top `selection.keep` features, or of those more important than noise."""
    if not task.encoder.features:
        return np.zeros(0, bool)
    seed, train = task.spec.seed, task.train.subsample(MAX_ROWS, task.spec.seed)
    positions, max_features = train.rows.positions, task.spec.selection.keep
    if max_features:
        return select_top_features(compute_importances(positions, train.classes, seed), max_features)
    # High-cardinality noise also gets importance. A shuffled copy of each feature measures that bias.
    shuffled = np.random.default_rng(seed).permuted(positions, axis=0)
    importances = compute_importances(np.c_[positions, shuffled], train.classes, seed)
    original_importances, shuffled_importances = np.split(importances, 2)
    return original_importances > MIN_IMPORTANCE_RATIO * shuffled_importances

"""Fuzzy c-means as a classifier: each cluster has its majority label, and memberships weight the labels."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from idscore.artifacts.repository import to_safetensors
from idscore.clustering.fuzzy_cmeans import assign_clusters, compute_memberships, fit_cmeans
from idscore.clustering.kmeans import MAX_ITERATIONS
from idscore.clustering.projection import RowProjector, project_rows
from idscore.clustering.tree_builder import compute_class_fractions
from idscore.features.encoder import EncodedRows
from idscore.models.base import TrainingTask
from idscore.models.kernels.dense import apply_dense_layer

MAX_ROWS = 50_000
MIN_ROWS_PER_CLUSTER = 10
_EPSILON = 1e-6
"""Keeps the logarithm of a membership finite."""
_COST_PER_POWER = 100
"""The cost of raising a membership to a power, in multiply-adds."""
_STORED_KEYS = {
    "level_counts": "levels",
    "is_category": "is_category",
    "has_ngrams": "has_ngrams",
    "centroids": "centres",
    "fuzzifier": "fuzzifier",
    "votes": "votes",
    "calibration": "line",
}
"""The safetensors key of each FuzzyClassifier field."""


@dataclass(frozen=True)
class FuzzyClassifier:
    """Labelled fuzzy clusters."""

    level_counts: np.ndarray
    is_category: np.ndarray
    has_ngrams: np.ndarray
    centroids: np.ndarray
    fuzzifier: np.ndarray
    votes: np.ndarray
    """(clusters, 2 + families): a benign flag, an attack flag, then each family's fraction of the rows."""
    calibration: np.ndarray
    """The slope and intercept that map the log vote ratio to log-odds."""

    def _compute_log_votes(self, rows: EncodedRows) -> np.ndarray:
        points = project_rows(rows, self.level_counts, self.is_category, self.has_ngrams.item())
        memberships = compute_memberships(points, self.centroids, self.fuzzifier.item()).astype(np.float32)
        bias = np.full(self.votes.shape[1], _EPSILON, np.float32)
        return np.log(apply_dense_layer(memberships, self.votes, bias))

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        log_votes = self._compute_log_votes(rows)
        return self.calibration[0] * (log_votes[:, 1] - log_votes[:, 0]) + self.calibration[1]

    def predict_family_logits(self, rows: EncodedRows) -> np.ndarray | None:
        return self._compute_log_votes(rows)[:, 2:]

    def dump(self) -> bytes:
        return to_safetensors({key: getattr(self, field) for field, key in _STORED_KEYS.items()})


def load_model(data: bytes) -> FuzzyClassifier:
    """Deserialize the result of `FuzzyClassifier.dump`."""
    arrays = safetensors.numpy.load(data)
    return FuzzyClassifier(**{field: arrays[key] for field, key in _STORED_KEYS.items()})


def compute_cluster_votes(counts: np.ndarray) -> np.ndarray:
    """Return `FuzzyClassifier.votes` from (clusters, classes) row counts.

    The majority is class-balanced. By raw counts, rare attacks would be the majority of no cluster.
    """
    binary_counts = np.c_[counts[:, 0], counts[:, 1:].sum(axis=1)]
    is_attack = compute_class_fractions(binary_counts, binary_counts.sum(axis=0)).argmax(axis=1)
    family_fractions = counts[:, 1:] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return np.c_[1 - is_attack, is_attack, family_fractions].astype(np.float32)


def fit_model(task: TrainingTask) -> FuzzyClassifier:
    """Cluster a subsample that fits the budget, label the clusters, and calibrate the score."""
    from idscore.models.training.calibration import compute_subsample_weights, fit_platt_scaling

    settings, encoder, projector = task.spec.fuzzy, task.encoder, RowProjector(task.encoder)
    axis_count = projector.project(task.train.rows.take(np.arange(0))).shape[1]
    row_cost = MAX_ITERATIONS * settings.clusters * 2 * (axis_count + _COST_PER_POWER)
    train = task.train.subsample(min(max(int(task.budget / row_cost), 200), MAX_ROWS), task.spec.seed)
    points, weights = projector.project(train.rows), compute_subsample_weights(train, task.train)
    cluster_count = min(settings.clusters, max(len(train) // MIN_ROWS_PER_CLUSTER, 2))
    centroids = fit_cmeans(points, cluster_count, settings.fuzzifier, np.random.default_rng(task.spec.seed))
    counts = np.zeros((len(centroids), task.class_count))
    np.add.at(counts, (assign_clusters(points, centroids), train.classes), weights)
    model = FuzzyClassifier(
        encoder.level_counts,
        encoder.is_category,
        np.array([len(encoder.vocabulary) > 0]),
        centroids,
        np.array([settings.fuzzifier]),
        compute_cluster_votes(counts),
        np.array([1.0, 0.0]),
    )
    attack_clusters = int(model.votes[:, 1].sum())
    task.training_metadata.update(rows=len(train), clusters=len(centroids), attackClusters=attack_clusters)
    calibration = fit_platt_scaling(model.predict_logits(train.rows), train.is_attack, weights)
    return replace(model, calibration=np.array(calibration))

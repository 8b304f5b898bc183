import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from idscore.api.tree import TreeSpec
from idscore.clustering.fuzzy_cmeans import (
    assign_clusters,
    compute_mean_centroids,
    compute_memberships,
    compute_weighted_sums,
    fit_cmeans,
)
from idscore.clustering.tree import ClusterHierarchy
from idscore.clustering.tree_builder import build_hierarchy


def compute_objective(points, centroids, fuzzifier):
    weights = compute_memberships(points, centroids, fuzzifier) ** fuzzifier
    return (weights * cdist(points, centroids, "sqeuclidean")).sum()


def test_cmeans_iteration_matches_reference_values():
    points, centroids = np.uint8([[0], [10], [30]]), np.uint8([[0], [30]])
    # Point 10 has squared distances of 100 and 400, so its memberships are in the ratio 4:1.
    assert compute_memberships(points, centroids, 2.0) == pytest.approx(
        np.array([[1, 0], [0.8, 0.2], [0, 1]])
    )
    assert compute_memberships(points, centroids, 3.0)[1] == pytest.approx([2 / 3, 1 / 3])
    sums = compute_weighted_sums(points, centroids, 2.0)
    assert sums == pytest.approx(np.array([[6.4, 1.64], [30.4, 1.04]]))
    assert compute_mean_centroids(sums, centroids).tolist() == [[4], [29]]


@given(arrays(np.uint8, st.tuples(st.integers(3, 30), st.just(37))), st.integers(0, 30), st.floats(1.01, 4))
def test_cmeans_iteration_is_additive_and_never_increases_objective(points, split_index, fuzzifier):
    centroids = points[:3].copy()
    labels = assign_clusters(points, centroids)
    assert (labels == cdist(points, centroids, "sqeuclidean").argmin(axis=1)).all()
    assert (labels == compute_memberships(points, centroids, fuzzifier).argmax(axis=1)).all()
    partitions = points[:split_index], points[split_index:]
    sums = sum(compute_weighted_sums(partition, centroids, fuzzifier) for partition in partitions)
    assert sums == pytest.approx(compute_weighted_sums(points, centroids, fuzzifier))
    updated_objective = compute_objective(points, compute_mean_centroids(sums, centroids), fuzzifier)
    assert updated_objective <= compute_objective(points, centroids, fuzzifier) + 1e-6


def test_fit_cmeans_on_separated_clusters_reaches_scipy_optimum():
    rng = np.random.default_rng(0)
    true_centroids, true_labels = np.array([[50, 50], [200, 60], [120, 200]]), rng.integers(3, size=300)
    points = (true_centroids[true_labels] + rng.integers(-35, 36, (300, 2))).astype(np.uint8)
    centroids = fit_cmeans(points, 3, 2.0, rng)
    assert adjusted_rand_score(true_labels, assign_clusters(points, centroids)) == 1

    def compute_reduced_objective(flat_centroids):
        """Return the objective with the optimal memberships substituted."""
        return (1 / (1 / cdist(points, flat_centroids.reshape(3, 2), "sqeuclidean")).sum(axis=1)).sum()

    optimum = minimize(compute_reduced_objective, true_centroids.ravel() + 0.5).x.reshape(3, 2)
    assert cdist(optimum, centroids, "chebyshev").min(axis=1).max() < 1


def test_fit_cmeans_on_identical_points_returns_one_centroid():
    assert fit_cmeans(np.full((50, 2), 7, np.uint8), 4, 2.0, np.random.default_rng(0)).tolist() == [[7, 7]]


@pytest.mark.parametrize(("method", "metric"), [("kmeans", "cityblock"), ("fuzzy", "sqeuclidean")])
def test_loaded_hierarchy_routes_by_training_metric_at_every_level(method, metric):
    rng = np.random.default_rng(0)
    points, is_attack = rng.integers(256, size=(2000, 32)).astype(np.uint8), rng.random(2000) < 0.5
    spec = TreeSpec(dataset_ref={"name": "a"}, method=method, fuzzifier=1.05, min_rows=50, max_nodes=7)
    files = build_hierarchy(points, is_attack, points[:2], spec, sample_fraction=1).dump()
    hierarchy = ClusterHierarchy.load(files.__getitem__)
    assert len(hierarchy.splits) == 3
    for split in hierarchy.splits.values():
        expected = split.child_indices[cdist(points, split.centroids, metric).argmin(axis=1)]
        assert split.partition_points(points)[1].tolist() == np.flatnonzero(expected == 1).tolist()

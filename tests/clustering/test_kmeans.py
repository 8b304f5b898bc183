import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from idscore.clustering.kmeans import (
    compute_histograms,
    compute_median_centroids,
    find_nearest_centroids,
    fit_kmeans,
)


@given(arrays(np.uint8, st.tuples(st.integers(3, 30), st.just(37))), st.integers(0, 30))
def test_partitioned_kmeans_iteration_matches_scipy_and_never_increases_objective(points, split_index):
    centroids = points[:3].copy()
    labels, distances = find_nearest_centroids(points, centroids)
    reference = cdist(points, centroids, "cityblock")
    assert (labels == reference.argmin(axis=1)).all() and (distances == reference.min(axis=1)).all()
    partitions = slice(split_index), slice(split_index, None)
    histograms = sum(compute_histograms(points[rows], labels[rows], 3) for rows in partitions)
    updated = compute_median_centroids(histograms, centroids)
    for label in set(labels):
        assert (updated[label] == np.quantile(points[labels == label], 0.5, axis=0, method="lower")).all()
    assert find_nearest_centroids(points, updated)[1].sum() <= distances.sum()


def test_fit_kmeans_recovers_separated_clusters():
    rng = np.random.default_rng(0)
    true_centroids, true_labels = rng.integers(20, 235, (5, 32)), rng.integers(5, size=2000)
    points = (true_centroids[true_labels] + rng.integers(-8, 9, (2000, 32))).astype(np.uint8)
    labels, _ = find_nearest_centroids(points, fit_kmeans(points, 5, rng))
    assert adjusted_rand_score(true_labels, labels) == 1


def test_fit_kmeans_on_identical_points_returns_one_centroid():
    assert len(fit_kmeans(np.full((50, 32), 7, np.uint8), 4, np.random.default_rng(0))) == 1

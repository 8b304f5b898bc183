"""Fuzzy c-means under Euclidean distance, on (points, axes) uint8 arrays.

Centroids are uint8 too, so distances are exact. An iteration's sums are additive over data partitions.
"""

import numpy as np

from idscore.clustering.kmeans import MAX_ITERATIONS, select_initial_centroids
from idscore.jit.cache import compile_kernel


@compile_kernel(inline="always")
def _compute_squared_distance(point: np.ndarray, centroid: np.ndarray) -> np.int32:
    total = np.int32(0)
    for axis in range(len(point)):
        difference = np.int32(np.int32(point[axis]) - np.int32(centroid[axis]))
        total = np.int32(total + np.int32(difference * difference))
    return total


@compile_kernel
def assign_clusters(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return each point's cluster of highest membership: its nearest centroid, for any fuzzifier."""
    labels = np.zeros(len(points), np.int32)
    for row in range(len(points)):
        min_distance = np.int32(2**31 - 1)
        for cluster in range(len(centroids)):
            distance = _compute_squared_distance(points[row], centroids[cluster])
            if distance < min_distance:
                labels[row], min_distance = cluster, distance
    return labels


@compile_kernel
def _fill_memberships(out: np.ndarray, point: np.ndarray, centroids: np.ndarray, fuzzifier: float) -> None:
    for cluster in range(len(centroids)):
        out[cluster] = _compute_squared_distance(point, centroids[cluster])
    # Ratios to the minimum distance cannot overflow, and give membership 1 to a point equal to a centroid.
    min_distance, exponent = out.min(), 1 / (fuzzifier - 1)
    for cluster in range(len(centroids)):
        out[cluster] = 1.0 if out[cluster] == min_distance else (min_distance / out[cluster]) ** exponent
    out /= out.sum()


@compile_kernel
def compute_memberships(points: np.ndarray, centroids: np.ndarray, fuzzifier: float) -> np.ndarray:
    """Return the (points, clusters) membership matrix. Each row sums to 1."""
    memberships = np.empty((len(points), len(centroids)))
    for row in range(len(points)):
        _fill_memberships(memberships[row], points[row], centroids, fuzzifier)
    return memberships


@compile_kernel
def compute_weighted_sums(points: np.ndarray, centroids: np.ndarray, fuzzifier: float) -> np.ndarray:
    """Return (clusters, axes + 1): the sum of the weighted points, then the sum of the weights.

    A point's weight in a cluster is `membership ** fuzzifier`.
    """
    sums, memberships = np.zeros((len(centroids), points.shape[1] + 1)), np.empty(len(centroids))
    for row in range(len(points)):
        _fill_memberships(memberships, points[row], centroids, fuzzifier)
        for cluster in range(len(centroids)):
            weight = memberships[cluster] ** fuzzifier
            for axis in range(points.shape[1]):
                sums[cluster, axis] += weight * points[row, axis]
            sums[cluster, -1] += weight
    return sums


def compute_mean_centroids(sums: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return new centroids from the result of `compute_weighted_sums`. An empty cluster's is unchanged."""
    weights = sums[:, -1:]
    means = np.divide(sums[:, :-1], weights, out=centroids.astype(np.float64), where=weights > 0)
    return means.round().astype(np.uint8)


def fit_cmeans(
    points: np.ndarray, cluster_count: int, fuzzifier: float, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `cluster_count` centroids, iterating until convergence or MAX_ITERATIONS."""
    centroids = select_initial_centroids(points, cluster_count, rng)
    for _ in range(MAX_ITERATIONS):
        previous = centroids
        centroids = compute_mean_centroids(compute_weighted_sums(points, centroids, fuzzifier), centroids)
        if np.array_equal(previous, centroids):
            break
    return centroids

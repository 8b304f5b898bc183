"""k-means under L1 distance, on (points, axes) uint8 arrays.

Each centroid moves to its cluster's median, which minimizes the L1 objective. Medians come from histograms,
which are additive, so an iteration over partitions equals an iteration over the complete data.
"""

import numpy as np

from idscore.jit.cache import compile_kernel

MAX_ITERATIONS = 30
TOLERANCE = 1e-3


@compile_kernel
def find_nearest_centroids(points: np.ndarray, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's nearest centroid, and the L1 distance to it."""
    labels, distances = np.zeros(len(points), np.int32), np.zeros(len(points), np.int32)
    for row in range(len(points)):
        nearest_cluster, min_distance = 0, np.int32(2**31 - 1)
        for cluster in range(len(centroids)):
            distance = np.int32(0)
            for axis in range(points.shape[1]):
                # In 32-bit arithmetic, this compiles to the sum-of-absolute-differences instruction.
                difference = np.int32(np.int32(points[row, axis]) - np.int32(centroids[cluster, axis]))
                distance = np.int32(distance + np.int32(abs(difference)))
            if distance < min_distance:
                nearest_cluster, min_distance = cluster, distance
        labels[row], distances[row] = nearest_cluster, min_distance
    return labels, distances


@compile_kernel
def compute_histograms(points: np.ndarray, labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return (clusters, 256, axes): the number of a cluster's points with each value on each axis.

    Most coordinates are 0. With the value as the last dimension, their counters would map to few cache sets.
    """
    counts = np.zeros((cluster_count, 256, points.shape[1]), np.int32)
    for row in range(len(points)):
        cluster_counts = counts[labels[row]]
        for axis in range(points.shape[1]):
            cluster_counts[points[row, axis], axis] += 1
    return counts


def compute_median_centroids(histograms: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return new centroids from the result of `compute_histograms`. An empty cluster's is unchanged."""
    cumulative = histograms.cumsum(axis=1, dtype=np.int32)
    sizes = cumulative[:, -1:]
    return np.where(sizes[:, 0] > 0, (cumulative < (sizes + 1) // 2).sum(axis=1), centroids).astype(np.uint8)


def select_initial_centroids(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `cluster_count` centroids by greedy k-means++, or fewer if there are fewer distinct points."""
    selected = [int(rng.integers(len(points)))]
    distances = find_nearest_centroids(points, points[selected])[1]
    while len(selected) < cluster_count and distances.any():
        cumulative = distances.cumsum(dtype=np.int64)
        draws = rng.integers(cumulative[-1], size=2 + int(np.log(cluster_count)))
        candidates = np.searchsorted(cumulative, draws, side="right")
        candidate_distances = [
            np.minimum(distances, find_nearest_centroids(points, points[[row]])[1]) for row in candidates
        ]
        best_index = int(np.argmin([values.sum(dtype=np.int64) for values in candidate_distances]))
        selected.append(int(candidates[best_index]))
        distances = candidate_distances[best_index]
    return points[selected]


def fit_kmeans(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `cluster_count` centroids, iterating until convergence or MAX_ITERATIONS."""
    centroids, objective = select_initial_centroids(points, cluster_count, rng), np.inf
    for _ in range(MAX_ITERATIONS):
        labels, distances = find_nearest_centroids(points, centroids)
        previous, objective = objective, int(distances.sum(dtype=np.int64))
        if objective >= previous * (1 - TOLERANCE):
            break
        centroids = compute_median_centroids(compute_histograms(points, labels, len(centroids)), centroids)
    return centroids

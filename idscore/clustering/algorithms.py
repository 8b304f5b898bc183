"""The clustering algorithms, behind one interface.

An iteration over stored rows maps `compute_statistics` over the partitions, sums the results, and passes the
sum to `update_centroids`.
"""

from dataclasses import dataclass

import numpy as np

from idscore.api.tree import TreeSpec
from idscore.clustering.fuzzy_cmeans import compute_mean_centroids, compute_weighted_sums, fit_cmeans
from idscore.clustering.kmeans import (
    compute_histograms,
    compute_median_centroids,
    find_nearest_centroids,
    fit_kmeans,
)


class KMeans:
    """k-means under L1 distance."""

    norm = 1

    def fit(self, points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `cluster_count` centroids."""
        return fit_kmeans(points, cluster_count, rng)

    def compute_statistics(self, points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
        """Return the additive sufficient statistics of one iteration."""
        return compute_histograms(points, find_nearest_centroids(points, centroids)[0], len(centroids))

    def update_centroids(self, statistics: np.ndarray, centroids: np.ndarray) -> np.ndarray:
        """Return the next iteration's centroids."""
        return compute_median_centroids(statistics, centroids)


@dataclass(frozen=True)
class FuzzyCMeans:
    """Fuzzy c-means under Euclidean distance."""

    fuzzifier: float
    norm = 2

    def fit(self, points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `cluster_count` centroids."""
        return fit_cmeans(points, cluster_count, self.fuzzifier, rng)

    def compute_statistics(self, points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
        """Return the additive sufficient statistics of one iteration."""
        return compute_weighted_sums(points, centroids, self.fuzzifier)

    def update_centroids(self, statistics: np.ndarray, centroids: np.ndarray) -> np.ndarray:
        """Return the next iteration's centroids."""
        return compute_mean_centroids(statistics, centroids)


ClusteringAlgorithm = KMeans | FuzzyCMeans


def create_algorithm(spec: TreeSpec) -> ClusteringAlgorithm:
    """Return the algorithm that `spec.method` names."""
    return FuzzyCMeans(spec.fuzzifier) if spec.method == "fuzzy" else KMeans()

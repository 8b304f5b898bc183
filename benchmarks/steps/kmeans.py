"""kmeans DIRECTORY CLUSTERS: clusters projected rows like the tree stage's first level. Prints centroids.

As in the stage, k-means converges on a sample, and then each full iteration reads every part again.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from idscore.clustering.algorithms import KMeans
from idscore.engines.local import LocalEngine
from idscore.records.arrow_conversion import to_numpy, to_single_batch
from idscore.stages.tree import FULL_ITERATIONS, SAMPLE_ROWS


def read_points(part: Path) -> np.ndarray:
    """Return the Parquet file `part` as a (rows, dimensions) array."""
    axes = to_single_batch(pq.ParquetFile(part).read()).columns
    return np.ascontiguousarray(np.stack([to_numpy(axis, 0) for axis in axes]).T)


def _compute_part_statistics(centroids: np.ndarray, part: Path) -> np.ndarray:
    return KMeans().compute_statistics(read_points(part), centroids)


def main(arguments: list[str]) -> None:
    directory, cluster_count = Path(arguments[0]), int(arguments[1])
    parts, method, engine = sorted(directory.iterdir()), KMeans(), LocalEngine()
    row_count = sum(pq.read_metadata(part).num_rows for part in parts)
    sampled_parts = parts[: int(np.ceil(SAMPLE_ROWS / row_count * len(parts)))]
    sample = np.concatenate(engine.map("Sampling rows", read_points, sampled_parts))[:SAMPLE_ROWS]
    centroids = method.fit(sample, cluster_count, np.random.default_rng(0))
    for _ in range(FULL_ITERATIONS if len(sample) < row_count else 0):
        statistics = engine.map("Clustering", partial(_compute_part_statistics, centroids), parts)
        centroids = method.update_centroids(np.sum(statistics, axis=0), centroids)
    print(centroids.tolist())

"""Projects rows into the clustering space. Coordinates are uint8, so distances and medians are exact."""

from dataclasses import dataclass

import numpy as np

from idscore.features.encoder import EncodedRows, Encoder
from idscore.jit.cache import compile_kernel

CATEGORY_AXES = 8
NGRAM_AXES = 64
NGRAM_POOL = 1024
_VECTOR_BYTES = 32


@compile_kernel
def _project_features(
    points: np.ndarray, positions: np.ndarray, axes: np.ndarray, scales: np.ndarray, is_category: np.ndarray
) -> None:
    for row in range(len(points)):
        for feature in range(len(axes)):
            position = positions[row, feature]
            if is_category[feature]:
                # Two categories differ on two axes, so each axis has half the range of a numeric feature.
                points[row, axes[feature] + min(int(position), CATEGORY_AXES - 1)] = 128
            else:
                points[row, axes[feature]] = np.uint8(min(position * scales[feature], np.float32(255)))


@compile_kernel
def _project_ngrams(
    points: np.ndarray, offsets: np.ndarray, ngram_ids: np.ndarray, first_axis: int, coordinate: int
) -> None:
    for row in range(len(points)):
        for ngram_id in ngram_ids[offsets[row] : offsets[row + 1]]:
            if ngram_id < NGRAM_POOL and ngram_id % (NGRAM_POOL // NGRAM_AXES) == 0:
                points[row, first_axis + ngram_id // (NGRAM_POOL // NGRAM_AXES)] = coordinate


def project_rows(
    rows: EncodedRows, level_counts: np.ndarray, is_category: np.ndarray, has_ngrams: bool
) -> np.ndarray:
    """Return the (rows, axes) uint8 points.

    A numeric feature is one axis, scaled by its quantiles. A categorical feature is one-hot over
    CATEGORY_AXES axes. NGRAM_AXES of the NGRAM_POOL top-ranked n-grams get one axis each, and together have
    half the weight of the features.
    """
    axes = np.cumsum(np.r_[0, np.where(is_category, CATEGORY_AXES, 1)])
    first_ngram_axis = int(axes[-1])
    width = first_ngram_axis + NGRAM_AXES * has_ngrams
    points = np.zeros((len(rows), -(-width // _VECTOR_BYTES) * _VECTOR_BYTES), np.uint8)
    scales = (255 / np.maximum(level_counts - 1, 1)).astype(np.float32)
    _project_features(points, rows.positions, axes[:-1], scales, is_category)
    if has_ngrams:
        coordinate = int(np.clip(255 * len(level_counts) / 2 / NGRAM_AXES, 32, 255))
        _project_ngrams(points, rows.bags.offsets, rows.bags.ngram_ids, first_ngram_axis, coordinate)
    return points


@dataclass(frozen=True)
class RowProjector:
    """Projects the rows of one encoder into the clustering space."""

    encoder: Encoder

    def project(self, rows: EncodedRows) -> np.ndarray:
        """Return the (rows, axes) uint8 points. See `project_rows`."""
        encoder = self.encoder
        return project_rows(rows, encoder.level_counts, encoder.is_category, len(encoder.vocabulary) > 0)

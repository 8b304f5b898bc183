"""Exact nearest-centroid search under Euclidean distance, which weights one large deviation above many small.

Centroids are grouped in blocks around a few pivots, and the triangle inequality prunes most blocks. Within a
block, the cost is proportional to the number of axes on which a point differs from the median centroid.
"""

import numpy as np

from idscore.jit.cache import compile_kernel
from idscore.models.kernels.embedding_sum import create_row_adder

_PIVOT_COUNT, _BLOCK_SIZE = 12, 32
_TOLERANCE = 0.01
"""Covers the rounding error of square roots."""
_INT32_MAX = np.int32(2**31 - 1)
_add_rows = create_row_adder(_BLOCK_SIZE)


@compile_kernel
def _search_blocks(
    points: np.ndarray,
    origin: np.ndarray,
    terms: np.ndarray,
    members: np.ndarray,
    block_pivots: np.ndarray,
    block_radii: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's nearest centroid, and its distance.

    `members` (blocks, _BLOCK_SIZE) contains centroid indices. `terms` (blocks, axes + 1, _BLOCK_SIZE)
    contains -2 times each centroid's offset from `origin`, followed by the offset's squared norm.
    """
    labels, distances, axis_count = np.empty(len(points), np.intp), np.empty(len(points)), len(origin)
    axes, offsets = np.full(axis_count + 2, axis_count, np.int32), np.ones(axis_count + 2, np.int32)
    squares, pivot_distances = np.empty(_BLOCK_SIZE, np.int32), np.empty(_PIVOT_COUNT, np.float32)
    for row in range(len(points)):
        term_count, squared_norm = np.uint64(1), 0  # Term 0 is always the centroid's squared norm.
        for axis in range(axis_count):
            axes[term_count] = axis
            term_count += np.uint64(points[row, axis] != origin[axis])
        for term in range(1, term_count):
            term_axis = np.uint32(axes[term])
            offsets[term] = np.int32(points[row, term_axis]) - np.int32(origin[term_axis])
            squared_norm += offsets[term] * offsets[term]
        active_axes = axes[:term_count]
        squares[:] = squared_norm
        _add_rows(squares, terms[0], active_axes, offsets)
        best = np.int64(_INT32_MAX) << 32  # Squared distance << 32 | index, so the lowest index wins a tie.
        for pivot in range(_PIVOT_COUNT):
            pivot_distances[pivot] = np.sqrt(np.float32(squares[pivot]))
            best = min(best, np.int64(squares[pivot]) << 32 | pivot)
        nearest_pivot = best & 0xFFFFFFFF
        upper_bound = pivot_distances[nearest_pivot] + _TOLERANCE
        for phase in range(2):  # Phase 0 scans the nearest pivot's blocks, which tighten the bound most.
            for block in range(1, len(terms)):
                block_pivot = block_pivots[block]
                lower_bound = max(
                    (pivot_distances[block_pivot] - pivot_distances[nearest_pivot]) / 2,
                    pivot_distances[block_pivot] - block_radii[block],
                )
                if (block_pivot != nearest_pivot) != phase or lower_bound > upper_bound:
                    continue
                squares[:] = squared_norm
                _add_rows(squares, terms[block], active_axes, offsets)
                min_square = label = _INT32_MAX
                for slot in range(_BLOCK_SIZE):
                    min_square = min(min_square, squares[slot])
                if min_square <= best >> 32:
                    for slot in range(_BLOCK_SIZE):
                        candidate = members[block, slot] if squares[slot] == min_square else _INT32_MAX
                        label = min(label, candidate)
                    best = min(best, np.int64(min_square) << 32 | label)
                    upper_bound = np.sqrt(min_square) + _TOLERANCE
        labels[row], distances[row] = best & 0xFFFFFFFF, np.sqrt(best >> 32)
    return labels, distances


class CentroidIndex:
    """A search index over uint8 `centroids` (centroids, axes).

    The first centroids are the pivots, because k-means seeds them far apart.
    """

    def __init__(self, centroids: np.ndarray) -> None:
        origin = np.sort(centroids, axis=0)[len(centroids) // 2]
        offsets = centroids.astype(np.int32) - origin
        squared_norms = (offsets**2).sum(axis=1)
        pivot_distances = np.sqrt(
            squared_norms[:, None] + squared_norms[:_PIVOT_COUNT] - 2 * offsets @ offsets[:_PIVOT_COUNT].T
        )
        pivots, radii = pivot_distances.argmin(axis=1), pivot_distances.min(axis=1)
        radius_order = np.argsort(radii, kind="stable")
        blocks = [np.arange(pivot_distances.shape[1])]  # Block 0 contains the pivots.
        for pivot in range(_PIVOT_COUNT):
            group = radius_order[pivots[radius_order] == pivot]
            blocks += [group[start : start + _BLOCK_SIZE] for start in range(0, len(group), _BLOCK_SIZE)]
        members = np.array([np.resize(block, _BLOCK_SIZE) for block in blocks])  # Padded by repetition.
        outermost = [block[-1] for block in blocks]
        terms = np.c_[-2 * offsets, squared_norms][members].transpose(0, 2, 1).astype(np.int32, order="C")
        self._arrays = origin, terms, members.astype(np.int32), pivots[outermost], radii[outermost]

    def find_nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest centroid's index and distance for each of the uint8 `points` (rows, axes)."""
        return _search_blocks(points, *self._arrays)
